"""Where an image's signal lies, and how strong it is there. Neither depends on the empty space around it."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from piddpm_runtime.arrays import LAST, TINY, Array, counting
from piddpm_runtime.optics.blind import Spectrum
from piddpm_runtime.optics.calibration import Calibration, block_means
from piddpm_runtime.optics.neighbours import extended, over_squares

CELL = 16  # Pixels.
SPREAD = 4.0  # Cells: the σ over which detail is added up, to find the place that has most.
DETAIL_FREQUENCY = 0.1  # Cycles per pixel. Nearly every microscope passes it, and haze has none.
DETAIL_SIGMA = 1.5  # In squares of 4 pixels.
# The stack models learned from the means over whole fields, which are this much lower. Set on validation stacks.
POWER_CONCENTRATION, LIGHT_CONCENTRATION = 4.0, 3.0


def detail_around(planes: np.ndarray) -> Array:
    """(N, rows, columns): how much fine detail lies around each cell of (N, Y, X). It can be traced.

    Hot pixels, cosmic rays and the edges of NaN do not count.
    """
    eroded = over_squares(np.minimum, extended(planes[:, ::2, ::2], 2), 2)
    down, across = eroded[:, 3:, 1:-2] - eroded[:, 1:-2, 1:-2], eroded[:, 1:-2, 3:] - eroded[:, 1:-2, 1:-2]
    energy = np.abs(down) + np.abs(across)
    energy = np.where(energy < LAST**0.25, energy, 0)
    cells = block_means(energy * energy, CELL // 2)
    return _gaussian(cells.shape[1]) @ cells @ _gaussian(cells.shape[2])


def side_around(centre: Array, length: Array, side: int) -> slice:
    """At most `side` places on an axis, as near as they can be to lying about `centre`. It can be traced."""
    start = np.maximum(np.minimum(centre - side // 2, length - side), 0)
    return slice(start, start + np.minimum(length, side))


class Signal(NamedTuple):
    """The spectrum and the noise variance of a plane, in the places that hold its detail."""

    spectrum: Spectrum
    noise_variance: float
    strength: float  # The detail's power, for comparing planes.

    @classmethod
    def of(cls, plane: np.ndarray, calibration: Calibration) -> "Signal":
        squared = np.add.outer(*((np.arange(n, dtype=np.float32) / (2 * n)) ** 2 for n in plane.shape))
        band = np.minimum(squared / DETAIL_FREQUENCY**2, 8)
        band = (band * np.exp(1 - band)) ** 2
        detail = fft.idctn(fft.dctn(plane - plane.mean()) * band).astype(float)
        variances = calibration.variance(block_means(plane, 4).astype(float) - calibration.floor)
        unit = float(np.mean(band**2)) * max(float(variances.mean()), 1e-12 * float(detail.var())) + TINY
        power, noise = block_means(detail**2 / unit, 4).astype(float), variances * np.mean(band**2) / unit
        power, noise = (ndimage.gaussian_filter(each, DETAIL_SIGMA) for each in (power - noise, noise))
        # A faint even weight lets an image of noise alone come out as its plain mean.
        weights = np.maximum(power - 2 * noise, 0) + 1e-3 * noise + TINY
        strength, local = (np.average(each, weights=weights) for each in (power, variances))
        concentration = max(strength, 0) / max(power.mean(), 0.05 * noise.mean(), TINY) / POWER_CONCENTRATION
        variance = calibration.floor_variance + (local - calibration.floor_variance) / LIGHT_CONCENTRATION
        whole = Spectrum.of(plane[None], tapered=False)
        spectrum = Spectrum(variance + np.maximum(whole.power - variances.mean(), 0) * concentration, whole.counts)
        return cls(spectrum, float(variance), float(strength * unit))


def _gaussian(count: Array) -> Array:
    distance = (counting(count)[:, None] - counting(count)).astype(np.float32) / SPREAD
    return np.exp(-np.minimum(distance * distance / 2, 30))
