"""Pixels that did not come through the optics: saturated, padded or hot.

Deconvolution would ring around them. So they are filled in from their neighbours first, and put back as they
were afterwards.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from piddpm_runtime.optics.calibration import BLOCK, Calibration, calibrate

HOT_SIGMAS = 6
LEAST_PLATEAU = 4  # Pixels at exactly the highest value.


@dataclass(frozen=True)
class Defects:
    """The values, if any, at which an image or series saturates and with which it is padded."""

    saturation: float | None = None
    padding: float | None = None

    def clipped(self, image: np.ndarray) -> np.ndarray:
        mask = np.zeros(image.shape, bool)
        if self.saturation is not None:
            mask |= image >= self.saturation
        if self.padding is not None:
            mask |= image == self.padding
        return mask


def find_defects(planes: np.ndarray) -> Defects:
    """Look in (N, Y, X), in the file's own type, for a pile of pixels at the very top or the very bottom."""
    low, high = planes.min(), planes.max()
    limit = float(np.iinfo(planes.dtype).max) if planes.dtype.kind in "iu" else None
    at_top, at_bottom = np.count_nonzero(planes == high), np.count_nonzero(planes == low)
    if (at_top < LEAST_PLATEAU and at_bottom < BLOCK**2) or at_top + at_bottom >= planes.size:
        return Defects(limit)
    rest = calibrate(np.where((planes == high) | (planes == low), np.float32("nan"), planes))
    noise = rest.floor_variance**0.5
    # Photon counts also pile up at the ends of their range, but within a few σ of their neighbours.
    saturated = at_top >= LEAST_PLATEAU and high - rest.floor > 20 * noise > 0
    padded = at_bottom >= BLOCK**2 and rest.floor - low > 5 * noise > 0
    # Padding ends in a step. A background that was clipped or subtracted is reached through every value between.
    padded = padded and np.count_nonzero((planes > low) & (planes <= (low + rest.floor) / 2)) < 0.002 * planes.size
    return Defects(float(high) if saturated else limit, float(low) if padded else None)


def hot_pixels(image: np.ndarray, psf: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, ...]:
    """The indices in (..., Y, X) of single pixels that are far sharper than the image of a point could be."""
    focus = psf[len(psf) // 2] if psf.ndim == 3 else psf
    focus = np.pad(focus, 2)
    centre = tuple(np.array([n // 2]) for n in focus.shape)
    point = _sharpness(focus[centre], _ring(focus, centre, 1), _ring(focus, centre, 2))
    # A cheap first pass: a hot pixel stands well above the pixel to its right, or in the last column to its left.
    drop = -np.diff(image, axis=-1, append=image[..., -2:][..., :1])
    places = np.nonzero(drop * np.abs(drop) > 0.8 * HOT_SIGMAS**2 * calibration.variance(image - calibration.floor))
    value, near, far = image[places], _ring(image, places, 1), _ring(image, places, 2)
    hot = ((value - near) ** 2 > HOT_SIGMAS**2 * calibration.variance(value - calibration.floor)) & (value > near)
    hot &= _sharpness(value, near, far) > (3 + point) / 4
    return tuple(axis[hot & (point < 0.7)] for axis in places)


def fill_in(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy in which each masked pixel continues the unmasked ones nearest to it in its plane."""
    filled = image.copy()
    for plane, hidden in zip(filled.reshape(-1, *image.shape[-2:]), mask.reshape(-1, *image.shape[-2:]), strict=True):
        if hidden.any() and not hidden.all():
            places = np.nonzero(hidden)
            if len(places[0]) > BLOCK**2 or _ring(hidden, places, 1).any():
                nearest = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
                plane[places] = plane[tuple(nearest[:, *places])]
            for _ in range(3):
                plane[places] = _ring(plane, places, 1)
    return filled


def _sharpness(value: np.ndarray, near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """How much of the fall over two pixels happens in the first: 1 for a hot pixel, 1/4 for a parabola."""
    return (value - near) / np.maximum(value - far, 1e-30)


def _ring(image: np.ndarray, places: tuple[np.ndarray, ...], distance: int) -> np.ndarray:
    """The mean of the four pixels at a distance from each place. Past an edge, the opposite one stands in."""
    *leading, y, x = places

    def moved(index: np.ndarray, step: int, length: int) -> np.ndarray:
        return np.where((index + step < 0) | (index + step >= length), index - step, index + step).clip(0, length - 1)

    height, width = image.shape[-2:]
    pairs = (
        image[*leading, moved(y, step, height), x] / 4 + image[*leading, y, moved(x, step, width)] / 4
        for step in (-distance, distance)
    )
    return np.add(*pairs)
