import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

from piddpm.cli import main
from piddpm_runtime import Microscope, simulate
from piddpm_runtime.specimens import specimen

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["WANDB_MODE"] = "offline"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real micrographs, which is not part of the repository."""
    if not os.environ.get("PIDDPM_DATA"):
        pytest.skip("PIDDPM_DATA is not set")
    return Path(os.environ["PIDDPM_DATA"])


@pytest.fixture(scope="session")
def released():
    """The folder of small files that release 0.2.0 wrote. Copy them before changing them."""
    return Path(__file__).parent / "released" / "0.2.0"


@pytest.fixture
def network(monkeypatch):
    """Counts onnxruntime's `runs`. Before each, `before` gets the run's number, from 1, and may wait or raise."""
    import onnxruntime

    seen, run = SimpleNamespace(runs=0, before=lambda number: None), onnxruntime.InferenceSession.run

    def counted(*arguments):
        seen.runs += 1
        seen.before(seen.runs)
        return run(*arguments)

    def fail_at(wanted, error):
        """Raise `error` in that run from now on, and in no other."""
        first = seen.runs

        def before(number):
            if number == first + wanted:
                raise error

        seen.before = before

    seen.fail_at = fail_at
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counted)
    return seen


@pytest.fixture
def scope():
    return Microscope(na=1.4, emission_nm=520, pixel_um=0.065)


@pytest.fixture
def optics_flags():
    """The same as `scope`, as a user types it."""
    return ["--na", "1.4", "--emission", "520", "--pixel-size", "0.065"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def filaments(scope):
    """An image and its truth, 128 pixels a side."""
    return simulate(specimen(128, np.random.default_rng(5), "filaments"), scope, 500, background=5)


@pytest.fixture
def piddpm(capsys, tmp_path, monkeypatch):
    """Runs a command in a scratch folder, and returns its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        printed = capsys.readouterr()
        return SimpleNamespace(status=status, out=printed.out, err=printed.err)

    return run


@pytest.fixture
def refused(piddpm, tmp_path):
    """Runs a command that must fail in one line and change no file, and returns that line."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(*arguments):
        before, result = contents(), piddpm(*arguments)
        assert result.status not in (0, None)
        assert len(result.err.splitlines()) == 1, result.err
        assert contents() == before
        return result.err

    return run
