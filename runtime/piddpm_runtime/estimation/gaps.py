"""Pixels that hold no measurement: NaN, blank planes, padding, blanked patches and saturated ones.

Each plane of (N, Y, X) is judged by itself, and nothing need be known of the camera. All of it can be traced.
"""

from typing import NamedTuple

import numpy as np

from piddpm_runtime.arrays import LAST, Array, surely
from piddpm_runtime.estimation.neighbours import around, extended, grown, over_squares
from piddpm_runtime.estimation.noise import block_means

PATCH = 5  # The side of a square of equal pixels that noise does not make by chance.
RUN = 15  # The same for a line of a value that also fills a patch.
PLATEAU = 3  # The same at a plane's highest value. A smaller peak that touches it is data, or a hot pixel.
MOST_TIES = 0.4  # Around padding, the share of pixels that equal the next. Counts of 0.7 photons reach it.
FEWEST_STEPS = 4  # Of one count, between zero and the darkest place. Fewer, and zero is only a little darker.
PLANE = (-2, -1)


class Gaps(NamedTuple):
    """Masks of the planes' shape."""

    missing: Array
    saturated: Array

    @property
    def either(self) -> Array:
        """The pixels that are missing or saturated."""
        return self.missing | self.saturated


def find_gaps(planes: np.ndarray) -> Gaps | None:
    """For float32 planes. None if every pixel is plainly a measurement."""
    low, high = planes.min(axis=PLANE, keepdims=True), planes.max(axis=PLANE, keepdims=True)
    missing = np.zeros_like(planes, bool)
    if not surely(((low > -LAST) & (high < LAST)).all()):
        missing = ~(np.abs(planes) < LAST)
        low = np.where(missing, LAST, planes).min(axis=PLANE, keepdims=True)
        planes = np.where(missing, low, planes)
        high = planes.max(axis=PLANE, keepdims=True)
    if not surely((low < high).all()) and not surely(planes.shape[-2] * planes.shape[-1] < PATCH):
        missing = missing | (low == high)
    saturated = np.zeros_like(missing)
    if not surely(np.minimum(*planes.shape[-2:]) < PATCH):
        top = planes == high
        if not surely(np.count_nonzero(top) < PLATEAU**2 + planes.shape[0] - 1):
            plateaus = extended(over_squares(np.bitwise_and, top, PLATEAU), PLATEAU // 2)
            saturated = top & grown(plateaus, PLATEAU - 1) & ~missing
        if not surely(~_may_have_patches(planes)):
            missing = missing | _patches(planes, missing | top, low)
        if not surely((low != 0).all()):
            missing = missing | (_stray_zeros(planes, missing) & (low == 0))
    return None if surely(~(missing.any() | saturated.any())) else Gaps(missing, saturated)


def _may_have_patches(planes: np.ndarray) -> Array:
    """A quick look at two rows in every four, of which any patch holds a pair."""
    upper, lower = planes[..., : -1 : PATCH - 1, :], planes[..., 1 :: PATCH - 1, :]
    equal = (upper == lower)[..., 1:] & (upper[..., 1:] == upper[..., :-1]) & (lower[..., 1:] == lower[..., :-1])
    equal = equal[..., 1:] & equal[..., :-1]
    return (equal[..., 2:] & equal[..., :-2]).any()


def _patches(planes: np.ndarray, known: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Patches of one value, if they end in a step. A dark, clipped or coarsely rounded background fades out."""
    ties = planes[..., 1:] == planes[..., :-1]
    cells = ties[..., 1:, :] & ties[..., :-1, :] & (planes[..., 1:, 1:] == planes[..., :-1, 1:])
    cores = extended(over_squares(np.bitwise_and, cells, PATCH - 1), PATCH // 2) & ~known
    level = around(np.maximum, np.where(cores, planes, -LAST), PATCH // 2 + 1)
    patches = planes == level
    patches = patches | _lines(planes == level.max(axis=PLANE, keepdims=True))
    rim, border = (grown(patches, reach) & ~patches & ~known for reach in (1, 3))
    level = around(np.maximum, np.where(patches, planes, -LAST), 1)
    step = np.abs(planes - level)
    # If the background fades, the least step is one count or photon.
    least = np.where(rim & (step > 0), step, LAST).min(axis=PLANE, keepdims=True)
    clipped = (level == low) & (step < (around(np.maximum, planes, 3) - level) / 4)
    fading = rim & (clipped | (step < 1.001 * least))
    tied, fading, rim, border = (
        mask.sum(axis=PLANE, keepdims=True) for mask in (border[..., 1:] & ties, fading, rim, border)
    )
    # Photons that lie alone on a black ground are all rim.
    return patches & (tied < MOST_TIES * border) & (2 * fading < rim) & (2 * rim < border)


def _lines(equal: np.ndarray) -> np.ndarray:
    """Long runs along either axis, such as the thin end of a wedge."""
    return _runs(equal) | _runs(equal.mT).mT


def _runs(equal: np.ndarray) -> np.ndarray:
    for combine in (np.bitwise_and, np.bitwise_or):
        equal = np.concat([equal[..., :1]] * (RUN // 2) + [equal] + [equal[..., -1:]] * (RUN // 2), axis=-1)
        for step in (1, 2, 4, RUN - 8):
            equal = combine(equal[..., step:], equal[..., :-step])
    return equal


def _stray_zeros(planes: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Zeros of any extent, with the rim that resampling dims, if no other pixel comes near to zero."""
    near = grown(missing | (planes == 0))
    share, total = (block_means(np.where(near, 0, each)) for each in (np.ones_like(planes), planes))
    darkest = np.where(share >= 0.5, total / np.maximum(share, 0.5), LAST).min(axis=PLANE, keepdims=True)
    between = ((planes < 0.55 * darkest) & ~near).any(axis=PLANE, keepdims=True)
    steps = np.abs(planes[..., 1:] - planes[..., :-1])
    between |= darkest < FEWEST_STEPS * np.where(steps > 0, steps, LAST / 10).min(axis=PLANE, keepdims=True)
    rim = near & (planes != 0)
    dimmed, counted = (mask.sum(axis=PLANE, keepdims=True) for mask in (rim & (planes < 0.8 * darkest), rim))
    return ((planes == 0) | (rim & (4 * dimmed > counted))) & ~between & (darkest < LAST)
