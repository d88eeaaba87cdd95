"""Stand-ins for pixels that cannot be used, so that deconvolution does not ring around them. It can be traced."""

import numpy as np

from piddpm_runtime.arrays import Array, counting, surely
from piddpm_runtime.estimation.neighbours import cross, extended, mean_of, places_of


def inpaint(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy in which each masked pixel continues the unmasked ones nearest to it in its plane, or else is 0."""
    if image.ndim > 2:
        return np.stack([inpaint(plane, hidden) for plane, hidden in zip(image, mask, strict=True)])
    filled, mask = np.where(mask, np.float32(0), image), mask & ~mask.all()
    places = places_of(mask)
    above, below, left, right = cross(mask, places, 1)
    # A masked pixel with no masked neighbour is settled by the first smoothing, whatever it starts from.
    if not surely(~(above | below | left | right).any()):
        (height, width), rows = image.shape, places_of(mask.any(axis=1))
        down, across = _nearness(counting(height)[rows], height), _nearness(counting(width), width)
        nearby = down @ filled @ across / (down @ (~mask).astype(np.float32) @ across)
        filled[rows] = np.where(mask[rows], nearby, filled[rows])
    for _ in range(3):
        filled[places] = np.where(mask[places], mean_of(cross(filled, places, 1)), filled[places])
    return filled


def bridged(planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy of (N, Y, X) in which a masked pixel is the mean of the unmasked ones that touch it, or else NaN."""
    totals, counts = (_box(np.where(mask, 0, each)) for each in (planes, np.ones_like(planes)))
    return np.where(mask, np.where(counts > 0, totals / np.maximum(counts, 1), np.float32("nan")), planes)


def _box(planes: np.ndarray) -> np.ndarray:
    wide = extended(planes, 1)
    rows = wide[:, :-2] + wide[:, 1:-1] + wide[:, 2:]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _nearness(places: Array, length: int) -> Array:
    """Each place's weights along an axis. They fall steeply, so the nearest pixels prevail, but never to zero."""
    distance = places[:, None].astype(np.float32) - counting(length).astype(np.float32)
    # Past 16 pixels they fall more gently, so that the product of two axes' weights stays within single precision.
    weight = 1 / (1 + distance * distance)
    return np.maximum(weight * weight * weight * (1e10 * np.maximum(weight, 1e-4) ** 5 + 0.01), 1e-18)
