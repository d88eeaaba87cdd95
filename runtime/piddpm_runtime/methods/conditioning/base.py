"""What a conditioning is, and the observations that it makes.

Diffusion runs in *local units*: (object − centre) / scale, where the scale is the image's local contrast. So a dim cell
beside a bright one is treated as it would be alone, and neither the camera's units nor the rest of the field matter.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from piddpm_runtime.arrays import Array, Region
from piddpm_runtime.methods.base import Layers
from piddpm_runtime.physics.base import Operator
from piddpm_runtime.physics.bases import CosineBasis
from piddpm_runtime.run import Run

SCALE_REACH = 2.5  # Pixels over which the local contrast is averaged. Both conditionings are defined by it.


class Convolution(Protocol):
    """The part of an operator that a transform makes diagonal. Guidance preconditions its steps with it."""

    @property
    def basis(self) -> CosineBasis:
        """For filtering the image's planes."""

    def smoothed(self, reach: float) -> Operator:
        """The blur, followed by a lateral `smoothing`."""

    def deconvolved(self, image: Array, noise_to_signal: Array) -> Array:
        """The Wiener estimate of the object."""

    def on_image_grid(self, values: Array) -> Array:
        """An object's mean in each of the image's pixels."""


@dataclass(frozen=True)
class Observation:
    """A batch of planes, (N, 1, Y, X), ready for the reverse loop. Levels are counts above the floor."""

    image: Array
    floor: Array
    lowest: Array  # No object is darker.
    centre: Array  # This and the scale lie on the result's grid.
    scale: Array
    sigma: Array  # Of the image's noise.
    features: Array  # (N, channels, Y, X), the network's input.
    optics: Array  # (N, values), which it is also told.
    # From the planes of the object to those of the image. A single slice has none: other slices light it too.
    operator: Operator | None = None
    convolution: Convolution | None = None

    def normalise(self, counts: Array) -> Array:
        """An object in local units."""
        return (counts - self.floor - self.centre) / self.scale

    def counts(self, normalised: Array) -> Array:
        """The inverse of `normalise`."""
        return self.signal(normalised) + self.floor

    def signal(self, state: Array, alpha_bar: float = 1.0) -> Array:
        """A diffusion state in counts above the floor, of which √ᾱ times the object is left."""
        return (self.centre if alpha_bar == 1 else alpha_bar**0.5 * self.centre) + self.scale * state


class Conditioning(ABC):
    """Solves a tile's physics as far as it can be without a network. A subclass is a dataclass of its settings."""

    name: ClassVar[str]  # In `CONDITIONINGS`, and in model files.
    axes: ClassVar[str]  # Of the physics that it fits.
    optics: ClassVar[tuple[str, ...]]  # The names of the values in an observation's `optics`.

    @property
    @abstractmethod
    def channels(self) -> tuple[str, ...]:
        """The names of the planes in an observation's `features`."""

    @property
    @abstractmethod
    def first_guess(self) -> tuple[str, ...]:
        """The channels whose sum is a fair estimate of the object, from which a new network starts."""

    @property
    def needs_psf(self) -> bool:
        """Whether the features depend on it."""
        return True

    @abstractmethod
    def observe(
        self, counts: np.ndarray, physics: Any, window: Region, run: Run, guided: bool
    ) -> Sequence[Callable[[], Observation]]:
        """Tasks that may run on any thread, whose observations hold each plane of the tile in order.

        If `guided`, each observation needs its operator.
        """

    def finish(self, layers: Layers, objects: Sequence[str], counts: np.ndarray, physics: Any, run: Run) -> None:
        """Put into a tile's layers, in place, whatever light the observations left out."""
        return

    def settings(self, physics: Any) -> dict[str, Any]:
        """What a result records of it."""
        return {}

    @property
    def description(self) -> dict[str, Any]:
        """What a model file holds of it."""
        return {"name": self.name, "channels": list(self.channels), **vars(self)}
