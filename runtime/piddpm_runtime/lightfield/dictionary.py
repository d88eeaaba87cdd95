"""For each depth, a low dictionary that codes the first estimate's patches and a high one for the detail they lack."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, ndimage, sparse

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield import archive
from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.lightfield.patches import Patches
from piddpm_runtime.lightfield.sparse import k_svd, omp

ENERGY = 0.999  # The share of the features' energy that the PCA keeps,
MOST_COMPONENTS = 64  # unless it takes more components than these.
K_SVD_ITERATIONS = 4
K_SVD_PATCHES = 30  # For each atom.
RIDGE = 0.1  # Of an average atom's use. It keeps a rare atom from learning its few patches by heart.
MOST_GAIN = 2  # Detail may no more than double a voxel, or each bright object would get a faint halo.
STRIP = 2**14  # Patches that are coded at a time.


@dataclass(frozen=True)
class Coding:
    """A patch takes up to `sparsity` of the `atoms`, and no more once its residual is within `error` of its length."""

    atoms: int = 384
    sparsity: int = 3
    error: float = 0.1

    def __post_init__(self) -> None:
        if not (1 <= self.sparsity <= min(self.atoms, 16) and self.atoms <= 4096 and 0 <= self.error < 1):
            raise InputError(
                "Give up to 4096 atoms, a sparsity of 1 to 16 and no more, and an error from 0 to under 1."
            )


class Pair(NamedTuple):
    """One depth's dictionaries."""

    features: np.ndarray  # (voxel, component): the gradients, then the PCA.
    low: np.ndarray  # (atom, component)
    high: np.ndarray  # (2, component + 2 · atom, voxel): for the noisiest frames and for the cleanest. See `_codes`.

    @classmethod
    def learn(
        cls,
        seen: np.ndarray,
        missing: np.ndarray,
        clarity: np.ndarray,
        gradients: np.ndarray,
        coding: Coding,
        rng: np.random.Generator,
    ) -> "Pair":
        """From flattened patches of first estimates, and of their truths less those, with their frames' clarity."""
        measured = seen @ gradients
        energies, directions = (part[..., ::-1] for part in np.linalg.eigh((measured.T @ measured).astype(float)))
        kept = min(int(np.searchsorted(energies.cumsum(), ENERGY * energies.sum())) + 1, MOST_COMPONENTS)
        features = (gradients @ directions[:, :kept]).astype(np.float32)
        components = seen @ features
        sample = components[rng.permutation(len(components))[: K_SVD_PATCHES * coding.atoms]]
        low = k_svd(sample, coding.atoms, coding.sparsity, K_SVD_ITERATIONS, rng)

        codes = _codes(components, low, coding)
        # The cleaner a frame, the more detail its estimate vouches for, so the fit is a line in the clarity.
        above = (clarity - clarity.mean())[:, None]

        def gram_of(weights: np.ndarray) -> np.ndarray:
            weighted = components * weights
            mixed = codes.T @ weighted
            return np.block([[components.T @ weighted, mixed.T], [mixed, (codes.T @ (codes * weights)).toarray()]])

        plain, cross, square = (gram_of(above**power).astype(float) for power in range(3))
        gram = np.block([[plain, cross], [cross, square]])
        gram += np.eye(len(gram)) * (RIDGE * plain.diagonal()[kept:].mean() + 1e-20)
        targets = [each.T @ wanted for wanted in (missing, missing * above) for each in (components, codes)]
        mean, slope = np.split(linalg.cho_solve(linalg.cho_factor(gram), np.concatenate(targets)), 2)
        return cls(features, low, np.array([mean + (end - clarity.mean()) * slope for end in (0, 1)], np.float32))

    def detail(self, seen: np.ndarray, coding: Coding, clarity: float) -> np.ndarray:
        """What these flattened patches lack."""
        components, kept = seen @ self.features, self.features.shape[1]
        high = (1 - clarity) * self.high[0] + clarity * self.high[1]
        return components @ high[:kept] + _codes(components, self.low, coding) @ high[kept:]


@dataclass(frozen=True, eq=False)
class Dictionary:
    """The pairs for every depth, with all that they were trained for."""

    optics: Optics
    voxels: Voxels
    iterations: int  # Of the first estimate.
    patches: Patches
    coding: Coding
    pairs: tuple[Pair, ...]

    def refine(self, estimate: np.ndarray, clarity: float) -> np.ndarray:
        """A (Z, Y, X) first estimate with its detail added. It is never negative."""
        peak, side = float(estimate.max()) or 1.0, self.patches.side
        refined = estimate.astype(np.float32)
        windows = self.patches.cut(refined / peak, self.patches.neighbours)
        for plane, cut, pair in zip(refined, windows, self.pairs, strict=True):
            strips = np.array_split(cut, min(-(-cut.shape[0] * cut.shape[1] // STRIP), len(cut)))
            detail = [pair.detail(strip.reshape(-1, len(pair.features)), self.coding, clarity) for strip in strips]
            plane += peak * self.patches.blend(np.concatenate(detail).reshape(*cut.shape[:2], side, side), plane.shape)
        np.clip(refined, 0, MOST_GAIN * estimate, out=refined)
        # The first estimate has the right light in each neighbourhood, and the detail may only move it about.
        wanted, found = (ndimage.gaussian_filter(each.sum(axis=0), side) for each in (estimate, refined))
        return refined * (wanted / np.where(found, found, 1))

    def check(self, optics: Optics, voxels: Voxels) -> None:
        """Refuse what it was not trained for."""
        archive.refuse_other("dictionary", self.optics, optics)
        archive.refuse_other("dictionary", self.voxels, voxels)

    def save(self, path: Path | str) -> None:
        """Write a .npz file."""
        facts = {name: asdict(getattr(self, name)) for name in _PARTS} | {"iterations": self.iterations}
        arrays = {f"{name}{z}": array for z, pair in enumerate(self.pairs) for name, array in pair._asdict().items()}
        archive.save(Path(path), "dictionary", facts, arrays)

    @classmethod
    def load(cls, path: Path | str) -> "Dictionary":
        """Read what `save` wrote. A damaged file is refused."""

        def build(facts: dict[str, Any], arrays: archive.Arrays) -> Dictionary:
            parts = {name: kind(**facts[name]) for name, kind in _PARTS.items()}
            depths, patches = range(len(parts["voxels"].depths_um)), parts["patches"]
            pairs = tuple(Pair(*(arrays[f"{name}{z}"] for name in Pair._fields)) for z in depths)
            for features, low, high in pairs:
                (atoms, kept), area = low.shape, patches.side**2
                if (features.shape, high.shape) != (
                    (area * (2 * patches.neighbours + 1), kept),
                    (2, kept + 2 * atoms, area),
                ):
                    raise ValueError
            return cls(iterations=int(facts["iterations"]), pairs=pairs, **parts)

        return archive.load(Path(path), "dictionary", build)


_PARTS: dict[str, Any] = {"optics": Optics, "voxels": Voxels, "patches": Patches, "coding": Coding}


def _codes(components: np.ndarray, low: np.ndarray, coding: Coding) -> sparse.csr_array:
    """Sparse codes with a column for each sign of each atom: a bright spot and a dark one lack different detail."""
    codes = omp(components, low, coding.sparsity, coding.error)
    return sparse.csr_array(
        (codes.data, 2 * codes.indices + (codes.data < 0), codes.indptr), (len(components), 2 * len(low))
    )
