"""Where an image's signal lies, and how strong it is there. Neither depends on the empty space around it."""

import numpy as np

from piddpm_runtime.arrays import LAST, TINY, Array, counting
from piddpm_runtime.estimation.neighbours import extended
from piddpm_runtime.estimation.noise import block_means
from piddpm_runtime.estimation.spectrum import FREQUENCIES, Spectrum
from piddpm_runtime.physics.base import Signal
from piddpm_runtime.physics.bases import CosineBasis
from piddpm_runtime.physics.noise import PoissonGaussian

CELL = 16  # Pixels.
SPREAD = 4.0  # Cells: the σ over which detail is added up, to find the place that has most.
DETAIL_FREQUENCY = 0.1  # Cycles per pixel. Nearly every microscope passes it, and haze has none.
DETAIL_SIGMA = 6.0  # Pixels over which its power is averaged.
FIELD_SIGMA = 24.0  # Pixels around it that count as the specimen's field.
NOISE_MARGIN = 1.5  # Times the noise's power, which chance seldom adds.
LIGHT_FACTOR = 1.4  # The noise is that of a little more than the field's mean light. Set on validation stacks.


def detail_around(planes: np.ndarray) -> Array:
    """(N, rows, columns): how much fine detail lies around each cell of (N, Y, X). It can be traced.

    Hot pixels, cosmic rays and the edges of NaN do not count.
    """
    # The least of four pixels in each square of 4 x 4.
    rows = extended(planes[:, ::2, ::2], 1)
    rows = np.minimum(rows[:, 1:-1:2], rows[:, 2::2])
    eroded = extended(np.minimum(rows[..., 1:-1:2], rows[..., 2::2]), 1)
    here = eroded[:, 1:-1, 1:-1]
    energy = np.abs(eroded[:, 2:, 1:-1] - here) + np.abs(eroded[:, 1:-1, 2:] - here)
    energy = np.where(energy < LAST**0.45, energy, 0)
    cells = block_means(energy * energy, CELL // 4)
    return _gaussian(cells.shape[1], SPREAD) @ cells @ _gaussian(cells.shape[2], SPREAD)


def side_around(centre: Array, length: Array, side: int) -> slice:
    """At most `side` places on an axis, as near as they can be to lying about `centre`. It can be traced."""
    start = np.maximum(np.minimum(centre - side // 2, length - side), 0)
    return slice(start, start + np.minimum(length, side))


def signal_of(plane: np.ndarray, noise_line: PoissonGaussian) -> tuple[Signal, float]:
    """A plane's spectrum and noise in the places that hold its detail, and the power of that detail."""
    squared = np.add.outer(*((np.arange(n, dtype=np.float32) / (2 * n)) ** 2 for n in plane.shape))
    band = np.minimum(squared / DETAIL_FREQUENCY**2, 8)
    band = (band * np.exp(1 - band)) ** 2
    smooth = np.exp(-np.minimum(2 * (np.pi * DETAIL_SIGMA) ** 2 * squared, 30))
    basis, unit = CosineBasis(plane.shape, plane), float(np.ptp(plane)) + TINY
    scaled = (plane - plane.mean()) / unit  # Whatever the camera's units, the squares stay within float32.
    variance = noise_line.variance(plane - noise_line.floor) / unit / unit
    noise = np.mean(band**2) * np.maximum(basis.filter(variance, smooth), 1e-12)
    power = basis.filter(basis.filter(scaled, band) ** 2, smooth) - noise
    # A faint even weight lets an image of noise alone come out as its plain mean.
    weights = np.maximum(power - NOISE_MARGIN * noise, 0) + 1e-3 * noise + TINY
    # What spreads past the edges is lost, as it would be to empty space there.
    down, across = (_gaussian(length, FIELD_SIGMA) for length in plane.shape)
    weights = down @ (weights / weights.mean()) @ across
    inside = float(weights.mean()) / (2 * np.pi * FIELD_SIGMA**2)
    weights /= weights.mean()
    local = float(np.mean(weights * variance))
    weighted = Spectrum.of((np.sqrt(weights) * (scaled - np.mean(weights * scaled)))[None], tapered=False)
    floor = noise_line.floor_variance
    usual = floor + inside * max(local * unit**2 - floor, 0) * LIGHT_FACTOR
    held = weighted.power > 0  # A small image leaves rings empty.
    rings = np.interp(FREQUENCIES, FREQUENCIES[held], weighted.power[held]) if held.any() else weighted.power
    signal = inside * np.maximum(rings - local, 0) * unit**2
    return Signal(FREQUENCIES, usual + signal, usual), (inside * float(np.mean(weights * power)) * unit**2)


def _gaussian(count: Array, sigma: float) -> Array:
    distance = (counting(count)[:, None] - counting(count)).astype(np.float32) / sigma
    return np.exp(-np.minimum(distance * distance / 2, 30))
