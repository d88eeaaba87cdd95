"""Speed, as ratios to a peer in the same run: python benchmarks/speed.py [PART...]"""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from recipes import trained
from suites import print_header, print_row, run_parts

from piddpm_runtime import Microscope, Restorer, psf, restore, simulate
from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.volumes import volume

SCOPE = Microscope(1.4, 520, 0.065)
COMMAND = [sys.executable, "-m", "piddpm"]


def seconds(action: Callable[[], object], repeats: int = 5) -> float:
    return min(timeit.repeat(action, number=1, repeat=repeats))


def plane(height: int, width: int) -> np.ndarray:
    tiled = np.tile(specimen(256, np.random.default_rng(0), "filaments"), (height // 256 + 1, width // 256 + 1))
    return simulate(tiled[:height, :width], SCOPE, 500, background=5)[0]


def compare(job: str, ours: float, peer: str, theirs: float) -> None:
    print_row(job, f"{ours:.3f}", peer, f"{theirs:.3f}", theirs / ours)


def planes() -> None:
    from skimage.restoration import richardson_lucy

    kernel = psf(SCOPE, size=33)
    for shape in ((128, 128), (502, 502), (1024, 1024), (1999, 2503)):
        image, repeats = plane(*shape), 5 if shape[0] < 1500 else 2
        ours, theirs = (
            seconds(partial(*call), repeats) for call in ((restore, image, SCOPE), (richardson_lucy, image, kernel, 30))
        )
        compare("{} x {}".format(*shape), ours, "scikit-image RL-30", theirs)


def stack() -> None:
    from RedLionfishDeconv import doRLDeconvolutionFromNpArrays as red_lionfish

    scope = Microscope(1.2, 520, 0.08, z_step_um=0.25)
    image = np.tile(
        simulate(volume((32, 128, 128), 3, np.random.default_rng(0)), scope, 5000, background=5)[0], (1, 4, 4)
    )
    peer = partial(red_lionfish, image, psf(scope, size=63, slices=31), niter=30, method="cpu")
    compare(
        "32 x 512 x 512, with set-up", seconds(partial(restore, image, scope), 1), "RedLionfish RL-30", seconds(peer, 2)
    )


def uncertainty() -> None:
    for title, image, scope in (
        ("1024 x 1024", plane(1024, 1024), SCOPE),
        ("16 x 256 x 256", plane(4096, 256).reshape(16, 256, 256), replace(SCOPE, z_step_um=0.2)),
    ):
        plain, unsure = (
            seconds(partial(Restorer(scope, uncertainty=wanted).run, image), 3) for wanted in (False, True)
        )
        compare(f"{title} with uncertainty", unsure, "without", plain)


def command_line() -> None:
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    compare(
        "`piddpm --help`",
        seconds(partial(run, [*COMMAND, "--help"])),
        "Python's start",
        seconds(partial(run, [sys.executable, "-c", ""])),
    )
    frames, restorer = (
        plane(2560, 5120).reshape(10, 256, 20, 256).swapaxes(1, 2).reshape(200, 256, 256).astype(np.uint16),
        Restorer(SCOPE),
    )
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(frames):
            tifffile.imwrite(Path(folder, f"{number}.tif"), frame)
        optics = ["--na=1.4", "--emission=520", "--pixel-size=0.065"]
        batch = seconds(partial(run, [*COMMAND, "restore", folder, "-o", f"{folder}/out", *optics]), 1)
    compare(
        "200 files of 256 x 256", batch, "`Restorer`, frame by frame", seconds(lambda: list(map(restorer, frames)), 1)
    )


def paper_size() -> None:
    """The weights do not affect the time, so the large network is trained for one step."""
    image = plane(64, 64)
    with tempfile.TemporaryDirectory() as folder:
        brief = ["--trainer.max_steps=1", "--data.batch_size=1", "--data.patch=32", "--data.workers=0"]
        large = Restorer(
            SCOPE, model=trained(Path(folder), "--config=pi_ddpm", "--config=paper_size", *brief), samples=1
        )
        compare(
            "64 x 64",
            seconds(partial(restore, image, SCOPE)),
            "29M parameters, 200 steps",
            seconds(partial(large, image), 1),
        )


if __name__ == "__main__":
    print_header("Job", "Seconds", "Peer", "Seconds", "Times as fast")
    run_parts([planes, stack, uncertainty, command_line, paper_size], sys.argv[1:])
