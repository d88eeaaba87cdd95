"""A stack's lateral cosine transform, with the coefficients sorted into rings of equal frequency."""

from abc import ABC, abstractmethod
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from array_api_compat import device, is_numpy_array
from scipy import fft

from piddpm_runtime.arrays import Array, namespace
from piddpm_runtime.parallel import for_each
from piddpm_runtime.physics.bases import cosine_matrix

# The rings' outer edges in cycles per pixel. The first ring holds the mean alone.
RING_EDGES = 1e-9 + np.expm1(0.012 * np.arange(192)) / 12
GROUP_PIXELS = 2**18


def ring_frequencies() -> np.ndarray:
    """The middle of each ring, in cycles per pixel."""
    return np.concatenate([[0], (RING_EDGES[1:] + RING_EDGES[:-1]) / 2])


class Rings(ABC):
    """For planes of one shape. It keeps the first few rings, and takes the rest to be zero.

    *Spectra* are (slices, coefficients), in an order that only the `Rings` that made them knows.
    """

    @abstractmethod
    def blank(self, slices: int) -> Array:
        """Room for spectra."""

    @abstractmethod
    def groups(self, slices: int) -> list[slice]:
        """The slices that are best transformed together."""

    @abstractmethod
    def forward(self, planes: Array, out: Array) -> None:
        """Write the spectra of one group's planes."""

    @abstractmethod
    def inverse(self, spectra: Array) -> Array:
        """The planes of one group's spectra."""

    @abstractmethod
    def mix(self, matrices: Array, spectra: Array, threads: int = 1, out: Array | None = None) -> Array:
        """Multiply each ring of the spectra by its matrix."""

    def spectra(self, stack: Array, threads: int = 1) -> Array:
        """Of a whole stack."""
        spectra = self.blank(len(stack))
        for_each(lambda z: self.forward(stack[z], spectra[z]), self.groups(len(stack)), threads)
        return spectra

    def planes(self, spectra: Array, threads: int = 1) -> Array:
        """The inverse of `spectra`."""
        return self.inverse(spectra)

    def filter(self, matrices: Array, stack: Array, threads: int = 1) -> Array:
        """The stack, with each ring of its spectra multiplied by its matrix."""
        return self.planes(self.mix(matrices, self.spectra(stack, threads), threads), threads)


def rings_for(stack: Array, count: int = len(RING_EDGES)) -> Rings:
    """The first `count` rings, for planes like this stack's: of its shape, in its library and on its device."""
    shape = tuple(stack.shape[-2:])
    return _grouped(shape, count) if is_numpy_array(stack) else _batched(shape, count, namespace(stack), device(stack))


