"""What is measured once for an image or a whole series, before any tile is restored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isqrt, prod
from typing import Any

import numpy as np

from piddpm_runtime.arrays import finite, surely
from piddpm_runtime.optics.band import band_step
from piddpm_runtime.optics.blind import Spectrum
from piddpm_runtime.optics.calibration import Calibration, calibrate
from piddpm_runtime.optics.defects import Defects, fill_in, find_defects
from piddpm_runtime.options import Options

PLANES = 9  # The most that are looked at.
PIXELS = 2**26  # And the most pixels among them.


def spread_over(count: int, plane_pixels: int) -> list[int]:
    """Which of `count` planes to survey."""
    wanted = min(count, PLANES, max(PIXELS // plane_pixels, 1))
    return [round(place * (count - 1) / max(wanted - 1, 1)) for place in range(wanted)]


def middle(shape: Sequence[int], side: int) -> tuple[slice, ...]:
    """The central part, at most `side` long on each axis."""
    return tuple(slice(start := max(n - side, 0) // 2, min(start + side, n)) for n in shape)


def surveyed_planes(image: Any) -> list[Any]:
    """The planes of an array (..., Y, X) that stand for all of it."""
    leading, region = image.shape[:-2], middle(image.shape[-2:], isqrt(PIXELS))
    places = spread_over(prod(leading), prod(image.shape[-2:]))
    return [image[*map(int, np.unravel_index(place, leading)), *region] for place in places]


def stacked(planes: list[np.ndarray]) -> np.ndarray:
    """A single plane, which may be very large, is not copied."""
    return np.stack(planes) if len(planes) > 1 else planes[0][None]


@dataclass
class Survey:
    """Measurements on some planes, (N, Y, X) in their own type, that stand for all."""

    planes: np.ndarray
    options: Options
    defects: Defects = field(init=False)
    calibration: Calibration = field(init=False)

    def __post_init__(self) -> None:
        counts = finite(self.planes)
        self.defects = find_defects(self.planes)
        self._clipped = self.defects.clipped(self.planes)
        if not surely(~self._clipped.any()):
            counts = np.where(self._clipped & ~self._clipped.all(), np.float32("nan"), counts)
        self.calibration = calibrate(counts, **self.options.camera())

    def band_step(self, cutoff: float) -> int:
        """By how many steps the image's band is wider than stated."""
        return band_step(self.planes, self._clipped, cutoff)

    @property
    def offset(self) -> float:
        """The camera's if known. The noise line cannot fix it, so otherwise a level below nearly every pixel."""
        if self.options.offset is not None:
            return self.options.offset
        return self.calibration.floor - 3 * self.calibration.floor_variance**0.5

    @cached_property
    def no_light(self) -> float:
        """The camera's offset if known, or else where the noise line reaches zero, which lies a little below it."""
        if self.options.offset is not None:
            return self.options.offset
        floor, variance, gain = self.calibration.floor, self.calibration.floor_variance, self.calibration.gain
        lowest = self.offset - 3 * (float(self.planes[:, ::4, ::4].mean()) - floor)  # Where the line is nearly flat.
        return min(self.offset, max(floor - variance / gain, lowest)) if gain else min(self.offset, lowest)

    @cached_property
    def saturated_pixels(self) -> int:
        return 0 if self.defects.saturation is None else int(np.count_nonzero(self.planes >= self.defects.saturation))

    @cached_property
    def mended(self) -> np.ndarray:
        """The middle of the planes with the most contrast, with clipped pixels filled in."""
        region = middle(self.planes.shape[1:], 512)
        crops = fill_in(finite(self.planes[:, *region]), self._clipped[:, *region])
        return crops[np.argsort(-crops.std(axis=(1, 2)))[:3]]

    @cached_property
    def noise_variance(self) -> float:
        """The mean over the planes that the spectrum comes from."""
        return float(np.mean(self.calibration.sigma(self.mended - self.calibration.floor) ** 2))

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.mended)
