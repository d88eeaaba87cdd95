"""Sub-cellular structures: filaments, tubules, spots and vesicles, and hard-edged test shapes."""

import numpy as np
from scipy import ndimage

from piddpm_runtime.specimens.drawing import log_uniform, random_field, scatter, softness, splat


def filaments(size: int, rng: np.random.Generator) -> np.ndarray:
    """Worm-like chains: from a few long microtubules, through stress fibres and mitochondria, to an actin mesh."""
    field, sigma = np.zeros((size, size), np.float32), softness(rng)
    heading, disorder = rng.uniform(0, np.pi), log_uniform(rng, 0.15, 6)
    for layer in range(rng.integers(1, 3)):
        length = int(log_uniform(rng, 12, 300))
        count = 1 + int(log_uniform(rng, 0.015, 0.5) * (size + length) ** 2 / length)
        bends = rng.normal(0, log_uniform(rng, 0.1, 1.2) / np.sqrt(length), (count, length))
        angles = rng.normal(heading, disorder, (count, 1)) + ndimage.uniform_filter1d(bends, 7).cumsum(axis=1)
        paths = np.exp(1j * angles.astype(np.float32)).cumsum(axis=1)
        paths = paths + (scatter(size, rng, count, length / 2) - paths[:, length // 2])[:, None]
        labelling = ndimage.uniform_filter1d(rng.normal(0, rng.uniform(0, 1), paths.shape), rng.integers(2, 12))
        weights = np.exp(rng.normal(0, rng.uniform(0.1, 0.8), (count, 1)) + labelling)
        weights = np.where(np.arange(length) < rng.uniform(0.4, 1.2, (count, 1)) * length, weights, 0)
        width = sigma * (log_uniform(rng, 1, 2.5) if layer or rng.random() < 0.15 else 1)
        field += splat(size, paths, weights, width) * width * log_uniform(rng, 0.3, 1)
    return field * np.exp(rng.uniform(0, 0.6) * random_field(size, rng, size / 10))


def network(size: int, rng: np.random.Generator) -> np.ndarray:
    """Winding tubules that meet and widen into sheets, as in the endoplasmic reticulum."""
    grain, width = log_uniform(rng, 2.5, 10), log_uniform(rng, 0.6, 2.5)
    field = np.zeros((size, size), np.float32)
    for _ in range(rng.integers(1, 3)):
        level = random_field(size, rng, grain) - rng.uniform(0, 1)
        distance = level / (np.hypot(*np.gradient(level)) + 0.1 / grain)
        tubules = np.exp(-(np.minimum(np.abs(distance / width), 4) ** rng.uniform(2, 3)))
        field = np.maximum(field, np.maximum(tubules, rng.uniform(-0.5, 0.7) * np.clip(distance, 0, 1)))
    field = field * np.clip(random_field(size, rng, 1.5 * grain) * 2 + rng.uniform(0, 4), 0, 1)
    grains = np.exp(rng.uniform(0, 0.5) * random_field(size, rng, log_uniform(rng, 0.7, 3)))
    return ndimage.gaussian_filter(field * grains, 0.5)


def spots(size: int, rng: np.random.Generator) -> np.ndarray:
    """Puncta of a few sizes and a wide range of brightness, spread out or in clusters."""
    field = np.zeros((size, size), np.float32)
    for layer in range(rng.integers(1, 4)):
        sigma = log_uniform(rng, 0.3, 1.6) * (1 + layer * rng.random())
        points = scatter(size, rng, 1 + int(log_uniform(rng, 3e-4, 3e-2) * size**2 / (1 + 3 * layer)))
        if rng.random() < 0.3:
            spread = log_uniform(rng, 2, 12) * (rng.normal(size=len(points)) + 1j * rng.normal(size=len(points)))
            points = rng.choice(points[: 1 + len(points) // 10], len(points)) + spread
        field += splat(size, points, rng.lognormal(0, rng.uniform(0.1, 1.1), len(points)), sigma) * sigma**2
    return field


def rings(size: int, rng: np.random.Generator) -> np.ndarray:
    """Vesicles and coated pits: dented ellipses, unevenly labelled, some of them filled."""
    typical = log_uniform(rng, 1.5, 14)
    count = 1 + int(log_uniform(rng, 0.004, 0.08) * (size / (typical + 2)) ** 2)
    turn = np.linspace(0, 2 * np.pi, int(12 * typical) + 8, endpoint=False)

    def wave(order: int, depth: float) -> np.ndarray:
        return rng.uniform(0, depth, (count, 1)) * np.cos(order * turn + rng.uniform(0, 7, (count, 1)))

    radii = typical * rng.lognormal(0, 0.3, (count, 1))
    outlines = radii * (1 + wave(2, 0.25) + wave(3, 0.1)) * np.exp(1j * turn)
    centres, sigma = scatter(size, rng, count)[:, None], softness(rng)
    weights = radii * rng.lognormal(0, 0.5, (count, 1)) * np.exp(wave(1, 0.6) + wave(4, 0.3))
    field = splat(size, centres + outlines, weights, sigma)
    if rng.random() < 0.5:
        depths = np.linspace(0.05, 0.95, int(1.5 * typical) + 2)[:, None, None]
        filling = rng.random((count, 1)) * weights * depths / 3
        field += splat(size, centres + depths * outlines, filling, max(sigma, 0.8))
    return field


def shapes(size: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly bright discs and bars with sharp edges, such as large beads and calibration slides."""
    grid, field = np.arange(size) + 1j * np.arange(size)[:, None], np.zeros((size, size), np.float32)
    for centre in scatter(size, rng, int(rng.integers(3, 14))):
        offset, radius = grid - centre, log_uniform(rng, 2, size / 5)
        if rng.random() < 0.5:
            inside = radius - np.abs(offset)
        else:
            angle = rng.uniform(0, np.pi)
            if rng.random() < 0.7:
                offset = offset * np.exp(1j * angle)
            inside = np.minimum(log_uniform(rng, 1, radius) - np.abs(offset.imag), 2 * radius - np.abs(offset.real))
        field += log_uniform(rng, 0.1, 1) * np.clip(inside + 0.5, 0, 1)
    return ndimage.gaussian_filter(field, rng.uniform(0.1, 1))
