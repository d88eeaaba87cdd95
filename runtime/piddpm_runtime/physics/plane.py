"""The physics of a single plane. It runs on numpy arrays and on torch tensors, and can be traced."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import ClassVar, Self

import numpy as np
from array_api_compat import is_numpy_array

from piddpm_runtime.arrays import Array, Region, Symbolic, shape_of
from piddpm_runtime.optics.kernels import kernel_for
from piddpm_runtime.physics.base import Light, Operator, Physics, Setup
from piddpm_runtime.physics.blur import BinnedBlur, Blur
from piddpm_runtime.physics.noise import Noise


@dataclass(frozen=True, eq=False)
class PlanePhysics(Physics):
    """A thin object in focus, blurred by one PSF. With an `upscale` of 2, each pixel bins four of the object's.

    `psf` lies on the object's grid. The other fields are those of `Setup`. Training has no use for `light`.
    """

    axes: ClassVar[str] = "YX"
    psf: Array
    noise: Noise
    upscale: int = 1
    band_step: int = 0
    halo: int = 0
    light: Light | None = None
    _blurs: dict[tuple[int, ...], Blur] = field(default_factory=dict, init=False, repr=False)  # Of a torch PSF.

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        """None for a stack."""
        if setup.slices:
            return None
        psf = kernel_for(setup.optics, None, setup.upscale, setup.band_step)
        return cls(psf, setup.noise, setup.upscale, setup.band_step, setup.halo, setup.light)

    def convolution(self, window: Region) -> Blur:
        """The blur alone, which a transform makes diagonal. The Wiener estimates are made from it."""
        shape = shape_of(window)
        if isinstance(shape[0], Symbolic):
            return _blur(self.psf, shape, self.upscale)
        if is_numpy_array(self.psf):
            return _shared(self.psf.tobytes(), self.psf.shape, shape, self.upscale)
        if shape not in self._blurs:
            self._blurs[shape] = _blur(self.psf, shape, self.upscale)
        return self._blurs[shape]

    def operator(self, window: Region, threads: int = 1) -> Operator:
        return self.convolution(window)

    @property
    def offset(self) -> float:
        assert self.light
        return np.float32(self.light.offset).item()

    def in_counts(self, estimate: np.ndarray, counts: np.ndarray, window: Region, threads: int = 1) -> np.ndarray:
        # Counts below the offset are noise, which no estimate holds. They are put back, so that the sum is kept.
        below = np.minimum(counts - self.offset, 0)
        return estimate + self.offset + (self.convolution(window)(below) if below.any() else 0)

    def wiener(self, counts: np.ndarray, window: Region, threads: int = 1) -> np.ndarray:
        blur = self.convolution(window)
        return blur.deconvolved(counts, np.float32(self._balance) * blur.basis.frequency_squared)

    @property
    def wiener_settings(self) -> dict[str, float]:
        return {"balance": self._balance}

    @cached_property
    def _balance(self) -> float:
        """Noise over object power, divided by |f|², under which the image's spectrum is most likely."""
        assert self.light
        signal, blur = self.light.signal, Blur(self.psf, (64, 64))
        f2, response = blur.basis.frequency_squared.ravel()[1:], np.abs(blur.transfer).ravel()[1:] ** 2
        balances = np.geomspace(1e-3, 1e4, 141)
        expected = max(signal.noise_variance, 1e-30) * (1 + response / (balances[:, None] * f2))
        return float(balances[np.argmin((np.log(expected) + signal.power_at(np.sqrt(f2)) / expected).sum(axis=1))])


def _blur(psf: Array, shape: tuple[int, ...], upscale: int) -> Blur:
    return BinnedBlur(psf, shape) if upscale == 2 else Blur(psf, shape)


@lru_cache(maxsize=16)
def _shared(psf: bytes, psf_shape: tuple[int, ...], shape: tuple[int, ...], upscale: int) -> Blur:
    """All tiles and live frames of one shape share their transfer functions."""
    return _blur(np.frombuffer(psf, np.float32).reshape(psf_shape), shape, upscale)
