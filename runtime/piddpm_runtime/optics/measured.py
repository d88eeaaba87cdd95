"""Turning a measured PSF into a kernel for an image's pixel grid."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from piddpm_runtime.errors import InputError

MAX_RADIUS = 256  # Pixels.
SMALL = 7  # A PSF with a side of no more pixels than this shows no background.


def kernel_from(measured: np.ndarray, ndim: int | None = 2, zoom: Sequence[float] | None = None) -> np.ndarray:
    """A float32 kernel of odd size that is centred, free of background, and sums to 1.

    `zoom` is the measurement's spacing over the image's, along each of the last `ndim` axes. With an `ndim`
    of 2, a stack gives its sharpest slice; with None, it stays a stack.
    """
    values = np.asarray(measured, float).squeeze()
    ndim = ndim or min(max(values.ndim, 2), 3)
    if values.ndim not in (ndim, 3):
        raise InputError(f"The PSF has the shape {np.shape(measured)}. Give a {ndim}D image of one point.")
    if not np.isfinite(values).all():
        raise InputError("The PSF has pixels that are NaN or infinite.")
    if not np.ptp(values):
        raise InputError(f"The PSF is empty: every pixel is {values.flat[0]:g}.")
    values = unwrapped(values)
    if values.ndim > ndim:
        values = values[brightest_point(values)[0]]
    values, zooms = values - background(values), np.array(zoom if zoom is not None else [1] * ndim, float)
    centre = spot_centre(values)
    reach = np.maximum(centre, np.array(values.shape) - 1 - centre)
    reach[-2:] = np.minimum(reach[-2:], _radius_above_noise(values, centre))
    radii = np.minimum(np.round(reach * zooms), MAX_RADIUS).astype(int)
    for axis, (middle, radius, factor) in enumerate(zip(centre, radii, zooms, strict=True)):
        weights = _resampling(values.shape[axis], middle + np.arange(-radius, radius + 1) / factor, 1 / factor)
        values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
    values = values.clip(min=0)
    return (values / values.sum()).astype(np.float32)


def unwrapped(values: np.ndarray) -> np.ndarray:
    """Undo FFT order, in which the spot lies at one end of an axis and continues at the other."""
    level = np.median(values) if min(values.shape[-2:]) > SMALL else 0
    light = np.maximum(values - level, 0)
    for axis, peak in enumerate(brightest_point(light, mode="wrap")):
        # Squares, because a widefield's slices all hold the same light.
        profile = np.square(np.moveaxis(light, axis, 0)).reshape(values.shape[axis], -1).sum(axis=1)
        length = len(profile)
        if _wraps(profile, peak) or _wraps(profile[::-1], length - 1 - peak):
            # At an odd length, `fftshift` leaves the centre last, and `ifftshift` leaves it first.
            values = np.roll(values, -(length // 2) if peak == length - 1 else length // 2, axis)
    return values


def _wraps(profile: np.ndarray, peak: int) -> bool:
    """Whether a spot near the start comes back at the end, and is not just cut off.

    If so, the end is more like its mirror image across the peak than like the place farthest from the peak.
    """
    length = len(profile)
    if length < 3 or peak >= length / 4:
        return False
    mirror, farthest = profile[2 * peak + 1], profile[peak + length // 2]
    return bool(profile[-1] > 0.9 * np.sqrt(mirror * farthest))


def background(values: np.ndarray) -> float:
    """The median of the outermost pixels in Y and X, unless the spot itself reaches them."""
    border = np.concatenate([values[..., [0, -1], :].ravel(), values[..., [0, -1]].ravel()])
    return float(np.median(border)) if min(values.shape[-2:]) > SMALL else 0.0


def brightest_point(values: np.ndarray, mode: str = "reflect") -> tuple[int, ...]:
    """Smoothed first, so that it is not a hot pixel."""
    return tuple(map(int, np.unravel_index(ndimage.gaussian_filter(values, 0.8, mode=mode).argmax(), values.shape)))


def spot_centre(values: np.ndarray) -> np.ndarray:
    """The centroid of the spot's core, to a fraction of a pixel."""
    peak = brightest_point(values)
    core = np.maximum(values - 0.15 * values[peak], 0)
    labels, _ = ndimage.label(core)
    return np.array(ndimage.center_of_mass(core * (labels == labels[peak]))).round(3)


def _radius_above_noise(values: np.ndarray, centre: np.ndarray) -> int:
    """Where the rings sink into the noise. Beyond it, clipping at zero would turn noise into a pedestal."""
    plane = values.reshape(-1, *values.shape[-2:]).mean(axis=0)
    rings = np.hypot(*(np.indices(plane.shape) - centre[-2:, None, None])).astype(int).ravel()
    noise = 1.48 * np.median(np.abs(np.diff(plane, 2))) / np.sqrt(6)
    counts = np.bincount(rings)
    lost = ndimage.maximum_filter1d(np.bincount(rings, plane.ravel()) / np.maximum(counts, 1), 3) < noise / 4
    return int(lost.argmax()) + 1 if lost.any() else len(counts)


def _resampling(length: int, positions: np.ndarray, spacing: float) -> np.ndarray:
    """The matrix that samples an axis at `positions`, by cubic splines. Larger pixels average what they cover."""
    width = np.sqrt(max(spacing**2 - 1, 0))  # The measurement's own pixel already gives a width of 1.
    offsets = np.linspace(-0.5, 0.5, 17)[1::2] * width
    places = (positions[:, None] + offsets).ravel()
    columns = [ndimage.map_coordinates(unit, [places], order=3, mode="grid-constant") for unit in np.eye(length)]
    return np.reshape(columns, (length, len(positions), -1)).mean(axis=-1).T
