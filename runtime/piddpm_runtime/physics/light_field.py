"""The physics of a light field, in which a lenslet array puts a whole volume into one frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from piddpm_runtime.arrays import Region, region_of, shape_of
from piddpm_runtime.physics.base import Physics
from piddpm_runtime.physics.noise import Noise
from piddpm_runtime.physics.projector import Projector

MARGIN = 3  # Lenslets solved for beyond each edge, so that light from outside the field does not pile up on it.


@dataclass(frozen=True, eq=False)
class WeightedProjector:
    """A projector whose pixels each record a share of their light. It is linear until a pixel reaches its ceiling.

    Attributes:
        projector: From volumes to the light that falls on each pixel.
        weights: The shares, (Y, X) for all frames or (N, Y, X) for each. They are 0 where nothing was measured.
        saturated: An (N, Y, X) mask of the pixels that have a ceiling, or None if none has.
        ceilings: The counts at which those pixels stop, in the mask's order.
    """

    projector: Projector
    weights: np.ndarray
    saturated: np.ndarray | None = None
    ceilings: np.ndarray | float = np.inf

    def __call__(self, volumes: np.ndarray, /) -> np.ndarray:
        frames = self.weights * self.projector(volumes)
        if self.saturated is not None:
            frames[self.saturated] = np.minimum(frames[self.saturated], self.ceilings)
        return frames

    def adjoint(self, frames: np.ndarray, /) -> np.ndarray:
        """That of the linear part."""
        return self.projector.adjoint(self.weights * frames)


@dataclass(frozen=True, eq=False)
class LightFieldPhysics(Physics):
    """How (N, Z, Y, X) volumes become N rectified frames, whose counts have had the dark level taken off.

    Frames and volumes reach `MARGIN` lenslets past the camera's field, where no pixel has any weight. A method works
    on all of that, and its caller keeps what is `cropped`.

    Attributes:
        projection: The operator, with what each of the frames measured.
        measure_noise: Is called when `noise` is first asked for. Richardson-Lucy and DiLFM never ask.
    """

    axes: ClassVar[str] = "YX"
    projection: WeightedProjector
    measure_noise: Callable[[], Noise]

    @classmethod
    def of_frames(
        cls,
        projector: Projector,
        counts: np.ndarray,
        weights: np.ndarray,
        saturated: np.ndarray,
        measure_noise: Callable[[], Noise],
    ) -> Self:
        """For `padded` counts, weights and a mask of saturation. A saturated pixel's ceiling is what it shows."""
        if saturated.any():
            return cls(WeightedProjector(projector, weights, saturated, counts[saturated]), measure_noise)
        return cls(WeightedProjector(projector, weights), measure_noise)

    @cached_property
    def noise(self) -> Noise:  # type: ignore[override]
        """Of the rectified counts."""
        return self.measure_noise()

    @cached_property
    def halo(self) -> int:  # type: ignore[override]
        """How many pixels the light of the farthest slice reaches to each side."""
        return self.projection.projector.reach * self.projection.projector.views

    @property
    def window(self) -> Region:
        """The whole frame. It is the only window, because the projector makes its own tiles."""
        return region_of(self.projection.projector.frame_shape)

    def operator(self, window: Region, threads: int = 1) -> WeightedProjector:
        if window != self.window:
            raise ValueError(f"A light field takes its whole frame of {shape_of(self.window)} pixels, not a part.")
        return self.projection

    @property
    def offset(self) -> float:
        """The dark level has been taken off already."""
        return 0.0


def padded(frames: np.ndarray, views: int) -> np.ndarray:
    """(..., Y, X) frames with `views` pixels across a lenslet, and zeros in the margin around them."""
    return np.pad(frames, [(0, 0)] * (frames.ndim - 2) + [(MARGIN * views,) * 2] * 2)


def cropped(array: np.ndarray, per_lenslet: int) -> np.ndarray:
    """Frames or volumes without the margin. They have `per_lenslet` pixels or voxels across a lenslet."""
    margin = MARGIN * per_lenslet
    return array[..., margin:-margin, margin:-margin]