class _GroupedRings(Rings):
    """For numpy: fast transforms of a few slices at a time, which stay in the cache, and a product for each ring."""

    def __init__(self, shape: tuple[int, ...], count: int) -> None:
        self._shape, (self._columns, self._order, sizes) = shape, _by_ring(shape, count)
        self._spans = [slice(*span) for span in pairwise([0, *sizes.cumsum()])]
        self._places = np.full(shape[0] * self._columns, len(self._order))
        self._places[self._order] = np.arange(len(self._order))

    def blank(self, slices: int) -> np.ndarray:
        # Each row ends in zeros, which stand for the rings left out. They also keep its length from being a power of
        # two, at which the rows would evict each other from the cache.
        spectra = np.empty((slices, len(self._order) + 48), np.float32)
        spectra[:, len(self._order) :] = 0
        return spectra

    def groups(self, slices: int) -> list[slice]:
        size = -(-slices // max(slices * self._shape[0] * self._shape[1] // GROUP_PIXELS, 1))
        return [slice(start, start + size) for start in range(0, slices, size)]

    def forward(self, planes: np.ndarray, out: np.ndarray) -> None:
        spectra = fft.dct(fft.dct(planes, norm="ortho")[..., : self._columns], axis=1, norm="ortho")
        for spectrum, row in zip(spectra.astype(np.float32, copy=False), out, strict=True):
            spectrum.take(self._order, out=row[: len(self._order)], mode="clip")

    def inverse(self, spectra: np.ndarray) -> np.ndarray:
        placed = spectra.take(self._places, axis=1, mode="clip").reshape(len(spectra), -1, self._columns)
        rows = fft.idct(placed, axis=1, norm="ortho", overwrite_x=True)
        return fft.idct(rows, n=self._shape[1], norm="ortho", overwrite_x=True)

    def mix(
        self, matrices: np.ndarray, spectra: np.ndarray, threads: int = 1, out: np.ndarray | None = None
    ) -> np.ndarray:
        mixed = self.blank(matrices.shape[1]) if out is None else out

        def multiply(share: int) -> None:
            for matrix, span in zip(matrices[share::shares], self._spans[share::shares], strict=False):
                if span.stop > span.start:
                    np.matmul(matrix, spectra[:, span], out=mixed[:, span])

        shares = threads if spectra.shape[1] > GROUP_PIXELS // 4 else 1  # Small products only fight for the lock.
        for_each(multiply, range(shares), shares)
        return mixed

    def planes(self, spectra: np.ndarray, threads: int = 1) -> np.ndarray:
        planes = np.empty((len(spectra), *self._shape), np.float32)
        for_each(lambda z: np.copyto(planes[z], self.inverse(spectra[z])), self.groups(len(spectra)), threads)
        return planes


class _BatchedRings(Rings):
    """For any other library, which may be on a GPU: each step is a few large products, whatever the stack's size.

    The rings are cut into blocks of one length, so that one batched product mixes them all. A ring's last block is
    filled up with values that are never read back. In memory, a coefficient's slices lie side by side.
    """

    def __init__(self, shape: tuple[int, ...], count: int, xp: Any, where: Any) -> None:
        self._shape, self._xp, self._device = shape, xp, where
        columns, order, sizes = _by_ring(shape, count)
        self._block = max(int(sizes.mean()) // 2, 1)
        blocks = -(-sizes // self._block)
        filling = blocks * self._block - sizes
        kept = np.arange(len(order)) + np.repeat(filling.cumsum() - filling, sizes)
        self._length = int(blocks.sum()) * self._block
        sources, places = np.zeros(self._length, int), np.full(shape[0] * columns, self._length)
        sources[kept], places[order] = order, kept
        tables = sources, places, np.repeat(np.arange(count), blocks)
        self._sources, self._places, self._ring_of_block = (xp.asarray(table, device=where) for table in tables)
        cosines = cosine_matrix(shape[0]), cosine_matrix(shape[1])[:columns]
        self._down, self._across = (xp.asarray(matrix, device=where) for matrix in cosines)

    def blank(self, slices: int) -> Array:
        # The last coefficient stays zero, and stands for the rings left out.
        return self._xp.zeros((self._length + 1, slices), dtype=self._xp.float32, device=self._device).T

    def groups(self, slices: int) -> list[slice]:
        return [slice(0, slices)]

    def forward(self, planes: Array, out: Array) -> None:
        xp, (height, width) = self._xp, self._shape
        spectra = self._across @ xp.reshape(planes, (-1, width)).T  # (X, Z, Y)
        spectra = self._down @ xp.reshape(spectra, (-1, height)).T  # (Y, X, Z)
        xp.take(xp.reshape(spectra, (-1, len(planes))), self._sources, axis=0, out=out.T[:-1])

    def inverse(self, spectra: Array) -> Array:
        xp, planes = self._xp, self._xp.take(spectra.T, self._places, axis=0)  # (Y, X, Z)
        for matrix in (self._down, self._across):
            planes = xp.reshape(planes, (len(matrix), -1)).T @ matrix
        return xp.reshape(planes, (len(spectra), *self._shape))

    def mix(self, matrices: Array, spectra: Array, threads: int = 1, out: Array | None = None) -> Array:
        xp, mixed = self._xp, self.blank(matrices.shape[1]) if out is None else out
        blocks = xp.reshape(spectra.T[:-1], (-1, self._block, len(spectra)))
        mixed[:, :-1] = xp.reshape(blocks @ xp.take(matrices, self._ring_of_block, axis=0).mT, (self._length, -1)).T
        return mixed


def _by_ring(shape: tuple[int, ...], count: int) -> tuple[int, np.ndarray, np.ndarray]:
    """How many columns of a transform the rings reach, their coefficients' places ring by ring, and each's size."""
    down, across = (np.arange(n) / (2 * n) for n in shape)
    across = across[across <= RING_EDGES[count - 1]]
    ring = np.searchsorted(RING_EDGES, np.hypot.outer(down, across)).ravel()
    sizes = np.bincount(ring, minlength=count)[:count]
    return len(across), np.argsort(ring.astype(np.uint8), kind="stable")[: sizes.sum()], sizes


_grouped = lru_cache(maxsize=16)(_GroupedRings)
_batched = lru_cache(maxsize=256)(_BatchedRings)  # Training meets every count, for a few shapes.
