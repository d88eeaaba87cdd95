"""Light that did not come through the optics: hot, warm and dead pixels, small clusters of them, and cosmic rays.

They are told from real spots by being sharper than the image of a point can be. All of it can be traced.
"""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np

from piddpm_runtime.arrays import Array, surely
from piddpm_runtime.estimation.neighbours import Places, around, cross, extended, grown, mean_of, places_of
from piddpm_runtime.physics.noise import PoissonGaussian

HOT_SIGMAS = 6.5  # Noise passes for a defect in about one pixel of 10⁸.
MOST_DEFECTS = 0.01  # Of the pixels. More are the image's own grain.
BEND_SIGMAS = 5
UNDERSAMPLED = 0.3  # A spill below which a real spot is little more than one pixel.
CLUSTER_REACH = 3  # Pixels from one that is surely a defect.


@dataclass(frozen=True)
class Defects:
    """What is known of a channel's defects before its tiles are read.

    Attributes:
        spill: The least height, over a real spot's own, of the pixels beside it. At 0, no pixel is a defect.
        fixed: (2, N): the y and x of the pixels that read high in every plane.
        scanned: Whether the detector may be a scanner's, on which one photon is a spike on a black ground.
    """

    spill: float = 0.0
    fixed: np.ndarray = field(default_factory=lambda: np.empty((2, 0), int))
    scanned: bool = False

    def within(self, window: tuple[slice, ...]) -> Self:
        """The same for a part of the plane."""
        if not self.fixed.size:
            return self
        start, stop = np.array([(side.start, side.stop) for side in window[-2:]]).T[..., None]
        return replace(self, fixed=self.fixed[:, ((start <= self.fixed) & (self.fixed < stop)).all(axis=0)] - start)

    def find(self, image: np.ndarray, noise: PoissonGaussian, gaps: np.ndarray | None = None) -> np.ndarray:
        """A mask of all defects in (..., Y, X). Beside `gaps`, a pixel cannot be held against its neighbours."""
        if gaps is None:
            mask = hot_pixels(image, self.spill, noise, None, self.scanned)
        else:
            mask = hot_pixels(np.where(gaps, np.float32(0), image), self.spill, noise, grown(gaps, 2), self.scanned)
        if self.fixed.size:
            mask[..., *self.fixed] = True
        return mask if gaps is None else mask & ~gaps


