"""What one training example holds."""

from typing import NamedTuple

import numpy as np

from piddpm_runtime.arrays import Array
from piddpm_runtime.optics.calibration import Calibration


class Example(NamedTuple):
    """An image with its truth, both in counts, and what the model is told. A batch has the same fields."""

    image: Array
    truth: Array
    psf: Array
    floor: Array
    floor_variance: Array
    gain: Array

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.floor, self.floor_variance, self.gain)


def example(image: np.ndarray, truth: np.ndarray, psf: np.ndarray, calibration: Calibration) -> Example:
    """Every field as float32 (1, Y, X), so that a batch of them broadcasts."""
    parts = (image, truth, psf, calibration.floor, calibration.floor_variance, calibration.gain)
    return Example(*(np.array(part, np.float32, ndmin=3, order="C") for part in parts))
