"""Whole cells and tissue: membranes, nuclei, cytoplasm and out-of-focus haze."""

import numpy as np
from scipy import ndimage, spatial, special

from piddpm_runtime.specimens.drawing import log_uniform, random_field, scatter, softness


def membranes(size: int, rng: np.random.Generator) -> np.ndarray:
    """The outlines of packed cells, with dim interiors. Small cells make a polygonal mesh."""
    distances, cell = _nearest_cells(size, rng, spacing=log_uniform(rng, 9, 60))
    to_wall = (distances[..., 1] - distances[..., 0]) / 2
    walls = np.exp(-0.5 * np.minimum(to_wall / softness(rng), 8) ** 2)
    walls *= np.exp(rng.uniform(0.1, 0.6) * random_field(size, rng, 1, slope=rng.uniform(0.5, 1.5)))
    interiors = rng.uniform(0, log_uniform(rng, 0.02, 0.5), cell.max() + 1)[cell]
    return ndimage.gaussian_filter(walls + interiors * np.exp(0.3 * random_field(size, rng, 1, slope=1)), 0.5)


def nuclei(size: int, rng: np.random.Generator) -> np.ndarray:
    """Rounded bodies with grainy chromatin, dark nucleoli and sometimes a bright envelope."""
    radius = log_uniform(rng, 4, 35)
    distances, cell = _nearest_cells(size, rng, spacing=radius * rng.uniform(2, 4.5))
    radii, brightness = radius * rng.uniform(0.7, 1.2, cell.max() + 1), rng.lognormal(0, 0.4, cell.max() + 1)
    depth = np.minimum(radii[cell] - distances[..., 0], (distances[..., 1] - distances[..., 0]) / 2 - 1)
    chromatin = np.exp(rng.uniform(0.05, 0.5) * random_field(size, rng, softness(rng), slope=rng.uniform(0, 1.2)))
    nucleoli = 1 - rng.uniform(0, 0.8) * special.expit(6 * (random_field(size, rng, radius / 7) - 1.4))
    envelope = max(rng.uniform(-2, 2), 0) * np.exp(-0.5 * np.minimum(np.abs(depth - 1), 8) ** 2)
    bodies = (special.expit(2 * depth) * nucleoli + envelope) * brightness[cell]
    return ndimage.gaussian_filter(bodies * chromatin, softness(rng))


def texture(size: int, rng: np.random.Generator) -> np.ndarray:
    """Cytoplasm: a power-law field, smooth or fibrous, with a few bright or many dark places."""
    stretch = log_uniform(rng, 1, 6) if rng.random() < 0.4 else 1
    field = random_field(size, rng, log_uniform(rng, 0.4, 2), slope=rng.uniform(0.3, 1.7), stretch=stretch)
    if rng.random() < 0.5:
        return np.exp(rng.uniform(0.2, 1) * field)
    return np.logaddexp(0, 4 * (field + rng.uniform(-1, 1.5)))


def haze(size: int, rng: np.random.Generator) -> np.ndarray:
    """Light from far out of focus."""
    return np.exp(rng.uniform(0.1, 0.8) * random_field(size, rng, log_uniform(rng, 4, 16), slope=1))


def footprint(size: int, rng: np.random.Generator) -> np.ndarray:
    """1 inside a spread cell, and 0 on the bare glass around it."""
    outline = random_field(size, rng, size / 25, slope=1.5) + rng.uniform(-0.3, 0.8)
    return special.expit(log_uniform(rng, 5, 60) * outline).round(6)


def _nearest_cells(size: int, rng: np.random.Generator, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distances to its two nearest cell centres, in a gently warped plane, and the nearest's index."""
    centres = scatter(size, rng, 2 + int((size / spacing + 2) ** 2), margin=spacing)
    warp = [rng.uniform(0.03, 0.12) * spacing * random_field(size, rng, min(spacing / 3, size / 8)) for _ in range(2)]
    pixels = np.moveaxis(np.indices((size, size)) + warp, 0, -1)
    distances, indices = spatial.KDTree(np.stack([centres.imag, centres.real], axis=1)).query(pixels, k=2)
    return distances.astype(np.float32), indices[..., 0]
