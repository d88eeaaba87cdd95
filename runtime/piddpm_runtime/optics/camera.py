"""How a camera turns light into counts."""

from dataclasses import dataclass
from math import inf

import numpy as np

from piddpm_runtime.arrays import number
from piddpm_runtime.errors import InputError

CAMERA_FIELDS = ("gain", "offset", "read_noise")


@dataclass(frozen=True)
class Camera:
    """counts = offset + gain · (Poisson(photons) + Normal(0, read_noise))."""

    gain: float = 1.0  # Counts per photoelectron.
    offset: float = 100.0  # Counts.
    read_noise: float = 1.5  # Photoelectrons RMS.

    def __post_init__(self) -> None:
        if not (0 < self.gain < inf and 0 <= self.read_noise < inf and abs(self.offset) < inf):
            raise InputError("A camera needs a gain above 0, a read noise of 0 or more, and a finite offset.")

    def counts(self, photons: np.ndarray) -> np.ndarray:
        """The mean frame."""
        return (self.offset + self.gain * photons).astype(np.float32, copy=False)

    def variance(self, counts: float) -> float:
        """The variance of a pixel whose mean is `counts`."""
        return number(self.gain * np.maximum(counts - self.offset, 0) + (self.gain * self.read_noise) ** 2)
