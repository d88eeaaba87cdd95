"""Whether a result, blurred again, matches its image."""

import numpy as np
from scipy import fft, ndimage

from piddpm_runtime.arrays import Region
from piddpm_runtime.estimation.neighbours import grown
from piddpm_runtime.physics.base import Physics
from piddpm_runtime.physics.binning import binned
from piddpm_runtime.physics.noise import Noise
from piddpm_runtime.problem import Problem
from piddpm_runtime.trust.resolution import FREQUENCIES, ring_products

TOLERANCE = 0.05  # Of the signal at each frequency. The model allows for a PSF that is wrong by about this much.
BAND_EDGE = 0.05  # The transfer function at which the band is taken to end.
LEAST_LEAK = 0.015  # The smallest transfer past that edge that matters, however large the image.


def blurred(physics: Physics, results: np.ndarray, images: np.ndarray, window: Region) -> np.ndarray:
    """What the microscope would record of the results of frames, (N, Y, X) or (N, Z, Y, X)."""
    return np.stack([physics.expected(*pair, window) for pair in zip(results, images, strict=True)])


def residual(images: np.ndarray, expected: np.ndarray, sigma: np.ndarray, inpainted: np.ndarray) -> np.ndarray:
    """(image − expected) / noise, which is 0 near the pixels that were inpainted."""
    sigmas = (images - expected) / sigma
    if inpainted.any():
        sigmas[grown(inpainted, 4)] = 0
    return sigmas


def noise_sigma(noise: Noise, expected: np.ndarray, window: Region) -> np.ndarray:
    """The noise about these counts, or their rounding if that is more."""
    return noise.sigma(expected - noise.floor, window) + 1e-6 * np.abs(expected) + 1e-20


def judged(frames: np.ndarray) -> np.ndarray:
    """Without a stack's outer slices, which see objects that the result does not hold."""
    outer = frames.shape[1] // 4 if frames.ndim > 3 else 0
    return frames[:, outer:-outer] if outer else frames


def misfit(residual: np.ndarray, expected: np.ndarray, sigma: np.ndarray, tolerance: float = TOLERANCE) -> float:
    """The residual's RMS in the worst three rings of frequency, over what noise and a slightly wrong PSF allow."""
    # Clipping keeps a few hot pixels, or one bright speck, from speaking for the whole image.
    residual, expected = judged(residual).clip(-6, 6), judged(expected)
    allowed = 1 + tolerance**2 * ring_products(expected, expected) / np.mean(judged(sigma) ** 2, dtype=float)
    chance = 1 + 3 / np.sqrt(3 * _coefficients(residual))
    return float(np.sqrt((ndimage.uniform_filter1d(ring_products(residual, residual) / allowed, 3) / chance)[3:].max()))


def leak(problem: Problem, halves: np.ndarray, results: np.ndarray, window: Region) -> float:
    """How surely, in standard deviations, the image holds detail that the PSF says it cannot.

    This detects a PSF that is too wide, even where the residual's power looks like noise. `halves` are two copies of
    the image with independent noise, and each was restored. If the finest detail of one's result correlates with the
    other's residual, at frequencies that the PSF cannot pass, then the microscope is sharper than stated.
    """
    edge, physics = band_edge(problem.psf, BAND_EDGE), problem.plan.physics
    weights = _coefficients(judged(halves[:1])) * (edge <= FREQUENCIES) * (1.3 * edge > FREQUENCIES)
    expected = blurred(physics, results, halves[::-1], window)
    sigma, results = (
        noise_sigma(physics.noise, expected, window),
        binned(results) if problem.method.upscale > 1 else results,
    )
    residual = judged((halves[::-1] - expected) / sigma).clip(-8, 8)
    detail = judged((results - ndimage.gaussian_filter(results, 1.5, axes=(-2, -1))) / sigma)
    shared, power = weights @ ring_products(residual, detail), weights * ring_products(detail, detail)
    if shared <= LEAST_LEAK * power.sum():
        return 0.0
    return float(shared / np.sqrt(power @ ring_products(residual, residual)))


def band_edge(psf: np.ndarray, level: float) -> float:
    """The frequency at which the transfer function in focus falls to `level`, or 0.5 if it never does."""
    line = (psf[len(psf) // 2] if psf.ndim == 3 else psf).sum(axis=0)
    lost = np.abs(fft.rfft(line, 2048)) < level * line.sum()
    return float(lost.argmax() / 2048) if lost.any() else 0.5


def _coefficients(planes: np.ndarray) -> np.ndarray:
    """How many independent values each ring holds."""
    return planes.size * 2 * np.pi * FREQUENCIES * (FREQUENCIES[1] - FREQUENCIES[0])
