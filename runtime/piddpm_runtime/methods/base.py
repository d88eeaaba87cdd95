"""What a method is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from piddpm_runtime.arrays import Region
from piddpm_runtime.optics.kernels import PsfSource
from piddpm_runtime.physics.base import Physics
from piddpm_runtime.run import Run

Layers: TypeAlias = dict[str, np.ndarray]  # Arrays on the result's grid, by the names in `Method.layers`.

LEAST_HALO = 32


class Method(ABC):
    """A way to restore one tile. It is chosen before any pixel is read, and can be sent to another process."""

    layers: tuple[str, ...] = ("image",)  # What it returns.
    objects: tuple[str, ...] = ("image",)  # Those of the layers that show the object, and not an uncertainty.
    axes: str | None = None  # Of the only frames that it takes, if it does not take all.
    upscale = 1
    stride = 8  # Tiles must start at multiples of this to match one another.

    has_uncertainty = False  # Whether it could return the layer "std".
    fits_within_noise = False  # Whether its result, blurred again, should match the image to within the noise.
    widens_band = False  # Whether to narrow the PSF for an image that has detail past the nominal cutoff.
    imputes = True  # Whether to fill a stack's gaps with what the rest of it predicts, which takes a solve.
    trained_for: Mapping[str, Any] = MappingProxyType({})  # The ranges of optics and light.

    planes_only: str | None = None  # Why it cannot restore a stack in 3D, if it cannot.
    optics: PsfSource | None = None  # The only ones that it can restore with, if it is fixed to any.
    camera: Mapping[str, float] = MappingProxyType({})  # The same for the fields of `Camera`.

    @abstractmethod
    def __call__(self, counts: np.ndarray, physics: Physics, window: Region, run: Run) -> Layers:
        """The layers of finite float32 counts. `window` is their place in the frame."""

    @abstractmethod
    def settings(self, physics: Physics) -> dict[str, Any]:
        """What a result records of how it was made."""

    def halo(self, radius: int, most: int) -> int:
        """The pixels of context that a tile needs, for a PSF of this radius. The PSF may claim up to `most`."""
        return int(np.clip(2 * (2 * radius + 1) // 3, LEAST_HALO, most))

    def takes_whole(self, shape: tuple[int, ...]) -> bool:
        """Whether a frame of this shape must be a single tile. One that cannot be taken at all is refused."""
        return False

    def optics_for(self, stated: PsfSource | None) -> PsfSource | None:
        """The optics to restore with, given those that were stated."""
        return stated
