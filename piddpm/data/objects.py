"""The clean objects that training degrades: crops of the user's images, and generated specimens."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from piddpm.data.folders import Folder, resize
from piddpm_runtime.specimens import specimen, unit_peak
from piddpm_runtime.specimens.drawing import log_uniform


class Objects:
    """Draws square fields whose bright parts are near 1."""

    def __init__(self, folders: Sequence[tuple[Folder, list[Path]]], generated: float, augment: bool) -> None:
        self.folders, self.augment = folders, augment
        weights = np.array([*(folder.weight for folder, _ in folders), generated])
        self.shares = weights / weights.sum()

    def field(self, size: int, rng: np.random.Generator) -> np.ndarray:
        source = rng.choice(len(self.shares), p=self.shares)
        if source == len(self.folders):
            return specimen(size, rng)
        folder, files = self.folders[source]
        planes = folder.read(files[rng.integers(len(files))])
        plane = planes[rng.integers(len(planes))]
        zoom = log_uniform(rng, 0.55, 1.5) if self.augment and rng.random() < 0.6 else 1
        # Micrographs are mostly empty, so the fullest of a few crops is taken.
        field = max((random_crop(plane, round(size / zoom), rng) for _ in range(3)), key=np.mean)
        field = unit_peak(resize(field, size / len(field)) if zoom != 1 else field)
        if self.augment:
            field = field ** rng.uniform(0.8, 1.4)
            if rng.random() < 0.2:
                field = unit_peak(field + log_uniform(rng, 0.2, 2) * specimen(size, rng))
        return field


def random_crop(images: np.ndarray, size: int, rng: np.random.Generator, turn: bool = True) -> np.ndarray:
    """A square of (..., Y, X), with `turn` also flipped and turned at random. A small image is mirrored to size."""
    if min(images.shape[-2:]) < size:
        lacking = [max(size - n, 0) for n in images.shape[-2:]]
        images = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(n // 2, n - n // 2) for n in lacking], "symmetric")
    y, x, way = rng.integers([images.shape[-2] - size + 1, images.shape[-1] - size + 1, 8 if turn else 1])
    crop = images[..., y : y + size, x : x + size][..., :: -1 if way & 1 else 1, :: -1 if way & 2 else 1]
    return crop.swapaxes(-2, -1) if way & 4 else crop
