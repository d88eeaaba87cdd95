"""What is measured once for an image or a whole series, before any tile is restored."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.blind import Spectrum
from piddpm_runtime.optics.calibration import Calibration, calibrate
from piddpm_runtime.optics.defects import Defects, fill_in, find_defects
from piddpm_runtime.options import Options

PLANES = 9  # The most that are looked at.
PIXELS = 2**26  # And the most pixels among them.


def spread_over(count: int, plane_pixels: int) -> list[int]:
    """Which of `count` planes to survey."""
    wanted = min(count, PLANES, max(PIXELS // plane_pixels, 1))
    return np.linspace(0, count - 1, wanted).round().astype(int).tolist()


def finite(image: np.ndarray) -> np.ndarray:
    """The image as float32. A pixel that is not a number would spread over its whole tile."""
    with np.errstate(over="ignore"):
        single = np.asarray(image, np.float32)
    if image.dtype.kind == "f" and not np.isfinite([single.min(), single.max()]).all():
        raise InputError("The image has pixels that are NaN or infinite. Replace them, or crop them away.")
    return single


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
        if self._clipped.any() and not self._clipped.all():
            counts = np.where(self._clipped, np.float32("nan"), counts)
        self.calibration = calibrate(counts, self.options.gain, self.options.offset, self.options.read_noise)

    @property
    def offset(self) -> float:
        """The camera's if known. The noise line cannot fix it, so otherwise a level below nearly every pixel."""
        if self.options.offset is not None:
            return self.options.offset
        return self.calibration.floor - 3 * self.calibration.floor_variance**0.5

    @cached_property
    def saturated_share(self) -> float:
        return float(np.mean(self.planes >= self.defects.saturation)) if self.defects.saturation is not None else 0.0

    @cached_property
    def mended(self) -> np.ndarray:
        """The middle of the planes with the most contrast, with clipped pixels filled in."""
        middle = [slice(max(n - 512, 0) // 2, max(n - 512, 0) // 2 + 512) for n in self.planes.shape[1:]]
        crops = fill_in(finite(self.planes[:, *middle]), self._clipped[:, *middle])
        return crops[np.argsort(-crops.std(axis=(1, 2)))[:3]]

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.mended)
