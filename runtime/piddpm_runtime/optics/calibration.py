"""The darkest level and the noise of an image, measured from the image itself."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.special import comb

from piddpm_runtime.arrays import TINY, Array, namespace
from piddpm_runtime.optics.camera import Camera

BLOCK = 8  # The side of the squares whose mean and variance are compared.
ORDER = 4  # Of the differences. They pass the spectrum's corner, where a microscope leaves only noise.
MAX_PIXELS = 2**18  # More do not improve the fit.
LEVELS = 16


@dataclass(frozen=True)
class Calibration:
    """Noise variance as a line in the signal. Fields are numbers in counts, or arrays with one value an image."""

    floor: Array  # The darkest local mean: offset plus background.
    floor_variance: Array
    gain: Array  # Variance per count above the floor.

    @property
    def lowest(self) -> Array:
        """A signal, below the floor, that is safely less than no light at all: there the line has passed zero."""
        return (
            -1.5 * self.floor_variance / (self.gain + 1e-6 * self.floor_variance**0.5 + TINY)
            - 3 * self.floor_variance**0.5
        )

    def reaching(self, image: np.ndarray) -> "Calibration":
        """The same line, continued downward if an image is plainly darker than those it was measured on."""
        drop = self.floor - darkest_level(image)
        if drop <= self.floor_variance**0.5:
            return self
        variance = max(self.floor_variance - self.gain * drop, 0.1 * self.floor_variance)
        return Calibration(self.floor - drop, variance, self.gain)

    def variance(self, signal: Array) -> Array:
        """The noise's variance where the mean lies `signal` counts above the floor."""
        return self.floor_variance + self.gain * namespace(signal).clip(signal, min=0)

    def sigma(self, signal: Array) -> Array:
        return namespace(signal).sqrt(self.variance(signal))


def calibrate(
    images: np.ndarray, gain: float | None = None, offset: float | None = None, read_noise: float | None = None
) -> Calibration:
    """One calibration for all the planes in (..., Y, X), leaving out squares that hold a NaN.

    What is known of the camera replaces that part of the fit.
    """
    planes = images.reshape(-1, *images.shape[-2:])
    floor = darkest_level(planes)
    if gain is not None and offset is not None and read_noise is not None:
        return Calibration(floor, Camera(gain, offset, read_noise).variance(floor), gain)
    level, variance = _block_statistics(planes)
    return Calibration(floor, *_fit_line(np.maximum(level - floor, 0), variance, gain))


def darkest_level(images: np.ndarray) -> float:
    """The lowest mean of a small square."""
    means = _block_means(images)
    return float(np.nanmin(images if np.isnan(means).all() else means))


def _block_means(images: np.ndarray) -> np.ndarray:
    *leading, height, width = images.shape
    tall, wide = min(BLOCK, height), min(BLOCK, width)
    whole = images[..., : height - height % tall, : width - width % wide]
    rows = whole.reshape(*leading, height // tall, tall, -1).mean(axis=-2, dtype=np.float32)
    return rows.reshape(*leading, height // tall, -1, wide).mean(axis=-1)


def _block_statistics(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the noise variance of squares, from strips spread evenly over the planes."""
    count, height, width = planes.shape
    tall = min(height, 2 * BLOCK + ORDER)
    starts = [(plane, y) for plane in range(count) for y in range(0, height - tall + 1, 2 * BLOCK)]
    wanted = min(len(starts), max(ceil(MAX_PIXELS / (tall * width)), LEVELS))
    chosen = [starts[i] for i in np.linspace(0, len(starts) - 1, wanted, dtype=int)]
    strips = noise = np.stack([planes[plane, y : y + tall] for plane, y in chosen]).astype(np.float32)
    for axis in (1, 2):
        order = min(ORDER, noise.shape[axis] - 1)
        noise = np.diff(noise, order, axis) / float(np.sqrt(comb(2 * order, order)))
        strips = strips[(slice(None),) * axis + (slice(order // 2, order // 2 + noise.shape[axis]),)]
    return _block_means(strips).ravel().astype(float), _block_means(noise**2).ravel().astype(float)


def _fit_line(signal: np.ndarray, variance: np.ndarray, slope: float | None) -> tuple[float, float]:
    """The intercept and slope, neither negative, that fit the squares of each brightness."""
    # Padding and saturation have no noise, and say nothing about the pixels that do.
    noisy = variance > 0
    if not noisy.any():
        return 0.0, slope or 0.0
    signal, variance = signal[noisy], variance[noisy]
    groups = np.array_split(np.argsort(signal), max(1, min(LEVELS, len(signal) // 8)))
    x = np.array([signal[group].mean() for group in groups])
    y = np.array([_mean_without_outliers(variance[group]) for group in groups])
    if slope is not None:
        return float(max(np.average(y - slope * x, weights=y**-2), 0.1 * y.min())), slope
    design = np.stack([np.ones_like(x), x], axis=1)
    weights = 1 / y
    for _ in range(6):
        line = np.linalg.lstsq(design * weights[:, None], y * weights)[0]
        if line[1] <= 0 or len(x) < 3:
            line = np.array([np.average(y, weights=weights**2), 0])
        elif line[0] < 0.1 * y.min():
            line = np.array([0.1 * y.min(), np.sum(weights**2 * x * y) / np.sum((weights * x) ** 2)])
        fitted = design @ line
        # Sharp detail in an undersampled image only ever adds variance, so points above the line count less.
        weights = 1 / (fitted * np.sqrt(1 + (np.maximum(y / fitted - 1, 0) / 0.3) ** 2))
    return float(line[0]), float(line[1])


def _mean_without_outliers(variances: np.ndarray) -> float:
    return float(variances[variances <= 6 * np.median(variances)].mean())
