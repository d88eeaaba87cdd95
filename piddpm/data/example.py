"""What training is given at each step, and what it needs of a conditioning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from torch import Tensor

from piddpm_runtime.arrays import Array, Region, region_of
from piddpm_runtime.methods.conditioning.base import Observation
from piddpm_runtime.physics.bases import CosineBasis
from piddpm_runtime.physics.binning import interpolated
from piddpm_runtime.physics.noise import Noise
from piddpm_runtime.physics.plane import PlanePhysics


@runtime_checkable
class ObservesPlanes(Protocol):
    """A conditioning with the axes YX can be trained if it has this."""

    def observe_planes(self, counts: Array, physics: PlanePhysics, window: Region) -> Observation:
        """Prepare a batch of tensors, (N, 1, Y, X). Each image has its own PSF and noise in `physics`."""


@runtime_checkable
class ObservesSlices(Protocol):
    """A conditioning with the axes ZYX can be trained if it has these."""

    @property
    def solver_iterations(self) -> int:
        """Of the solver that each stack goes through first."""

    def observe_slices(
        self,
        planes: Mapping[str, Array],
        noise: Noise,
        window: Region,
        noise_gain: Array,
        optics: Array,
        basis: CosineBasis,
    ) -> Observation:
        """Prepare a batch of slices, each from a stack of its own."""


@dataclass(frozen=True)
class Example:
    """A batch of planes, or of slices of stacks, on the training device. Each tensor is (N, 1, Y, X).

    Attributes:
        channels: The "image" in counts and, for slices, the solver's estimates. The observation is made of them.
        noise: The images', as it would be measured.
        observation: What the conditioning shows the network.
        truth: The objects in counts, which for slices are those above the background.
        before: What the network has to improve on, on the truth's grid and in its units.
    """

    channels: Mapping[str, Tensor]
    noise: Noise
    observation: Observation
    truth: Tensor
    before: Tensor

    @property
    def image(self) -> Tensor:
        """What the camera recorded."""
        return self.channels["image"]

    @classmethod
    def of_planes(cls, image: Tensor, truth: Tensor, physics: PlanePhysics, conditioning: ObservesPlanes) -> Self:
        """From whole planes, with the physics that the model is given."""
        observation = conditioning.observe_planes(image, physics, region_of(image.shape[-2:]))
        before = interpolated(image) if physics.upscale > 1 else image
        return cls({"image": image}, physics.noise, observation, truth, before)
