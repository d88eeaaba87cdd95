"""The clean objects that training degrades: crops of the user's images, and generated specimens."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from piddpm.data.crops import random_crop
from piddpm.data.folders import Folder, resize
from piddpm_runtime.specimens import specimen, unit_peak
from piddpm_runtime.specimens.drawing import log_uniform

ZOOMS = (0.55, 1.5)


@dataclass(frozen=True)
class Objects:
    """Where objects come from.

    Attributes:
        folders: Each with the files to take from it.
        generated: The generator's weight, against the folders'.
        augment: Whether to rescale and mix the images, and to change their contrast.
        patch: The least side of an image to take.
    """

    folders: Sequence[tuple[Folder, list[Path]]]
    generated: float
    augment: bool
    patch: int

    def field(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """A square object whose bright parts are near 1."""
        weights = np.array([*(folder.weight for folder, _ in self.folders), self.generated])
        source = rng.choice(len(weights), p=weights / weights.sum())
        if source == len(self.folders):
            return specimen(size, rng)
        folder, files = self.folders[source]
        plane = folder.draw(files[rng.integers(len(files))], self.patch, round(size / min(ZOOMS)), rng)
        zoom = log_uniform(rng, *ZOOMS) if self.augment and rng.random() < 0.6 else 1
        # Micrographs are mostly empty, so the fullest of a few crops is taken.
        field = max((random_crop(plane, round(size / zoom), rng) for _ in range(3)), key=np.mean)
        field = unit_peak(resize(field, size / len(field)) if zoom != 1 else field)
        if self.augment:
            field = field ** rng.uniform(0.8, 1.4)
            if rng.random() < 0.2:
                field = unit_peak(field + log_uniform(rng, 0.2, 2) * specimen(size, rng))
        return field
