"""Writes small files of each stored format into a folder. Run it with the release that the folder is named for.

python tests/released/make.py tests/released/0.2.0
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile

from piddpm.cli import main
from piddpm_runtime.lightfield import Coding, Optics, Voxels, calibrate, train

TINY = ["--model.widths", "[4, 8]", "--trainer.max_steps", "4", "--trainer.logger", "false"]
TINY += ["--trainer.limit_val_batches", "0", "--data.validation_images", "1"]
MODELS = {
    "plane": ["--model.views", "8"],
    "noise": [
        "--model.predicts",
        "noise",
        "--model.wiener_levels",
        "[]",
        "--model.schedule",
        "{final_alpha_bar: 0.01}",
    ],
    "fine": ["--model.upscale", "2"],
    "stack": [
        "--model.slices",
        "5",
        "--model.wiener_levels",
        "[]",
        "--model.nu",
        "0",
        "--model.solver_iterations",
        "4",
    ],
}


def run(*words: object) -> None:
    assert not main(list(map(str, words)))


def write_models(folder: Path) -> None:
    for name, flags in MODELS.items():
        with TemporaryDirectory() as scratch:
            run("fit", "--config", "smoke", *TINY, *flags, "--trainer.default_root_dir", scratch)
            run("export", f"{scratch}/last.ckpt", "-o", folder / f"{name}.onnx")
            if name in ("plane", "stack"):
                shutil.copy(f"{scratch}/last.ckpt", folder / f"{name}.ckpt")
                config = Path(scratch, "config.yaml").read_text("utf-8")
                (folder / f"{name}.yaml").write_text(config.replace(scratch, "run"), "utf-8")
    optics = ["--na", 1.4, "--emission", 520, "--pixel-size", 0.065]
    run("export", folder / "fine.onnx", "--whole-sampler", *optics, "-o", folder / "whole.onnx")


def write_light_field(folder: Path) -> None:
    optics = Optics(20, 0.4, 1, 600, 70, 1750, 10)
    calibrate(optics, np.full((56, 63), 100), dark=100).save(folder / "calibration.npz")
    train(optics, Voxels(-10, 10, 10), examples=6, iterations=8, coding=Coding(atoms=8)).save(folder / "dictionary.npz")


def write_results(folder: Path) -> None:
    """One image, with what `piddpm restore` and `piddpm watch` make of it."""
    images = folder / "images"
    images.mkdir(exist_ok=True)
    image = np.random.default_rng(0).poisson(80, (32, 32)).astype(np.uint16)
    tifffile.imwrite(images / "a.tif", image, metadata=None)
    flags = ["--na=1.4", "--emission=520", "--pixel-size=0.065"]
    run("restore", images, "-o", folder / "restored", *flags, "--uncertainty", "--report")
    command = [sys.executable, "-m", "piddpm", "watch", images, "-o", folder / "watched", *flags]
    with subprocess.Popen([*command, "--method=wiener", "--axes=TYX"], stdout=subprocess.PIPE, text=True) as watch:
        next(line for line in watch.stdout if "->" in line)
        watch.terminate()
        watch.communicate()


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
    write_light_field(Path(sys.argv[1]))
    write_results(Path(sys.argv[1]))
