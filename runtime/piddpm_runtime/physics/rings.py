"""A stack's lateral cosine transform, with the coefficients sorted into rings of equal frequency."""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import fft

from piddpm_runtime.parallel import for_each

# The rings' outer edges in cycles per pixel. The first ring holds the mean alone.
RING_EDGES = 1e-9 + np.expm1(0.012 * np.arange(192)) / 12
GROUP_PIXELS = 2**18


def ring_frequencies() -> np.ndarray:
    return np.concatenate([[0], (RING_EDGES[1:] + RING_EDGES[:-1]) / 2])


class Rings:
    """For planes of one shape. It keeps the first `count` rings, and takes the rest to be zero."""

    def __init__(self, shape: tuple[int, ...], count: int = len(RING_EDGES)) -> None:
        down, across = (np.arange(n) / (2 * n) for n in shape)
        across = across[across <= RING_EDGES[count - 1]]
        ring = np.searchsorted(RING_EDGES, np.hypot.outer(down, across)).ravel()
        edges = [0, *np.bincount(ring, minlength=count)[:count].cumsum()]
        self.shape, self._columns, self._spans = shape, len(across), [slice(*span) for span in pairwise(edges)]
        self._order = np.argsort(ring.astype(np.uint8), kind="stable")[: edges[-1]]
        self._places = np.full(ring.size, edges[-1])
        self._places[self._order] = np.arange(edges[-1])

    def blank(self, slices: int) -> np.ndarray:
        """Room for spectra. Each row ends in zeros, which stand for the rings left out.

        They also keep its length from being a power of two, at which the rows would evict each other from the cache.
        """
        spectra = np.empty((slices, len(self._order) + 48), np.float32)
        spectra[:, len(self._order) :] = 0
        return spectra

    def groups(self, slices: int) -> list[slice]:
        """Slices to transform together: enough to be worth a call, and few enough to stay in the cache."""
        size = -(-slices // max(slices * self.shape[0] * self.shape[1] // GROUP_PIXELS, 1))
        return [slice(start, start + size) for start in range(0, slices, size)]

    def forward(self, planes: np.ndarray, out: np.ndarray) -> None:
        spectra = fft.dct(fft.dct(planes, norm="ortho")[..., : self._columns], axis=1, norm="ortho")
        for spectrum, row in zip(spectra.astype(np.float32, copy=False), out, strict=True):
            spectrum.take(self._order, out=row[: len(self._order)], mode="clip")

    def inverse(self, spectra: np.ndarray) -> np.ndarray:
        placed = spectra.take(self._places, axis=1, mode="clip").reshape(len(spectra), -1, self._columns)
        rows = fft.idct(placed, axis=1, norm="ortho", overwrite_x=True)
        return fft.idct(rows, n=self.shape[1], norm="ortho", overwrite_x=True)

    def mix(
        self, matrices: np.ndarray, spectra: np.ndarray, threads: int = 1, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Multiply each ring of (slices, coefficients) by its matrix."""
        mixed = self.blank(matrices.shape[1]) if out is None else out

        def multiply(share: int) -> None:
            for matrix, span in zip(matrices[share::shares], self._spans[share::shares], strict=False):
                if span.stop > span.start:
                    np.matmul(matrix, spectra[:, span], out=mixed[:, span])

        shares = threads if spectra.shape[1] > GROUP_PIXELS // 4 else 1  # Small products only fight for the lock.
        for_each(multiply, range(shares), shares)
        return mixed

    def spectra(self, stack: np.ndarray, threads: int = 1) -> np.ndarray:
        spectra = self.blank(len(stack))
        for_each(lambda z: self.forward(stack[z], spectra[z]), self.groups(len(stack)), threads)
        return spectra

    def planes(self, spectra: np.ndarray, threads: int = 1) -> np.ndarray:
        planes = np.empty((len(spectra), *self.shape), np.float32)
        for_each(lambda z: np.copyto(planes[z], self.inverse(spectra[z])), self.groups(len(spectra)), threads)
        return planes

    def filter(self, matrices: np.ndarray, stack: np.ndarray, threads: int = 1) -> np.ndarray:
        return self.planes(self.mix(matrices, self.spectra(stack, threads), threads), threads)


rings_for = lru_cache(maxsize=16)(Rings)
