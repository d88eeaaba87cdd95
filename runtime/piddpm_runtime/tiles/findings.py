"""What restoring tiles shows, for the notes and the record."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from piddpm_runtime.arrays import Array, Region, moved
from piddpm_runtime.estimation.signal import side_around
from piddpm_runtime.tiles.geometry import Tile

PLANE_SIDE, STACK_SIDE = 96, 64


class Sample(NamedTuple):
    """A small part of a frame as the method saw it, its result, which pixels were inpainted, and its place."""

    counts: np.ndarray
    result: np.ndarray
    inpainted: np.ndarray
    window: Region

    def around(self, centre: tuple[int, ...], upscale: int) -> Self:
        """Cut down to the part around a y and an x of the frame."""
        side, lateral = STACK_SIDE if self.counts.ndim > 2 else PLANE_SIDE, self.window[-2:]
        axes = zip(centre, lateral, strict=True)
        part: Any = tuple(side_around(place - span.start, span.stop - span.start, side) for place, span in axes)
        fine: Any = Tile(part, part).upscaled(upscale).core
        counts, result, inpainted = self.counts[..., *part], self.result[..., *fine], self.inpainted[..., *part]
        window = moved((*self.window[:-2], *part), [span.start for span in lateral])
        return type(self)(counts.copy(), result.copy(), inpainted.copy(), window)


@dataclass(frozen=True)
class Findings:
    """Those of different tiles add up."""

    notes: tuple[str, ...] = ()
    hot_pixels: Array = 0  # Without those that are wrong in every plane.
    sample: Sample | None = None

    def __add__(self, other: "Findings") -> "Findings":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Findings(notes, self.hot_pixels + other.hot_pixels, self.sample or other.sample)
