"""How a camera turns light into counts."""

from dataclasses import dataclass
from math import inf
from typing import Any, Protocol

import numpy as np

from piddpm_runtime.arrays import Array, namespace, number
from piddpm_runtime.errors import InputError

CAMERA_FIELDS = ("gain", "offset", "read_noise")


class Random(Protocol):
    """A source of random arrays. numpy's `Generator` is one."""

    def poisson(self, mean: Array, /) -> Array:
        """Counts with these means."""

    def standard_normal(self, shape: tuple[int, ...], dtype: Any, /) -> Array:
        """Values of mean 0 and variance 1."""


def electrons(photons: Array, read_noise: Array, rng: Random) -> Array:
    """What a sensor reads of so much expected light, as float32, in numpy or in torch."""
    xp = namespace(photons)
    counted = xp.astype(rng.poisson(xp.clip(photons, min=0)), xp.float32)
    return counted + read_noise * rng.standard_normal(photons.shape, xp.float32)


@dataclass(frozen=True)
class Camera:
    """counts = offset + gain · (Poisson(photons) + Normal(0, read_noise))."""

    gain: float = 1.0  # Counts per photoelectron.
    offset: float = 100.0  # Counts.
    read_noise: float = 1.5  # Photoelectrons RMS.

    def __post_init__(self) -> None:
        if not (0 < self.gain < inf and 0 <= self.read_noise < inf and abs(self.offset) < inf):
            raise InputError("A camera needs a gain above 0, a read noise of 0 or more, and a finite offset.")

    def expose(self, photons: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One noisy frame in float32 counts. `photons` is each pixel's expected light, background included."""
        return self.counts(electrons(photons, float(self.read_noise), rng))

    def counts(self, photons: np.ndarray) -> np.ndarray:
        """The mean frame."""
        return (self.offset + self.gain * photons).astype(np.float32, copy=False)

    def variance(self, counts: float) -> float:
        """The variance of a pixel whose mean is `counts`."""
        return number(self.gain * np.maximum(counts - self.offset, 0) + (self.gain * self.read_noise) ** 2)
