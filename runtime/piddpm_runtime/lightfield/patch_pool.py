"""The patches that each depth's dictionaries learn from."""

import numpy as np
from scipy import ndimage

from piddpm_runtime.lightfield.patches import Patches

EMPTY = 0.03  # A patch with nothing brighter than this share of its volume's peak is left out.
ALIKE = 0.5  # Depths that differ by about this share lend each other patches, as do z and −z.


class PatchPool:
    """The patches of all examples. `defocus` is each depth in lenslets of spread."""

    def __init__(
        self, truths: np.ndarray, estimates: np.ndarray, clarities: np.ndarray, patches: Patches, defocus: np.ndarray
    ) -> None:
        # Each example counts by the share of its error that is removed, however large that error is.
        errors = np.sqrt(np.mean((truths - estimates) ** 2, axis=(1, 2, 3), keepdims=True)) + 1e-20
        self.seen = patches.cut(estimates / errors, patches.neighbours)
        self.missing = patches.cut((truths - estimates) / errors, 0)
        peaks = estimates.max(axis=(1, 2, 3), keepdims=True)
        lit = patches.cut(ndimage.maximum_filter(estimates, (1, 3, patches.side, patches.side)) >= EMPTY * peaks, 0)
        self.places, self.defocus = np.argwhere(lit[..., 0, patches.side // 2, patches.side // 2]), defocus
        self.clarities = clarities

    def draw(self, depth: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Up to `count` flattened pairs of patches for one depth, in all eight orientations, and their clarity."""
        distance = np.arcsinh(abs(self.defocus)) - np.arcsinh(abs(self.defocus[depth]))
        chances = np.exp(-0.5 * np.minimum((distance / ALIKE) ** 2, 40))[self.places[:, 1]]
        count = max(min(count // 8, int(chances.sum())), 1)
        places = self.places[rng.choice(len(chances), (8, count), p=chances / chances.sum())]
        drawn = []
        for windows in (self.seen, self.missing):
            blocks = windows[*np.moveaxis(places, -1, 0)]
            opposite = self.defocus[places[..., 1]] * self.defocus[depth] < 0
            blocks[opposite] = blocks[opposite][:, ::-1]
            for turn, block in enumerate(blocks):
                block[...] = np.rot90(block if turn < 4 else block.swapaxes(2, 3), turn, (2, 3))
            drawn.append(blocks.reshape(8 * count, -1))
        # Least squares would otherwise heed only the brightest patches.
        weights = (np.linalg.norm(drawn[0], axis=1, keepdims=True) + 1e-20) ** -0.25
        return drawn[0] * weights, drawn[1] * weights, self.clarities[places[..., 0]].ravel()
