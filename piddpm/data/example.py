"""What one training example holds."""

from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np

from piddpm_runtime.arrays import Array
from piddpm_runtime.methods.conditioning.base import Observation
from piddpm_runtime.methods.conditioning.stack import ESTIMATES
from piddpm_runtime.physics.bases import CosineBasis
from piddpm_runtime.physics.binning import interpolated
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.plane import PlanePhysics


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

    def observe(self, conditioning: Any, upscale: int) -> Observation:
        physics = PlanePhysics(self.psf, PoissonGaussian(self.floor, self.floor_variance, self.gain), upscale)
        return conditioning.observe_planes(self.image, physics, tuple(slice(0, n) for n in self.image.shape[-2:]))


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
        return self._named["sparse"]

    @property
    def _named(self) -> dict[str, Array]:
        return dict(zip(("image", *ESTIMATES), self.planes.split(1, dim=1), strict=True))

    def observe(self, conditioning: Any, upscale: int) -> Observation:
        noise = PoissonGaussian(self.floor, self.floor_variance, self.gain)
        basis = CosineBasis(tuple(self.planes.shape[-2:]), self.planes)
        return conditioning.observe_slices(self._named, noise, (), self.noise_gain, self.optics.flatten(1), basis)


AnyExample = Example | SliceExample


def as_fields(*parts: Array) -> list[np.ndarray]:
    """Each as float32 (C, Y, X), so that a batch of them broadcasts."""
    return [np.array(part, np.float32, ndmin=3, order="C") for part in parts]


def example(image: np.ndarray, truth: np.ndarray, psf: np.ndarray, calibration: PoissonGaussian) -> Example:
    return Example(*as_fields(image, truth, psf, *astuple(calibration)))
