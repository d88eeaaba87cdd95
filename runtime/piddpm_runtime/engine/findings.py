"""What restoring tiles shows, for the notes and the record."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from piddpm_runtime.arrays import Array
from piddpm_runtime.optics.signal import side_around
from piddpm_runtime.tiling import Tile

PLANE_SIDE, STACK_SIDE = 96, 64


class Sample(NamedTuple):
    """A small part of a frame as the method saw it, its result, and which of its pixels were inpainted."""

    counts: np.ndarray
    result: np.ndarray
    inpainted: np.ndarray

    def around(self, centre: tuple[int, ...], tile: Tile, upscale: int) -> Self | None:
        """Cut down from the tile's whole window, or None if its core does not hold `centre`."""
        if not all(side.start <= place < side.stop for side, place in zip(tile.core[-2:], centre, strict=True)):
            return None
        side = STACK_SIDE if self.counts.ndim > 2 else PLANE_SIDE
        axes = zip(centre, tile.window[-2:], strict=True)
        part: Any = tuple(side_around(place - span.start, span.stop - span.start, side) for place, span in axes)
        fine: Any = Tile(part, part).upscaled(upscale).core
        return type(self)(*(array[..., *at].copy() for array, at in zip(self, (part, fine, part), strict=True)))


@dataclass(frozen=True)
class Findings:
    """Those of different tiles add up."""

    notes: tuple[str, ...] = ()
    hot_pixels: Array = 0  # Without those that are wrong in every plane.
    sample: Sample | None = None

    def __add__(self, other: "Findings") -> "Findings":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Findings(notes, self.hot_pixels + other.hot_pixels, self.sample or other.sample)