def spill_of(psf: np.ndarray) -> float:
    """How far the pixels beside a point stand above those two pixels away, over how far the point does."""
    focus = psf[len(psf) // 2] if psf.ndim == 3 else psf
    y, x = np.unravel_index(focus.argmax(), focus.shape)
    near, far = (mean_of(cross(focus, (y, x), distance)) for distance in (1, 2))
    return float(np.clip((near - far) / max(focus[y, x] - far, 1e-20), 0, 1))


def hot_pixels(
    image: np.ndarray, spill: float, noise: PoissonGaussian, ignored: np.ndarray | None = None, scanned: bool = False
) -> np.ndarray:
    """A mask of the pixels in (..., Y, X) whose light ends more abruptly than a real spot's could."""
    if image.ndim > 2:
        planes = zip(image, [None] * len(image) if ignored is None else ignored, strict=True)
        return np.stack([hot_pixels(plane, spill, noise, skipped, scanned) for plane, skipped in planes])
    if not spill:
        return np.zeros_like(image, bool)
    mask = _steep(image, noise) if ignored is None else _steep(image, noise) & ~ignored
    if surely(~mask.any()):
        return mask
    places = places_of(mask)
    value, near, far = _surroundings(image, places)
    mask[places] = mask[places] & _is_abrupt(value, near, far)
    if scanned:
        mask[places] = mask[places] & ~_is_on_black(near + far)
    if surely(~mask.any()):
        return mask
    places = places_of(mask)
    value, near, far = _surroundings(image, places)
    base, lone = reduce(np.minimum, near + far), mask[places] & _is_lone(value, near, far, spill, noise)
    clustered = _is_paired(value, near, far, spill, noise) | _is_cliff(value, near, far, base, spill, noise)
    hot = (lone & (value > near[0])) | (mask[places] & clustered)
    cold = np.zeros_like(mask)
    mask[places], cold[places] = hot, lone & ~hot & (spill > UNDERSAMPLED)
    rare = np.count_nonzero(hot | lone) < MOST_DEFECTS * image.size + 100
    mask = (cold if surely(~hot.any()) else cold | _with_clusters(image, mask, noise)) & rare
    return mask if ignored is None else mask & ~ignored


def _steep(image: np.ndarray, noise: PoissonGaussian) -> np.ndarray:
    """A cheap first pass: a defect differs from the mean of the four pixels beside it."""
    # Its arrays are reused, because making one costs as much as filling it.
    wide = extended(image, 1)
    beside = wide[:-2, 1:-1] + wide[2:, 1:-1]
    beside += wide[1:-1, :-2]
    beside += wide[1:-1, 2:]
    bend = 4 * image
    bend -= beside
    bend *= bend
    beside *= 4 * BEND_SIGMAS**2 * noise.gain
    beside += 16 * BEND_SIGMAS**2 * (noise.floor_variance - noise.gain * noise.floor)
    return bend > beside


def _surroundings(image: np.ndarray, places: Places) -> tuple[Array, list[Array], list[Array]]:
    return image[places], cross(image, places, 1), cross(image, places, 2)


def _is_abrupt(value: Array, near: list[Array], far: list[Array]) -> Array:
    """A second pass, which leaves out round peaks."""
    return 2 * np.abs(value - mean_of(near)) > np.abs(value - mean_of(far))


def _is_on_black(nearby: list[Array]) -> Array:
    """Half of the pixels around are at exactly their lowest value, which a camera's read noise would not allow."""
    lowest = reduce(np.minimum, nearby)
    return reduce(np.add, [(each == lowest).astype(np.float32) for each in nearby]) >= len(nearby) / 2


def _is_lone(value: Array, near: list[Array], far: list[Array], spill: float, noise: PoissonGaussian) -> Array:
    """One pixel stands above or below all four beside it, and by far more than they differ among themselves."""
    beside, sums = mean_of(near), [near[0] + near[1], near[2] + near[3], far[0] + far[1], far[2] + far[3]]
    extreme = (value > reduce(np.maximum, near)) | (value < reduce(np.minimum, near))
    # In a processed image that grain is far more than the noise. Around a photon on a black ground there is none.
    grain = reduce(np.maximum, sums) - reduce(np.minimum, sums)
    base = reduce(np.minimum, sums) / 2 if spill < UNDERSAMPLED else mean_of(far)
    stands_out = extreme & (np.abs(value - beside) > grain) & (grain > 0)
    return stands_out & _lacks_spill(value, beside, base, spill, noise, HOT_SIGMAS)


def _is_paired(value: Array, near: list[Array], far: list[Array], spill: float, noise: PoissonGaussian) -> Array:
    """The same along one axis, as for either of two hot pixels that touch."""
    lowest = reduce(np.minimum, far)
    base = np.minimum(far[0] + far[1], far[2] + far[3]) / 2 if spill < UNDERSAMPLED else mean_of(far)
    beside = np.minimum(near[0] + near[1], near[2] + near[3]) / 2
    grain = np.maximum(reduce(np.maximum, far), beside) - np.minimum(lowest, beside)
    stands_out = (value - beside > 3 * grain) & (grain > 0)
    return stands_out & _lacks_spill(value, beside, base, spill, noise, HOT_SIGMAS + 2)


def _lacks_spill(
    value: Array, beside: Array, base: Array, spill: float, noise: PoissonGaussian, sigmas: float
) -> Array:
    """Whether a pixel differs from those beside it, and they plainly lack the light that a spot would spill."""
    sign = np.sign(value - beside)  # The optics blur a dark spot as they do a bright one.
    spilt, due = sign * (beside - base), sign * spill * (value - base)
    level = np.maximum((value + beside) / 2, beside)  # Photon noise has its long tail upward.
    differs = np.abs(value - beside) > sigmas * noise.sigma(level - noise.floor)
    return differs & (spilt < due / 4) & (due - spilt > 3 * noise.sigma(beside - noise.floor))


def _is_cliff(
    value: Array, near: list[Array], far: list[Array], base: Array, spill: float, noise: PoissonGaussian
) -> Array:
    """A pixel is about the highest around, yet falls to the background in one step, as at a cluster's edge."""
    lowest, highest = reduce(np.minimum, near), reduce(np.maximum, near)
    narrow = value - mean_of(far) > 0.35 * (value - base)
    plain = value - lowest > (HOT_SIGMAS + 1) * noise.sigma(value - noise.floor)
    # Fine texture on a bright ground falls as steeply, so a part of the ground counts as light that may be spilt.
    base = base - 0.2 * np.maximum(base - noise.floor, 0)
    spilt = lowest - base + 3 * noise.sigma(lowest - noise.floor)
    return narrow & plain & (value - base > 0.8 * (highest - base)) & (spilt < 0.4 * spill**2 * (value - base))


def _with_clusters(image: np.ndarray, sure: np.ndarray, noise: PoissonGaussian) -> np.ndarray:
    """Adds the fainter pixels that touch a defect, and the bright ones that defects enclose."""
    lowest = around(np.minimum, image, 1)
    raised = image - lowest > HOT_SIGMAS * noise.sigma(image - noise.floor)
    raised &= lowest - around(np.minimum, lowest, 1) < 0.25 * (image - lowest)
    level = 2 * (image - noise.floor) > around(np.maximum, image, 1) - noise.floor
    for _ in range(CLUSTER_REACH):
        sure = sure | (grown(sure) & raised)
        wide = extended(sure, 1)
        above, below, left, right = wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]
        sure = sure | ((above | below) & (left | right) & level)
    return sure
