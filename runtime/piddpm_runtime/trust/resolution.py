"""Resolution by Fourier ring correlation."""

from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from piddpm_runtime.estimation.spectrum import taper

RINGS = 40
FREQUENCIES = (np.arange(RINGS) + 0.5) / (2 * RINGS)  # Cycles per pixel.
THRESHOLD = 1 / 7  # Nieuwenhuizen et al. (2013).


def ring_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean of Re(F · S*) in each ring, over all planes of (..., Y, X). White noise gives its variance."""
    rings, counts = _rings(first.shape[-2:])
    a = _transformed(first)
    b = a if second is first else _transformed(second)
    products = (a.real * b.real + a.imag * b.imag).reshape(-1, rings.size).mean(axis=0, dtype=float)
    means = np.bincount(rings, products, RINGS)[:RINGS] / np.maximum(counts, 1)
    return np.interp(FREQUENCIES, FREQUENCIES[counts > 0], means[counts > 0])  # A small image leaves rings empty.


def _transformed(planes: np.ndarray) -> np.ndarray:
    return fft.rfft2((planes - planes.mean(axis=(-2, -1), keepdims=True)) * taper(planes.shape[-2:]), norm="ortho")


@lru_cache(maxsize=8)
def _rings(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's ring, and each ring's size."""
    rings = (np.hypot.outer(fft.fftfreq(shape[0]), fft.rfftfreq(shape[1])) * 2 * RINGS).astype(int).ravel()
    return rings, np.bincount(rings, minlength=RINGS)[:RINGS]


def ring_correlation(first: np.ndarray, second: np.ndarray, faintest: float = 0) -> np.ndarray:
    """For two images of one object with independent noise. Detail of a power far under `faintest` does not count."""
    powers = (ring_products(first, first) + faintest) * (ring_products(second, second) + faintest)
    return ring_products(first, second) / np.sqrt(np.maximum(powers, 1e-300))


def limiting_frequency(correlation: np.ndarray) -> float:
    """Where the curve first falls below the threshold, in cycles per pixel: 0 if at once, and 0.5 if never."""
    curve = ndimage.gaussian_filter1d(correlation, 0.7)
    below = np.flatnonzero(curve < THRESHOLD)
    if not below.size or not below[0]:
        return 0.0 if below.size else 0.5
    return float(np.interp(THRESHOLD, curve[[below[0], below[0] - 1]], FREQUENCIES[[below[0], below[0] - 1]]))
