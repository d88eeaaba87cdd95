"""Generated fluorescent objects, for the demo and for training."""

import numpy as np

from piddpm_runtime.specimens import cells, structures
from piddpm_runtime.specimens.drawing import log_uniform

# Each kind's generator, and how often it is drawn.
KINDS = {
    "filaments": (structures.filaments, 5),
    "network": (structures.network, 1.5),
    "spots": (structures.spots, 2.5),
    "rings": (structures.rings, 1.5),
    "shapes": (structures.shapes, 0.7),
    "membranes": (cells.membranes, 1.2),
    "nuclei": (cells.nuclei, 1.2),
    "texture": (cells.texture, 1.5),
    "haze": (cells.haze, 0.2),
}


def specimen(size: int, rng: np.random.Generator, kind: str | None = None) -> np.ndarray:
    """A (size, size) float32 object, never negative, whose bright parts are near 1.

    With no `kind`, it is a random mixture of up to three, often confined to a cell on bare background
    and often lying in haze.

    >>> specimen(64, np.random.default_rng(0), "filaments").shape
    (64, 64)
    """
    if kind is not None:
        return unit_peak(KINDS[kind][0](size, rng))
    weights = np.array([weight for _, weight in KINDS.values()])
    kinds = rng.choice(list(KINDS), rng.choice([1, 2, 3], p=[0.6, 0.3, 0.1]), p=weights / weights.sum())
    field = sum(specimen(size, rng, kind) * (log_uniform(rng, 0.1, 1) if i else 1) for i, kind in enumerate(kinds))
    if rng.random() < 0.5:
        field = field + log_uniform(rng, 0.03, 0.5) * specimen(size, rng, "haze")
    if rng.random() < 0.3:
        field = field * cells.footprint(size, rng)
    return unit_peak(np.asarray(field))


def unit_peak(field: np.ndarray) -> np.ndarray:
    """Scale an object so that only a thousandth of it is brighter than 1."""
    peak = max(np.quantile(field[::2, ::2], 0.999), 0.02 * field.max())
    return (field / (peak or 1)).astype(np.float32)
