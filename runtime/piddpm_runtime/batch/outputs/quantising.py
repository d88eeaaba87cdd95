"""Counts as 16-bit integers, with none of them clipped."""

from dataclasses import asdict, dataclass
from math import ceil, floor, inf
from typing import Any

import numpy as np

from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.scene import Scene

TOP = 65535
FEW_LEVELS = 4  # An image that spans fewer counts is mostly lost to rounding.


@dataclass(frozen=True)
class Span:
    """The lowest and highest of some counts, and whether any are missing."""

    low: float = inf
    high: float = -inf
    missing: bool = False

    @classmethod
    def of(cls, counts: np.ndarray) -> "Span":
        """Counts that are not finite are the missing ones."""
        known = np.isfinite(counts)
        low, high = counts.min(initial=inf, where=known), counts.max(initial=-inf, where=known)
        return cls(float(low), float(high), not known.all())

    def __or__(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high), self.missing or other.missing)


@dataclass(frozen=True)
class Scaling:
    """counts = stored × scale + offset. A stored value of `missing` stands for NaN."""

    scale: float = 1
    offset: int = 0
    missing: int | None = None

    @classmethod
    def fitting(cls, span: Span) -> "Scaling":
        """The least change that lets all of the span be stored.

        >>> Scaling.fitting(Span(-0.4, 65535.4)), Scaling.fitting(Span(-7.5, 131000))
        (Scaling(scale=1, offset=0, missing=None), Scaling(scale=2.0, offset=-8, missing=None))
        """
        missing, least = (0, 1) if span.missing else (None, 0)
        if span.low > span.high or (round(span.low) >= least and round(span.high) <= TOP):
            return cls(missing=missing)
        offset = floor(span.low) if round(span.low) < 0 else 0
        if span.missing:  # The lowest count must stay a whole level above 0, however coarse the levels are.
            offset = min(floor(span.low - 2 - (span.high - min(span.low, 0)) / (TOP - 2)), 0)
        scale = 1 if round(span.high - offset) <= TOP else ceil(100 * (span.high - offset) / TOP) / 100
        return cls(scale, offset, missing)

    def stored(self, counts: np.ndarray) -> np.ndarray:
        """The uint16 values for these counts."""
        levels = np.rint((counts.astype(float) - self.offset) / self.scale)
        return np.where(np.isfinite(levels), levels, 0).astype(np.uint16)

    def counts(self, stored: np.ndarray) -> np.ndarray:
        """The counts that stored values stand for."""
        return np.where(stored == self.missing, np.nan, stored * float(self.scale) + self.offset)

    def record(self) -> dict[str, Any]:
        """What is added to a channel's record."""
        return {"uint16": asdict(self)}

    def notes(self, span: Span) -> list[str]:
        """What the user should know of how this span is stored."""
        notes = []
        if (self.scale, self.offset) != (1, 0):
            shift = f" - {-self.offset}" if self.offset else ""
            notes.append(
                f"The counts run from {span.low:.0f} to {span.high:.0f}, so they are scaled to fit uint16: "
                f"counts = stored x {self.scale:.10g}{shift}. float32 needs no scale."
            )
        if span.missing:
            notes.append(f"uint16 has no NaN, so pixels that hold no measurement are stored as {self.missing}.")
        if 0 < span.high - span.low < FEW_LEVELS:
            notes.append(f"The result spans only {span.high - span.low:.2g} counts, which uint16 rounds. Use float32.")
        return notes


def in_counts(scene: Scene) -> np.ndarray:
    """All of a scene's pixels, with any scaling that piddpm recorded undone."""
    pixels, channels = whole(scene), (scene.record or {}).get("channels", ())
    scalings = [Scaling(**channel["uint16"]) for channel in channels if "uint16" in channel]
    if pixels.dtype != np.uint16 or len(scalings) != scene.size("C"):
        return pixels
    if "C" not in scene.axes:
        return scalings[0].counts(pixels)
    axis = scene.axes.index("C")
    return np.stack([scaling.counts(pixels.take(index, axis)) for index, scaling in enumerate(scalings)], axis)
