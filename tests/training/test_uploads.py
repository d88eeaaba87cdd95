"""W&B runs offline here. Its folder holds exactly what a logged-in run sends, and what `wandb sync` would."""

import subprocess
import sys
from pathlib import Path

import pytest
import tifffile

from piddpm_runtime.specimens import specimen


@pytest.mark.parametrize("asked", [False, True])
def test_pictures_reach_the_log_only_when_asked(tmp_path, monkeypatch, rng, asked):
    monkeypatch.chdir(tmp_path)
    Path("sharp").mkdir()
    tifffile.imwrite("sharp/a.tif", specimen(200, rng, "rings"))
    flags = ["--config=smoke", "--data.images=sharp", "--trainer.max_steps=2", "--trainer.default_root_dir=run"]
    subprocess.run([sys.executable, "-m", "piddpm", "fit", *flags, *["--upload_pictures=true"] * asked], check=True)
    (log,) = Path("run/wandb").glob("offline-run-*")
    assert len(list(Path("run/pictures").glob("*.png"))) == 4
    assert len(list(log.rglob("*.png"))) == 4 * asked
    assert not list(log.rglob("*.ckpt"))
