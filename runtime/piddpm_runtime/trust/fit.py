"""Whether a result, blurred again, matches its image."""

import numpy as np
from scipy import fft, ndimage

from piddpm_runtime.engine.methods.planes import filters
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.optics.neighbours import grown
from piddpm_runtime.stacks.blur import BEYOND
from piddpm_runtime.trust.resolution import FREQUENCIES, ring_products

TOLERANCE = 0.05  # Of the signal at each frequency. The model allows for a PSF that is wrong by about this much.
BAND_EDGE = 0.05  # The transfer function at which the band is taken to end.
LEAST_LEAK = 0.015  # The smallest transfer past that edge that matters, however large the image.


def blurred(plan: Plan, result: np.ndarray, image: np.ndarray) -> np.ndarray:
    """What the microscope would record of frames, (N, Y, X) or (N, Z, Y, X)."""
    if not plan.layout.slices:
        return filters(plan.psf, result.shape[-2:]).blur(result)
    objects = np.pad(
        (result - plan.survey.background) / plan.brightness_factor, [(0, 0), (BEYOND, BEYOND), (0, 0), (0, 0)]
    )
    inside = np.stack([plan.method.blur(stack) for stack in objects])  # type: ignore[attr-defined]
    # Haze from beyond the stack and its edges is no fault of the result, so only finer misfit is kept.
    return inside + ndimage.gaussian_filter(image - inside, 6, axes=(-2, -1))


def residual(plan: Plan, result: np.ndarray, image: np.ndarray, inpainted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `blurred` result, and (image − that) / noise, which is 0 near the pixels that were inpainted."""
    expected = blurred(plan, result, image)
    sigmas = (image - expected) / noise(plan, expected)
    if inpainted.any():
        sigmas[grown(inpainted, 4)] = 0
    return expected, sigmas


def noise(plan: Plan, expected: np.ndarray) -> np.ndarray:
    return plan.calibration.sigma(expected - plan.calibration.floor) + 1e-6 * np.abs(expected) + 1e-20


def judged(plan: Plan, planes: np.ndarray) -> np.ndarray:
    """Without a stack's outer slices, which see objects that the result does not hold."""
    outer = (plan.layout.slices or 0) // 4
    return planes[:, outer:-outer] if outer else planes


def misfit(plan: Plan, residual: np.ndarray, expected: np.ndarray, tolerance: float = TOLERANCE) -> float:
    """The residual's RMS in the worst three rings of frequency, over what noise and a slightly wrong PSF allow."""
    # Clipping keeps a few hot pixels, or one bright speck, from speaking for the whole image.
    residual, expected = judged(plan, residual).clip(-6, 6), judged(plan, expected)
    allowed = 1 + tolerance**2 * ring_products(expected, expected) / np.mean(noise(plan, expected) ** 2, dtype=float)
    chance = 1 + 3 / np.sqrt(3 * _coefficients(residual))
    return float(np.sqrt((ndimage.uniform_filter1d(ring_products(residual, residual) / allowed, 3) / chance)[3:].max()))


def leak(plan: Plan, halves: np.ndarray, results: np.ndarray) -> float:
    """How surely, in standard deviations, the image holds detail that the PSF says it cannot.

    Each half's result predicts the object just past the band's edge. If the PSF is too wide, the other half's
    residual follows that prediction. This shows in images whose residual power alone looks like noise.
    """
    edge = band_edge(plan, BAND_EDGE)
    weights = _coefficients(judged(plan, halves[:1])) * (edge <= FREQUENCIES) * (1.3 * edge > FREQUENCIES)
    expected = blurred(plan, results, halves[::-1])
    sigma = noise(plan, expected)
    residual = judged(plan, (halves[::-1] - expected) / sigma).clip(-8, 8)
    detail = judged(plan, (results - ndimage.gaussian_filter(results, 1.5, axes=(-2, -1))) / sigma)
    shared, power = weights @ ring_products(residual, detail), weights * ring_products(detail, detail)
    if shared <= LEAST_LEAK * power.sum():
        return 0.0
    return float(shared / np.sqrt(power @ ring_products(residual, residual)))


def band_edge(plan: Plan, level: float) -> float:
    """The frequency at which the transfer function in focus falls to `level`, or 0.5 if it never does."""
    line = plan.psf.reshape(-1, *plan.psf.shape[-2:])[len(plan.psf) // 2 if plan.psf.ndim == 3 else 0].sum(axis=0)
    lost = np.abs(fft.rfft(line, 2048)) < level * line.sum()
    return float(lost.argmax() / 2048) if lost.any() else 0.5


def _coefficients(planes: np.ndarray) -> np.ndarray:
    """How many independent values each ring holds."""
    return planes.size * 2 * np.pi * FREQUENCIES * (FREQUENCIES[1] - FREQUENCIES[0])
