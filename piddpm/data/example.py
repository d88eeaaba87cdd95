"""What one training example holds."""

from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from piddpm_runtime.arrays import Array
from piddpm_runtime.diffusion.contract import ModelSpec
from piddpm_runtime.diffusion.observation import Filters, Observation, observe
from piddpm_runtime.optics.bases import CosineBasis
from piddpm_runtime.optics.binning import interpolated
from piddpm_runtime.optics.calibration import Calibration
from piddpm_runtime.stacks.observation import observe_slice


class Example(NamedTuple):
    """An image with its truth, both in counts, and what the model is told. A batch has the same fields."""

    image: Array
    truth: Array
    psf: Array
    floor: Array
    floor_variance: Array
    gain: Array

    @property
    def before(self) -> Array:
        """The image on the truth's grid."""
        return self.image if self.image.shape == self.truth.shape else interpolated(self.image)

    def observe(self, spec: ModelSpec) -> Observation:
        filters = Filters(self.psf, tuple(self.image.shape[-2:]), spec.wiener_levels, spec.upscale)
        return observe(self.image, Calibration(self.floor, self.floor_variance, self.gain), filters)


class SliceExample(NamedTuple):
    """One slice of a stack whose physics is solved, with its truth in counts above the background."""

    planes: Array
    truth: Array
    optics: Array
    noise_gain: Array
    floor: Array
    floor_variance: Array
    gain: Array

    @property
    def before(self) -> Array:
        """The sparse estimate, which the network has to improve."""
        return self.planes[:, -3:-2]

    def observe(self, spec: ModelSpec) -> Observation:
        calibration = Calibration(self.floor, self.floor_variance, self.gain)
        basis = CosineBasis(tuple(self.planes.shape[-2:]), self.planes)
        return observe_slice(self.planes, calibration, self.noise_gain, self.optics.flatten(1), basis)


AnyExample = Example | SliceExample


def as_fields(*parts: Array) -> list[np.ndarray]:
    """Each as float32 (C, Y, X), so that a batch of them broadcasts."""
    return [np.array(part, np.float32, ndmin=3, order="C") for part in parts]


def example(image: np.ndarray, truth: np.ndarray, psf: np.ndarray, calibration: Calibration) -> Example:
    return Example(*as_fields(image, truth, psf, *astuple(calibration)))
