"""Sub-pixel points and random fields, of which every specimen is made."""

import numpy as np
from scipy import fft, ndimage


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A value in a range, with each factor of ten equally likely."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def splat(size: int, points: np.ndarray, weights: np.ndarray | float, sigma: float) -> np.ndarray:
    """Add up points, given as x + iy, each spread over its four pixels and then over a Gaussian."""
    weights = np.broadcast_to(weights, points.shape).ravel()
    x, y = points.real.ravel() + 1, points.imag.ravel() + 1
    inside = (x >= 0) & (x < size + 1) & (y >= 0) & (y < size + 1)
    (fx, x), (fy, y), weights, side = np.modf(x[inside]), np.modf(y[inside]), weights[inside], size + 2
    corner = (y * side + x).astype(int)
    shares = {0: (1 - fy) * (1 - fx), 1: (1 - fy) * fx, side: fy * (1 - fx), side + 1: fy * fx}
    canvas = sum(np.bincount(corner + step, weights * share, side**2) for step, share in shares.items())
    return ndimage.gaussian_filter(np.reshape(canvas, (side, side))[1:-1, 1:-1].astype(np.float32), sigma)


def scatter(size: int, rng: np.random.Generator, count: int, margin: float = 0) -> np.ndarray:
    """Points x + iy spread evenly over the field and a margin around it."""
    return rng.uniform(-margin, size + margin, count) + 1j * rng.uniform(-margin, size + margin, count)


def random_field(size: int, rng: np.random.Generator, grain: float, slope: float = 0, stretch: float = 1) -> np.ndarray:
    """Gaussian noise of unit variance, smooth over `grain` pixels, whose amplitude falls as frequency^−slope."""
    frequency = fft.rfftfreq(size) + 1j * fft.fftfreq(size)[:, None]
    frequency = frequency * np.exp(1j * rng.uniform(0, np.pi))
    f2 = ((frequency.real * stretch) ** 2 + frequency.imag**2).astype(np.float32)
    envelope = np.exp(np.maximum(-2 * (np.pi * grain) ** 2 * f2, -30)) * (f2 + size**-2) ** (-slope / 2)
    envelope[0, 0] = 0
    field = fft.irfft2(fft.rfft2(rng.standard_normal((size, size), np.float32)) * envelope, (size, size))
    return field / field.std()


def softness(rng: np.random.Generator) -> float:
    """The width in pixels of a structure too thin to resolve."""
    return log_uniform(rng, 0.45, 1.6)
