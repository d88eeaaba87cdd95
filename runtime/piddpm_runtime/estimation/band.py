"""Whether an image holds detail a little past its stated cutoff, as when the NA or the wavelength is only nominal.

A PSF that is too wide makes sharpening overshoot, while one that is a little too narrow does no harm. And an object
can lack fine detail, but no object can add any past the cutoff. So the band is only ever widened. All of it can be
traced.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy import fft

from piddpm_runtime.arrays import TINY, Array, Symbolic, choose, constant, counting
from piddpm_runtime.estimation.spectrum import generic_microscope
from piddpm_runtime.optics.kernels import BAND_FACTORS
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.psf import psf
from piddpm_runtime.physics.bases import CosineBasis
from piddpm_runtime.physics.matrix_bases import CosineMatrices

PRIOR_SPREAD = 0.08
LEAST_EVIDENCE = 2.0  # The logarithm of the odds at which the stated optics are overruled.
LEAST_STEP = 3  # A smaller one gains little, and a very bright image can suggest it by mistake.
HIGHEST_CUTOFF = 0.42  # Cycles per pixel. Above it, a wider band would alias.
MOST_CLIPPED = 1e-4  # The share of pixels. Clipping and inpainting make false detail at every frequency.

# Frequencies are in stated cutoffs.
RING, CELL = 0.04, 0.02
RINGS = 0.5 + RING * np.arange(19)  # Their middles. The noise is measured beyond them.
CELLS = 76
ANCHORS = 3  # The first rings, which fix the object's power.
SLOPES, BENDS = np.arange(-26.0, 2), np.array([-8.0, -4, 0, 4])  # Of the logarithm of its power.
RIM_ERROR = 0.15  # In the logarithm, where the transfer function falls so steeply that any blemish shows.
ROUGHNESS = 0.15  # By which that logarithm strays from a parabola.


def can_widen(scope: Microscope) -> bool:
    """Whether the band ends sharply, and inside the image's spectrum."""
    return scope.modality == "widefield" and not scope.aberrations and scope.cutoff <= HIGHEST_CUTOFF


def band_step(planes: Array, unmeasured: Array, cutoff: float) -> Array:
    """The index of the most likely of `BAND_FACTORS`, given planes (N, Y, X). It is 0 unless the evidence is plain."""
    power, counts = _ring_power(planes, cutoff)
    ratio = np.clip(power[:-1] / (power[-1] + TINY), 1e-3, 1e8)
    signal = np.maximum(ratio - 1, 1e-3)
    shapes = constant(_log_shapes(), planes)
    expected = np.log(1 + np.exp(shapes + np.log(signal[:ANCHORS]).mean()))
    variance = 4 / (counts[:-1] + 1e-3) + 4 / (counts[-1] + 1e-3) + 0.04**2 + (ROUGHNESS * signal / (1 + signal)) ** 2
    variance = variance + (RIM_ERROR * np.minimum(np.log(1 + signal), 2) * (RINGS > 0.88)) ** 2
    surprise = ((np.log(ratio) - expected) ** 2 / variance).sum(axis=-1).min(axis=-1) / 2
    surprise = surprise + ((BAND_FACTORS - 1) / PRIOR_SPREAD) ** 2 / 2
    clipped = np.count_nonzero(unmeasured | (planes == planes.max())) - 1
    step, whole = np.argsort(surprise)[0], clipped <= MOST_CLIPPED * planes.size
    return choose(whole & (surprise[0] - surprise.min() > LEAST_EVIDENCE) & (step >= LEAST_STEP), step, 0)


def _ring_power(planes: Array, cutoff: float) -> tuple[Array, Array]:
    """The mean power in each of `RINGS` and then beyond them, and how many coefficients each is the mean of."""
    shape = planes.shape[-2:]
    down, across = (_cells(length, cutoff) for length in shape)
    # The taper keeps the image's edges out of its spectrum.
    taper = [constant(np.sin(np.minimum(_from_edge(n) / (0.15 * n), 1) * (np.pi / 2)) ** 2, planes) for n in shape]
    tapered = (planes - planes.mean(axis=(1, 2), keepdims=True)) * taper[0][:, None] * taper[1]
    spectrum = (CosineMatrices if isinstance(planes, Symbolic) else CosineBasis)(shape, planes).forward(tapered)
    totals = down @ (spectrum * spectrum).mean(axis=0) @ across.T
    counts = (down.sum(axis=1)[:, None] * across.sum(axis=1)).reshape(-1) @ _members()
    return totals.reshape(-1) @ _members() / (counts + 1e-3), counts


def _from_edge(length: int) -> Array:
    return np.minimum(counting(length) + 0.5, length - 0.5 - counting(length))


def _cells(length: int, cutoff: float) -> Array:
    """(cells, length): which cell each frequency along an axis falls in."""
    # In whole numbers, so that every precision puts a frequency in the same cell.
    cell = counting(length) * round(1000 / (2 * CELL * cutoff)) // (1000 * length)
    return (cell == np.arange(CELLS)[:, None]).astype(np.float32)


@cache
def _members() -> np.ndarray:
    """(cells², rings + 1): which ring each cell of the plane falls in."""
    middles = (np.arange(CELLS) + 0.5) * CELL
    radii = np.hypot.outer(middles, middles)
    radii[:2] = radii[:, :2] = 0  # A camera's row and column patterns lie on the axes.
    ring = np.minimum(np.rint((radii.ravel() - RINGS[0]) / RING), len(RINGS))
    return (ring[:, None] == np.arange(len(RINGS) + 1)).astype(np.float32)


@cache
def _log_shapes() -> np.ndarray:
    """(factors, objects, rings): the logarithm of the power that could be seen, over that in the anchor rings."""
    reference, frequencies = 0.2, fft.rfftfreq(1024)
    otf = np.abs(fft.rfft(psf(generic_microscope(reference), size=161).sum(axis=0), 1024)) / np.sinc(frequencies)
    inside = RINGS[:, None] + RING * np.linspace(-0.4, 0.4, 5)
    response = (np.interp(inside * reference / BAND_FACTORS[:, None, None], frequencies, otf) ** 2).mean(axis=-1)
    objects = [slope * (RINGS - 0.75) + bend * (RINGS - 0.75) ** 2 for slope, bend in product(SLOPES, BENDS)]
    shapes = np.log(response + 1e-12)[:, None] + objects
    return shapes - shapes[..., :ANCHORS].mean(axis=-1, keepdims=True)
