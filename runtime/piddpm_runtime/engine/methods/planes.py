"""The methods for single planes."""

from functools import lru_cache
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Symbolic
from piddpm_runtime.classical import wiener, wiener_balance
from piddpm_runtime.diffusion.observation import Filters, observe
from piddpm_runtime.engine.layout import Layout
from piddpm_runtime.engine.methods.base import Iterated, Layers, Method, Sampled
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.optics.blur import Blur
from piddpm_runtime.tiling import Region


class RichardsonLucy(Iterated):
    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        # Counts below the offset are noise. They go round the algorithm, so that they still add to the sum.
        below, blur = np.minimum(counts - self.offset, 0), filters(self.psf, counts.shape).blur
        estimate = self.iterate(counts, blur)
        return {"image": estimate + self.offset + (blur(below) if below.any() else 0)}


class Wiener(Method):
    def __init__(self, survey: Survey, psf: np.ndarray, layout: Layout, estimated: bool) -> None:
        super().__init__(survey, psf, layout, estimated)
        signal = survey.signal
        self.balance = wiener_balance(signal.spectrum, Blur(psf, (64, 64)), signal.noise_variance)

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        return {"image": wiener(counts, filters(self.psf, counts.shape).blur, self.balance)}

    def settings(self) -> dict[str, Any]:
        return {"balance": self.balance}


class Diffusion(Sampled):
    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        shared = filters(self.psf, counts.shape, self.spec.wiener_levels, self.spec.upscale)
        return self.sample(observe(counts[None, None], self.calibration, shared), window, 0, threads)


def filters(psf: np.ndarray, shape: tuple[int, ...], levels: tuple[float, ...] = (), upscale: int = 1) -> Filters:
    """Shared by all tiles and frames of one shape."""
    if isinstance(psf, Symbolic):
        return Filters(psf, shape, levels, upscale)
    return _filters(psf.tobytes(), psf.shape, shape, levels, upscale)


@lru_cache(maxsize=16)
def _filters(psf: bytes, psf_shape: tuple[int, ...], *arguments: Any) -> Filters:
    return Filters(np.frombuffer(psf, np.float32).reshape(psf_shape), *arguments)
