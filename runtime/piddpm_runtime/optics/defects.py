"""Pixels that did not come through the optics: saturated, padded or hot.

Deconvolution would ring around them. So they are filled in from their neighbours first, and put back as they
were afterwards. All of it can be traced.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Array, Symbolic, choose, counting, number, surely
from piddpm_runtime.optics.calibration import BLOCK, Calibration, calibrate

HOT_SIGMAS = 6
LEAST_PLATEAU = 4  # Pixels at exactly the highest value.
FULL_SCALE = 65535  # A float image that peaks at exactly this came from a 16-bit camera.


@dataclass(frozen=True)
class Defects:
    """The values, if any, at which an image or series saturates and with which it is padded."""

    saturation: float | None = None
    padding: float | None = None

    def clipped(self, image: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(image, bool)
        if self.saturation is not None:
            mask |= image >= self.saturation
        if self.padding is not None:
            mask |= image == self.padding
        return mask


def find_defects(planes: np.ndarray) -> Defects:
    """Look in (N, Y, X), in the file's own type, for a pile of pixels at the very top or the very bottom."""
    low, high = planes.min(), planes.max()
    limit = (
        np.iinfo(planes.dtype).max
        if planes.dtype.kind in "iu"
        else choose(number(high) == FULL_SCALE, FULL_SCALE, None)
    )
    top, bottom = planes == high, planes == low
    at_top, at_bottom = np.count_nonzero(top), np.count_nonzero(bottom)
    if surely((at_top < LEAST_PLATEAU) & (at_bottom < BLOCK**2)) or surely(at_top + at_bottom >= planes.size):
        return Defects(limit)
    # With nothing between the two ends, this finds no noise.
    rest = calibrate(np.where(top | bottom, np.float32("nan"), planes))
    low, high, noise = number(low), number(high), rest.floor_variance**0.5
    # Photon counts also pile up at the ends of their range, but within a few σ of their neighbours.
    saturated = (at_top >= LEAST_PLATEAU) & (high - rest.floor > 20 * noise) & (noise > 0)
    padded = (at_bottom >= BLOCK**2) & (rest.floor - low > 5 * noise) & (noise > 0)
    # Padding ends in a step. A background that was clipped or subtracted is reached through every value between.
    between = np.count_nonzero(~bottom & (planes <= (low + rest.floor) / 2))
    return Defects(choose(saturated, high, limit), choose(padded & (between < 0.002 * planes.size), low, None))


def hot_pixels(image: np.ndarray, psf: np.ndarray, calibration: Calibration) -> np.ndarray:
    """A mask of the single pixels in (..., Y, X) that are far sharper than the image of a point could be."""
    if image.ndim > 2:
        return np.stack([hot_pixels(plane, psf, calibration) for plane in image])
    # A cheap first pass: a hot pixel stands well above the pixel to its right, or in the last column to its left.
    # Its arrays are reused, because making one costs as much as filling it.
    drop = np.concat([image[:, 1:], image[:, -2:][:, :1]], axis=1)
    np.subtract(image, drop, out=drop)
    limit = image - calibration.floor
    np.maximum(limit, 0, out=limit)
    limit *= 0.8 * HOT_SIGMAS**2 * calibration.gain
    limit += 0.8 * HOT_SIGMAS**2 * calibration.floor_variance
    mask = drop > np.sqrt(limit, out=limit)
    if surely(~mask.any()):
        return mask
    places = _places(mask)
    value, near = image[places], _ring(image, places, 1)
    hot = mask[places] & (value - near > HOT_SIGMAS * calibration.sigma(value - calibration.floor))
    if not surely(~hot.any()):
        point = _sharpness_of_point(psf)
        hot &= (_sharpness(value, near, _ring(image, places, 2)) > (3 + point) / 4) & (point < 0.7)
    mask[places] = hot
    return mask


def fill_in(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy in which each masked pixel continues the unmasked ones nearest to it in its plane."""
    if image.ndim > 2:
        return np.stack([fill_in(plane, hidden) for plane, hidden in zip(image, mask, strict=True)])
    filled, mask = image.copy(), mask & ~mask.all()
    places = _places(mask)
    # A masked pixel with no masked neighbour is settled by the first smoothing, whatever it starts from.
    if not surely(~(_ring(mask, places, 1) > 0).any()):
        (height, width), rows = image.shape, _places(mask.any(axis=1))
        down, across = _nearness(counting(height)[rows], height), _nearness(counting(width), width)
        shown = (~mask).astype(np.float32)
        nearby = down @ (image * shown) @ across / (down @ shown @ across)
        filled[rows] = np.where(mask[rows], nearby, image[rows])
    for _ in range(3):
        filled[places] = np.where(mask[places], _ring(filled, places, 1), filled[places])
    return filled


def _nearness(places: Array, length: int) -> Array:
    """Each place's weights along an axis. They fall steeply, so the nearest pixels prevail, but never to zero."""
    distance = places[:, None].astype(np.float32) - counting(length).astype(np.float32)
    # Past 16 pixels they fall more gently, so that the product of two axes' weights stays within single precision.
    weight = 1 / (1 + distance * distance)
    return np.maximum(weight * weight * weight * (1e10 * np.maximum(weight, 1e-4) ** 5 + 0.01), 1e-18)


def _places(mask: np.ndarray) -> tuple[Any, ...]:
    """An index that takes in every masked pixel. A trace, whose shapes cannot depend on values, takes in all."""
    if isinstance(mask, Symbolic):
        return (slice(None),) * mask.ndim
    return np.unravel_index(np.flatnonzero(mask), mask.shape)  # Far faster than `nonzero` in 2D.


def _sharpness_of_point(psf: np.ndarray) -> float:
    focus = np.pad(psf[len(psf) // 2] if psf.ndim == 3 else psf, 2)
    centre = tuple(n // 2 for n in focus.shape)
    return float(_sharpness(focus[centre], _ring(focus, centre, 1), _ring(focus, centre, 2)))


def _sharpness(value: np.ndarray, near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """How much of the fall over two pixels happens in the first: 1 for a hot pixel, 1/4 for a parabola."""
    return (value - near) / np.maximum(value - far, 1e-20)


def _ring(image: np.ndarray, places: tuple[Any, ...], distance: int) -> np.ndarray:
    """The mean of the four pixels at a distance from each place. Past an edge, the opposite one stands in."""
    (y, x), (up, down), (left, right) = places, *(_either_side(length, distance) for length in image.shape)
    return (image[up[y], x] / 4 + image[y, left[x]] / 4) + (image[down[y], x] / 4 + image[y, right[x]] / 4)


@lru_cache(maxsize=64)
def _either_side(length: int, distance: int) -> tuple[Array, Array]:
    before, after = counting(length) - distance, counting(length) + distance
    return (
        np.where(before < 0, np.minimum(after, length - 1), before),
        np.where(after >= length, np.maximum(before, 0), after),
    )
