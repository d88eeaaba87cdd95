"""The three ways to restore one tile. Each is set up once for an image, and can be sent to another process."""

from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any

import numpy as np

from piddpm_runtime.classical import richardson_lucy, wiener, wiener_balance
from piddpm_runtime.diffusion.loop import mean_of_draws
from piddpm_runtime.diffusion.noise import positional_noise
from piddpm_runtime.diffusion.observation import Filters, observe
from piddpm_runtime.optics.blur import Blur
from piddpm_runtime.survey import Survey
from piddpm_runtime.tiling import Region

Layers = dict[str, np.ndarray]  # "image" is the result. Any others lie on the same grid.

LEAST_HALO, MOST_HALO = 32, 192


class Method:
    """Takes float32 counts and their window in the image, and returns that window's layers."""

    stride = 8

    def __init__(self, survey: Survey, psf: np.ndarray) -> None:
        self.options, self.psf = survey.options, psf
        self.halo = int(np.clip(max(psf.shape[-2:]), LEAST_HALO, MOST_HALO))

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """What a result records of how it was made."""
        raise NotImplementedError

    def filters(self, shape: tuple[int, ...], wiener_levels: tuple[float, ...] = ()) -> Filters:
        return _filters(self.psf.tobytes(), self.psf.shape, shape, wiener_levels)


class RichardsonLucy(Method):
    def __init__(self, survey: Survey, psf: np.ndarray) -> None:
        super().__init__(survey, psf)
        self.offset = np.float32(survey.offset)

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        # Counts below the offset are noise. They go round the algorithm, so that they still add to the sum.
        below, blur = np.minimum(counts - self.offset, 0), self.filters(counts.shape).blur
        estimate = richardson_lucy(counts - self.offset, blur, self.options.iterations)
        return {"image": estimate + self.offset + (blur(below) if below.any() else 0)}

    def settings(self) -> dict[str, Any]:
        return {"iterations": self.options.iterations, "offset": float(self.offset)}


class Wiener(Method):
    def __init__(self, survey: Survey, psf: np.ndarray) -> None:
        super().__init__(survey, psf)
        plane, calibration = survey.mended[0], survey.calibration
        variance = np.mean(calibration.sigma(plane - calibration.floor) ** 2)
        self.balance = wiener_balance(plane, self.filters(plane.shape).blur, float(variance))

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        return {"image": wiener(counts, self.filters(counts.shape).blur, self.balance)}

    def settings(self) -> dict[str, Any]:
        return {"balance": self.balance}


class Diffusion(Method):
    def __init__(self, survey: Survey, psf: np.ndarray) -> None:
        super().__init__(survey, psf)
        self.calibration = survey.calibration
        self.spec = self.options.loaded_model().spec
        self.sampling = self.options.sampling(self.spec)
        self.stride, self.halo = self.spec.stride, max(self.spec.halo, self.halo // 2)

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        network = self.options.loaded_model(threads)
        observation = observe(counts[None, None], self.calibration, self.filters(counts.shape, self.spec.wiener_levels))
        noise = partial(positional_noise, self.options.seed, window)
        return {"image": mean_of_draws(network, self.spec, self.sampling, observation, noise)[0, 0]}

    def settings(self) -> dict[str, Any]:
        model = self.options.loaded_model()
        identity = {"model": model.path.name, "model_sha256": model.sha256, "device": model.device}
        return identity | asdict(self.sampling) | {"seed": self.options.seed}


BY_NAME = {"pi-ddpm": Diffusion, "richardson-lucy": RichardsonLucy, "wiener": Wiener}


@lru_cache(maxsize=16)
def _filters(psf: bytes, psf_shape: tuple[int, ...], shape: tuple[int, ...], levels: tuple[float, ...]) -> Filters:
    return Filters(Blur(np.frombuffer(psf, np.float32).reshape(psf_shape), shape), levels)
