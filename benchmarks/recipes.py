"""Training and exporting a recipe for a benchmark, once."""

import os
import subprocess
import sys
from pathlib import Path


def trained(folder: Path, *arguments: str) -> Path:
    """The model that `piddpm fit` makes of these arguments on one core. A finished one in `folder` is reused."""
    checkpoint, model = folder / "last.ckpt", folder / "model.onnx"
    if not model.exists():
        resume = ["--ckpt_path", str(checkpoint)] if checkpoint.exists() else []
        quiet = ["--trainer.logger=false", "--trainer.enable_progress_bar=false", "--trainer.limit_val_batches=0"]
        _piddpm("fit", *arguments, f"--trainer.default_root_dir={folder}", *quiet, *resume)
        _piddpm("export", str(checkpoint), "-o", str(model))
    return model


def _piddpm(*arguments: str) -> None:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "piddpm", *arguments], check=True, env=environment, stdout=sys.stderr)
