"""W&B runs offline here. Its folder holds exactly what a logged-in run sends, and what `wandb sync` would."""

from pathlib import Path

import pytest
import tifffile
import wandb

from piddpm_runtime.specimens import specimen


@pytest.mark.parametrize("asked", [False, True])
def test_pictures_reach_the_log_only_when_asked(piddpm, rng, asked):
    Path("sharp").mkdir()
    tifffile.imwrite("sharp/a.tif", specimen(200, rng, "rings"))
    flags = ["--config=smoke", "--data.images=sharp", "--trainer.max_steps=2", "--trainer.default_root_dir=run"]
    assert piddpm("fit", *flags, *(["--upload_pictures=true"] if asked else [])).status == 0
    wandb.finish()  # As at the end of the process: it writes out the log.
    (log,) = Path("run/wandb").glob("offline-run-*")
    assert len(list(Path("run/pictures").glob("*.png"))) == 4
    assert len(list(log.rglob("*.png"))) == (4 if asked else 0)
    assert not list(log.rglob("*.ckpt"))
