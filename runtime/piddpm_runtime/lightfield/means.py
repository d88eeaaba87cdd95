"""One pass over all the frames of a series, which keeps a few means of them. Their order does not matter."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_high
from typing import Self

import numpy as np

from piddpm_runtime.arrays import single
from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.missing import gaps_of

SIGMAS = 5  # By which neighbouring pixels must correlate in a frame that shows something.
CLIPPED = 0.005  # The share of pixels at each end of the range that may be defects.
LAST_RESORT = 1e-200  # The weight of a frame that is even but for a few pixels, such as a blank with a time stamp.
FEWEST_STEADY = 3  # Frames that tell a pixel that always reads high from a cosmic ray.


@dataclass(frozen=True, eq=False)
class FrameMeans:
    """Images with NaN where no frame holds a measurement. If every frame is blank, they have the frames' value.

    Attributes:
        lit: The mean of the frames that show something, or else `quiet`. Each is weighted to the same contrast, so
            that neither a flash nor any number of empty frames prevails.
        quiet: The mean in which the frames with the least contrast prevail.
        steady: The mean without each pixel's highest value, or None if there are too few frames.
        passing: How far each pixel's highest value lies above the others, which shows cosmic rays. None for one frame.
        empty: The level and the noise of the frames that show nothing, if some do and others do not.
        measured: How many frames hold a measurement.
        blank: How many hold none.
    """

    lit: np.ndarray
    quiet: np.ndarray
    steady: np.ndarray | None
    passing: np.ndarray | None
    empty: tuple[float, float] | None
    measured: int
    blank: int

    @classmethod
    def of(cls, frames: Iterable[np.ndarray], pitch: float) -> Self:
        """The lenslets are about `pitch` pixels apart."""
        lit, quiet, plain, empty = _Mean(), _Mean(), _Mean(), _Mean()
        highest, blank_values, count = np.array(np.nan, np.float32), Counter[float](), 0
        for frame in map(single, frames):
            count += 1
            if (gaps := gaps_of(frame, pitch).either).all():
                blank_values.update(frame[np.isfinite(frame)][:1].tolist())
                continue
            level, spread, correlation = _contrast(frame, gaps)
            calm = spread**-4 if spread else LAST_RESORT
            if not correlation:
                empty.add(np.array([level, spread]), np.zeros(2, bool), calm)
            for mean, weight in ((lit, correlation**2 / (spread or 1)), (quiet, calm), (plain, 1)):
                mean.add(frame, gaps, weight)
            highest = np.fmax(highest, np.where(gaps, np.float32("nan"), frame))
        if not plain.frames:
            if not blank_values:
                raise InputError("No pixel of any frame is a number.")
            even = np.full(frame.shape, median_high(blank_values.elements()), np.float32)
            return cls(even, even, None, None, None, 0, count)
        others, quietest = _ratio(plain.total - highest, plain.weight - 1), quiet.image()
        return cls(
            lit.image() if lit.frames else quietest,
            quietest,
            others if plain.frames >= FEWEST_STEADY else None,
            highest - others if plain.frames > 1 else None,
            tuple(empty.image().tolist()) if lit.frames and empty.frames else None,
            plain.frames,
            count - plain.frames,
        )


class _Mean:
    """A weighted mean of each pixel's measurements."""

    def __init__(self) -> None:
        self.frames, self.total, self.weight = 0, np.zeros(()), np.zeros(())

    def add(self, frame: np.ndarray, gaps: np.ndarray, weight: float) -> None:
        """Add a frame, but for its `gaps`."""
        if not weight:
            return
        weights = np.array(weight, float)
        if gaps.any():
            frame, weights = np.where(gaps, 0, frame), np.where(gaps, 0, weights)
        if not self.frames:
            self.total = np.zeros(frame.shape)
        self.total += weights * frame
        self.frames, self.weight = self.frames + 1, self.weight + weights

    def image(self) -> np.ndarray:
        """The mean so far, with NaN where nothing was measured."""
        return _ratio(self.total, self.weight)


def _ratio(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return single(total / np.where(weight > 0, weight, np.nan))


def _contrast(frame: np.ndarray, gaps: np.ndarray) -> tuple[float, float, float]:
    """The mean, the standard deviation, and the correlation of neighbouring pixels: 0 if noise could give it."""
    values = frame[~gaps]
    sample = values[:: values.size // 2**16 | 1]
    low, high = np.quantile(sample, [CLIPPED, 1 - CLIPPED]).tolist()
    if low == high:
        return low, 0, 0
    change = (frame.clip(low, high) - low) / (high - low)
    change[gaps] = 0
    mean = float(change.sum()) / values.size
    change -= mean
    change[gaps] = 0
    power = float(np.vdot(change, change))
    # The lesser of two directions, because a camera's rows or columns share some of their noise.
    flat, width = change.ravel(), change.shape[1]
    correlation = min(float(flat[lag:] @ flat[:-lag]) for lag in (1, width)) / power
    spread = (high - low) * (power / values.size) ** 0.5
    return low + (high - low) * mean, spread, correlation if correlation > SIGMAS / values.size**0.5 else 0
