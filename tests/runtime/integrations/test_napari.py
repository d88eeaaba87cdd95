import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


def test_the_widget_in_a_real_viewer(tmp_path):
    screen = ["xvfb-run", "-a", "-s", "-screen 0 1280x900x24"] if shutil.which("xvfb-run") else []
    if not find_spec("napari") or not (screen or os.environ.get("DISPLAY") or sys.platform != "linux"):
        pytest.skip("needs napari, and a display or Xvfb")
    private = {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA", "STATE")}
    private |= {"NAPARI_CONFIG": str(tmp_path / "settings.yaml"), "IPYTHONDIR": str(tmp_path)}
    tests = [sys.executable, "-m", "pytest", "-q", "-x", "-o", "addopts=", Path(__file__).with_name("in_viewer.py")]
    env = os.environ | private | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([*screen, *tests], env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
