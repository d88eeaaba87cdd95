"""The darkest level and the noise of an image, measured from the image itself. All of it can be traced."""

from math import comb
from typing import NamedTuple

import numpy as np

from piddpm_runtime.arrays import LAST, TINY, Array, Symbolic, choose, counting, number, surely
from piddpm_runtime.optics.camera import Camera
from piddpm_runtime.physics.noise import PoissonGaussian

BLOCK = 8  # The side of the squares whose mean and variance are compared.
ORDER = 4  # Of the differences. They pass the spectrum's corner, where a microscope leaves only noise.
LEVELS, GROUP = 16, 64  # Groups of squares, and the most in one. More do not improve the fit.
BRIGHTEST = 12  # Squares that are left out of the range of brightness.
SPIKE_SIGMAS = 15
GOLDEN = 40503  # 2¹⁶ over the golden ratio. Its multiples are spread evenly.
MOST_POINTS = 2048


class NoiseLevels(NamedTuple):
    """Points on the noise line: the mean and the noise variance in groups of squares of like brightness."""

    mean: Array
    variance: Array
    squares: Array  # How many each group holds. A group with none is ignored.

    def joined(self, other: "NoiseLevels") -> "NoiseLevels":
        """The points of both, binned if they are too many."""
        both = NoiseLevels(*(np.concat(pair) for pair in zip(self, other, strict=True)))
        return both if len(both.mean) <= MOST_POINTS else both.binned(MOST_POINTS // 4)

    def binned(self, count: int) -> "NoiseLevels":
        """At most about `count` points, in which those of nearly one brightness have become one."""
        heights = np.sqrt(np.maximum(self.mean - self.mean.min(where=self.squares > 0, initial=LAST), 0))
        bins = (heights / (heights.max() + TINY) * count).astype(int)
        sizes = np.bincount(bins, self.squares)
        mean, variance = (np.bincount(bins, self.squares * each) / np.maximum(sizes, 1) for each in self[:2])
        return NoiseLevels(mean, variance, sizes)


def measure_noise(images: np.ndarray, **camera: float) -> PoissonGaussian:
    """One noise line for all the planes in (..., Y, X), leaving out squares that hold a NaN."""
    planes = images.reshape(-1, *images.shape[-2:]).astype(np.float32, copy=False)
    return fit_noise_line(darkest_level(planes), noise_levels(planes, block_means(planes)), **camera)


def fit_noise_line(
    floor: float,
    levels: NoiseLevels,
    gain: float | None = None,
    offset: float | None = None,
    read_noise: float | None = None,
) -> PoissonGaussian:
    """The line through the levels. What is known of the camera replaces that part of the fit."""
    if gain is not None and offset is not None and read_noise is not None:
        return PoissonGaussian(floor, Camera(gain, offset, read_noise).variance(floor), gain)
    if not isinstance(levels.mean, Symbolic) and len(levels.mean) > LEVELS:
        levels = levels.binned(2 * LEVELS)  # Or the many points of an empty background would set the slope.
    return PoissonGaussian(floor, *_fit_line(np.maximum(levels.mean - floor, 0), levels.variance, levels.squares, gain))


def darkest_level(images: np.ndarray, means: np.ndarray | None = None) -> float:
    """The lowest of the squares' `means`, or the lowest pixel if every square holds a NaN."""
    least = lowest(block_means(images) if means is None else means)
    return number(least if surely(least < LAST) else choose(least < LAST, least, lowest(images)))


def lowest(values: np.ndarray) -> np.float32:
    """Of those that are numbers, and otherwise `LAST`."""
    return np.where(np.isnan(values), LAST, values).min()


def block_means(images: np.ndarray, side: int = BLOCK) -> np.ndarray:
    """(..., rows, columns): the mean of each whole square, or of what there is of one in a very small image."""
    *leading, height, width = images.shape
    # A graph that is given too small a frame must fail cleanly, and not divide an integer by zero.
    tall, wide = (np.maximum(np.minimum(side, length), 1) for length in (height, width))
    rows, columns = height // tall, width // wide
    whole = images[..., : rows * tall, : columns * wide]
    sums = whole.reshape(*leading, rows, tall, columns * wide).sum(axis=-2, dtype=np.float32)
    # numpy adds whole rows many times faster than it sums along a short last axis.
    return (sums.reshape(-1, wide).T.copy().sum(axis=0) / number(tall * wide)).reshape(*leading, rows, columns)


def noise_levels(planes: np.ndarray, means: np.ndarray) -> NoiseLevels:
    """From float32 planes, (N, Y, X), and their `block_means`."""
    squares, member, common = _by_brightness(means.reshape(-1))
    patches = _patches(planes, squares.reshape(-1), means.shape)
    down, across = (length - 1 if surely(length <= ORDER) else ORDER for length in patches.shape[:2])
    noise = np.diff(np.diff(patches, down, 0), across, 1)
    inner = patches[down // 2 : down // 2 + noise.shape[0], across // 2 : across // 2 + noise.shape[1]]
    variance = (noise * noise).mean(axis=(0, 1)) / (comb(2 * down, down) * comb(2 * across, across))
    variance, mean, peak = (
        each.reshape(LEVELS, -1) for each in (variance, inner.mean(axis=(0, 1)), patches.max(axis=(0, 1)))
    )
    # Squares without noise say nothing about the pixels that have it. A NaN fails this test too.
    member = member & (variance > 0)
    floor, top = np.where(member, mean, LAST).min(), np.where(member, peak, -LAST).max()
    clipped = (peak == top) & (mean - floor > (top - floor) / 4)
    # Hot pixels on a dark field would fill the brighter groups, and pass for its noise.
    typical = (_medians(variance, member) * common).sum()
    spiky = (peak - floor > 7 * (mean - floor)) & ((peak - mean) ** 2 > SPIKE_SIGMAS**2 * typical) & (typical > 0)
    spiky &= variance * BLOCK**2 > 0.08 * (peak - mean) ** 2  # Unlike a bright spot's, a spike's light is all "noise".
    kept = member & ~clipped & ~spiky
    member = np.where(kept.any(), kept.astype(np.float32), member.astype(np.float32)) > 0
    member = member & (variance <= 6 * _medians(variance, member)[:, None])
    sizes = member.sum(axis=1)
    mean, variance = (np.where(member, each, 0).sum(axis=1) / np.maximum(sizes, 1) for each in (mean, variance))
    return NoiseLevels(mean, variance, sizes)


def _by_brightness(means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Squares for each of `LEVELS` groups, which of them are members, and which group is the common bright one.

    Half of the groups' edges share out the squares, and half the range of brightness. So a small specimen in an
    empty field has groups of its own.
    """
    keys, total, half = np.where(np.isnan(means), LAST, means), means.shape[0], LEVELS // 2
    ranked, count = np.sort(keys), np.count_nonzero(keys < LAST)
    span = ranked[np.maximum(count - np.minimum(count // 8 + 1, BRIGHTEST), 0)] - ranked[0]
    steps = ranked[0] + span * (np.arange(1, half + 1, dtype=np.float32) / (half + 1)) ** 2
    edges = np.sort(np.concat([ranked[np.arange(1, half) * count // half], steps, np.array([LAST])]))
    passed = keys >= edges[:, None]
    ends = total - passed.sum(axis=1)
    starts = np.concat([np.zeros(1, int), ends[:-1]])
    # A group takes its squares in a fixed, scattered order, so that one more member changes only one of them.
    places = counting(total)
    order = np.sort((passed.sum(axis=0) * 2**16 + places * GOLDEN % 2**16) * total + places)
    ranks = starts[:, None] + counting(np.minimum(total // half + 1, GROUP))
    common = (starts <= count * 9 // 10) & (count * 9 // 10 < ends)
    return order[np.minimum(ranks, total - 1)] % total, ranks < ends[:, None], common


def _patches(planes: np.ndarray, squares: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """(Y, X, squares): the pixels of each square, with the margin that its differences need."""
    (height, width), (rows, columns) = planes.shape[1:], grid[1:]
    tall, wide = (np.minimum(BLOCK + ORDER, length) for length in (height, width))
    y = np.minimum(np.maximum(squares // columns % rows * BLOCK - ORDER // 2, 0), height - tall)
    x = np.minimum(np.maximum(squares % columns * BLOCK - ORDER // 2, 0), width - wide)
    corners = (squares // (rows * columns) * height + y) * width + x
    return np.take(planes.reshape(-1), (counting(tall)[:, None] * width + counting(wide))[:, :, None] + corners, 0)


def _medians(values: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Of each row's members, or 0 if it has none."""
    ranked, sizes = np.sort(np.where(member, values, LAST), axis=1), member.sum(axis=1)
    return np.where(sizes > 0, ranked.reshape(-1)[np.arange(LEVELS) * ranked.shape[1] + sizes // 2], 0)


def _fit_line(x: np.ndarray, y: np.ndarray, squares: np.ndarray, gain: float | None) -> tuple[float, float]:
    """The intercept and slope, neither negative, that fit the variances `y` of groups at the signals `x`."""
    used, trust = squares > 0, (squares / (squares + 16)).astype(np.float32)
    x, y = np.where(used, x, 0).astype(np.float32), y.astype(np.float32)
    # These units keep the sums within single precision, whatever the camera's are.
    groups, brightest, quietest = np.count_nonzero(used), x.max() + TINY, np.where(used, y, LAST).min()
    x, y, unit = x / brightest, np.where(used, y / quietest, 1), choose(groups > 0, quietest, 0.0)
    weights = trust / (y * y) + TINY
    if gain is not None:
        intercept = weights @ (y - gain * brightest / quietest * x) / weights.sum()
        return number(np.maximum(intercept, 0.1) * unit), gain
    for _ in range(6):
        total, moments = weights.sum(), weights * x
        mean_x, mean_y = weights @ x / total, weights @ y / total
        about = x - mean_x
        slope = (weights * about) @ (y - mean_y) / ((weights * about) @ about + TINY)
        slope = choose((slope > 0) & (squares.sum() >= 24), slope, 0.0)
        intercept = mean_y - slope * mean_x
        slope = choose(intercept < 0.1, moments @ y / (moments @ x + TINY), slope)
        intercept = choose(intercept < 0.1, 0.1, intercept)
        fitted = intercept + slope * x
        # Sharp detail in an undersampled image only ever adds variance, so points above the line count less.
        weights = trust / (fitted**2 + (np.maximum(y - fitted, 0) / 0.3) ** 2) + TINY
    return number(intercept * unit), number(slope * unit / brightest)
