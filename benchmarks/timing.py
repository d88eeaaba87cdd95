"""What the speed and memory benchmarks share."""

import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from suites import print_header, print_row

from piddpm_runtime import Microscope, psf, simulate
from piddpm_runtime.specimens import specimen

SCOPE = Microscope(1.4, 520, 0.065)
FLAGS = ["--na=1.4", "--emission=520", "--pixel-size=0.065"]
COMMAND = [sys.executable, "-m", "piddpm"]


def seconds(action: Callable[[], object], repeats: int = 5) -> float:
    return min(timeit.repeat(action, number=1, repeat=repeats))


def plane(height: int, width: int) -> np.ndarray:
    tiled = np.tile(specimen(256, np.random.default_rng(0), "filaments"), (height // 256 + 1, width // 256 + 1))
    return simulate(tiled[:height, :width], SCOPE, 500, background=5)[0]


def red_lionfish(image: np.ndarray, scope: Microscope) -> Callable[[], object]:
    """Its 30 iterations on the CPU. Its time grows with the PSF, so it gets a small one."""
    from RedLionfishDeconv import doRLDeconvolutionFromNpArrays

    kernel = psf(scope, size=63, slices=31) if image.ndim == 3 else psf(scope, size=33)[None]
    return partial(doRLDeconvolutionFromNpArrays, image.reshape(-1, *image.shape[-2:]), kernel, niter=30, method="cpu")


def comparison_header() -> None:
    print_header("Job", "Seconds", "Peer", "Seconds", "Times as fast")


def compare(job: str, ours: float, peer: str, theirs: float) -> None:
    print_row(job, f"{ours:.3f}", peer, f"{theirs:.3f}", theirs / ours)
