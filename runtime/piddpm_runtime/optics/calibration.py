"""The darkest level and the noise of an image, measured from the image itself. All of it can be traced."""

from dataclasses import dataclass
from math import comb

import numpy as np

from piddpm_runtime.arrays import TINY, Array, choose, counting, namespace, number, surely
from piddpm_runtime.optics.camera import Camera

BLOCK = 8  # The side of the squares whose mean and variance are compared.
ORDER = 4  # Of the differences. They pass the spectrum's corner, where a microscope leaves only noise.
MAX_PIXELS = 2**18  # More do not improve the fit.
LEVELS = 16
LAST = np.float32(1e37)  # Sorts after every measured value.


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
        drop = choose(drop > self.floor_variance**0.5, drop, 0.0)
        variance = np.maximum(self.floor_variance - self.gain * drop, 0.1 * self.floor_variance)
        return Calibration(self.floor - drop, number(variance), self.gain)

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
    floor = darkest_level(images)
    if gain is not None and offset is not None and read_noise is not None:
        return Calibration(floor, Camera(gain, offset, read_noise).variance(floor), gain)
    level, variance = _block_statistics(images)
    return Calibration(floor, *_fit_line(np.maximum(level - floor, 0), variance, gain))


def darkest_level(images: np.ndarray) -> float:
    """The lowest mean of a small square, or the lowest pixel if every square holds a NaN."""
    lowest = _lowest(_block_means(images))
    return number(lowest if surely(lowest < LAST) else choose(lowest < LAST, lowest, _lowest(images)))


def _lowest(values: np.ndarray) -> np.float32:
    return np.where(np.isnan(values), LAST, values).min()


def _block_means(images: np.ndarray) -> np.ndarray:
    *leading, height, width = images.shape
    # A graph that is given too small a frame must fail cleanly, and not divide an integer by zero.
    tall, wide = (np.maximum(np.minimum(BLOCK, length), 1) for length in (height, width))
    rows, columns = height // tall, width // wide
    whole = images[..., : rows * tall, : columns * wide]
    sums = whole.reshape(*leading, rows, tall, columns * wide).sum(axis=-2, dtype=np.float32)
    # numpy adds whole rows many times faster than it sums along a short last axis.
    return sums.reshape(-1, wide).T.copy().sum(axis=0) / number(tall * wide)


def _block_statistics(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the noise variance of squares, from strips spread evenly over the planes."""
    height, width = images.shape[-2:]
    rows, tall = images.reshape(-1, width), np.minimum(height, 2 * BLOCK + ORDER)
    per_plane = (height - tall) // (2 * BLOCK) + 1
    count = rows.shape[0] // height * per_plane
    wanted = np.minimum(count, np.maximum(MAX_PIXELS // (tall * width), LEVELS))
    chosen = counting(wanted) * (count - 1) // np.maximum(wanted - 1, 1)
    starts = chosen // per_plane * height + chosen % per_plane * 2 * BLOCK
    strips = rows[starts[:, None] + counting(tall)].astype(np.float32, copy=False)
    down, across = (length - 1 if surely(length <= ORDER) else ORDER for length in (tall, width))
    noise = np.diff(np.diff(strips, down, 1), across, 2)
    strips = strips[:, down // 2 : down // 2 + noise.shape[1], across // 2 : across // 2 + noise.shape[2]]
    return _block_means(strips), _block_means(noise * noise) / (comb(2 * down, down) * comb(2 * across, across))


def _by_brightness(signal: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean signal and variance in each of `LEVELS` equal groups of squares, and which groups have members."""
    # Padding and saturation have no noise, and say nothing about the pixels that do.
    noisy, total = variance > 0, signal.shape[0]
    order, count = np.argsort(np.where(noisy, signal, LAST), kind="stable"), np.count_nonzero(noisy)
    groups = np.maximum(np.minimum(count // 8, LEVELS), 1)
    edges = np.minimum(np.arange(LEVELS + 1) * count // groups, count)
    # Each group is a row, padded to a length that depends on the image's shape alone.
    sizes, longest = edges[1:] - edges[:-1], total // LEVELS + 16
    places = edges[:-1, None] + counting(longest)
    member, chosen = places < edges[1:, None], order[np.minimum(places, total - 1)]
    variances = np.where(member, variance[chosen], LAST)
    median = np.sort(variances, axis=1).reshape(-1)[np.arange(LEVELS) * longest + sizes // 2]
    usual = member & (variances <= 6 * median[:, None])
    x = np.where(member, signal[chosen], 0).sum(axis=1) / np.maximum(sizes, 1)
    y = np.where(usual, variances, 0).sum(axis=1) / np.maximum(usual.sum(axis=1), 1)
    return x, y, sizes > 0


def _fit_line(signal: np.ndarray, variance: np.ndarray, gain: float | None) -> tuple[float, float]:
    """The intercept and slope, neither negative, that fit the squares of each brightness."""
    x, y, used = _by_brightness(signal, variance)
    # These units keep the sums within single precision, whatever the camera's are.
    groups, brightest, quietest = np.count_nonzero(used), x.max() + TINY, np.where(used, y, LAST).min()
    x, y, unit = x / brightest, np.where(used, y / quietest, 1), choose(groups > 0, quietest, 0.0)
    weights = used / (y * y) + TINY
    if gain is not None:
        intercept = weights @ (y - gain * brightest / quietest * x) / weights.sum()
        return number(np.maximum(intercept, 0.1) * unit), gain
    for _ in range(6):
        total, moments = weights.sum(), weights * x
        mean_x, mean_y = weights @ x / total, weights @ y / total
        about = x - mean_x
        slope = (weights * about) @ (y - mean_y) / ((weights * about) @ about + TINY)
        slope = choose((slope > 0) & (groups >= 3), slope, 0.0)
        intercept = mean_y - slope * mean_x
        slope = choose(intercept < 0.1, moments @ y / (moments @ x + TINY), slope)
        intercept = choose(intercept < 0.1, 0.1, intercept)
        fitted = intercept + slope * x
        # Sharp detail in an undersampled image only ever adds variance, so points above the line count less.
        weights = used / (fitted**2 + (np.maximum(y - fitted, 0) / 0.3) ** 2) + TINY
    return number(intercept * unit), number(slope * unit / brightest)
