import subprocess
import sys


def test_help_loads_no_heavy_library():
    script = "import sys; from piddpm.cli import parser; parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "piddpm.cli" in loaded
    assert not {"numpy", "scipy", "onnxruntime", "torch"} & set(loaded)


def test_training_without_torch_says_what_to_install(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)  # As if it were not installed.
    assert "[train]" in refused("fit", "--config", "smoke")
