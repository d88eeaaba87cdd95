"""Convolution of a z-stack, in which every slice lights every other.

At each lateral frequency it is a small matrix from the object's slices to the image's. For a round PSF that
matrix depends on |f| alone, so a few hundred of them, one a ring, describe the whole cone of haze exactly
along z: nothing wraps or is mirrored there, and they can be inverted.
"""

from copy import copy
from functools import lru_cache
from typing import Self

import numpy as np
from array_api_compat import device
from scipy import special

from piddpm_runtime.arrays import Array, constant, namespace
from piddpm_runtime.optics.kernels import BEYOND
from piddpm_runtime.physics.bases import smoothing
from piddpm_runtime.physics.rings import ring_frequencies, rings_for

POOLING_SIGMA = 20  # Pixels.
POOLING_RINGS = 44  # The pooling passes less than 1e-10 beyond them.
FAINTEST = 1e-5  # The band ends where four rings in a row pass less than this.


def is_hazy(light: np.ndarray) -> bool:
    """Whether a PSF, given the light in each slice, collects a point's light however far away, as a widefield does."""
    return bool(min(light[0], light[-1]) > 0.5 * light[len(light) // 2])


def collected(light: np.ndarray, slices: int) -> float:
    """What a stack collects of a point in its middle, given the light in each slice of the PSF."""
    middle = len(light) // 2
    if is_hazy(light):
        return float(slices * light[middle])
    return float(light[max(middle - slices // 2, 0) : middle - slices // 2 + slices].sum())


def ring_transfer(psf: np.ndarray) -> np.ndarray:
    """(rings, slices): each slice's transfer function, averaged around each ring."""
    return _ring_transfer(np.asarray(psf, np.float32).tobytes(), psf.shape)


@lru_cache(maxsize=4)
def _ring_transfer(values: bytes, shape: tuple[int, ...]) -> np.ndarray:
    psf = np.frombuffer(values, np.float32).reshape(shape)
    radii = np.hypot.outer(*(np.arange(n) - n // 2 for n in psf.shape[1:])).ravel()
    shells = (8 * radii).round().astype(int)
    mean_radii = np.bincount(shells, radii) / np.maximum(np.bincount(shells), 1)
    profiles = np.stack([np.bincount(shells, plane.ravel()) for plane in psf], axis=1)
    return special.j0(2 * np.pi * np.outer(ring_frequencies(), mean_radii)) @ profiles


def pooled(stack: np.ndarray, zero: float = 0) -> np.ndarray:
    """(1, Y, X): the mean of the slices above `zero`, smoothed widely."""
    mean = (stack.mean(axis=0, dtype=float) - zero).astype(np.float32)
    return rings_for(mean, POOLING_RINGS).filter(_pooling(), mean[None])


def _pooling() -> np.ndarray:
    return np.exp(-2 * (np.pi * POOLING_SIGMA * ring_frequencies()) ** 2).astype(np.float32)[:, None, None]


class StackBlur:
    """Blurs an object of `slices + 2 · beyond` slices into a stack of `slices`, with an exact adjoint.

    `transfer` comes from `ring_transfer`. Y and X are mirrored, as for `Blur`. It blurs numpy arrays, or those
    in the library and on the device of `like`.

    Attributes:
        matrices: (rings, slices, the object's slices), in that library.
        peaks: Each matrix's highest entry.
    """

    def __init__(self, transfer: np.ndarray, slices: int, beyond: int = BEYOND, like: Array | None = None) -> None:
        self.transfer, self.slices, self.inside, self.threads = transfer, slices, slice(beyond, beyond + slices), 1
        self.hazy, middle = is_hazy(transfer[0]), transfer.shape[1] // 2
        table = np.pad(transfer.astype(float), [(0, 0), (1, 1)])  # The ends are for slices that the PSF does not reach.
        if self.hazy:
            table[0] = transfer[0, middle]
        offsets = np.subtract.outer(np.arange(slices) + beyond, np.arange(slices + 2 * beyond))
        places = (offsets + middle + 1).clip(0, table.shape[1] - 1)
        # The stack as a whole collects all the light of an object in its middle.
        table = (table / collected(transfer[0], slices)).astype(np.float32)
        like = table if like is None else like
        self.matrices = constant(table, like)[:, namespace(like).asarray(places, device=device(like))]
        entries = table[:, places.min() : places.max() + 1]
        self.peaks = entries.max(axis=1)
        faint = np.convolve(np.abs(entries).max(axis=1) < FAINTEST, np.ones(4), "valid") == 4
        self._band = int(faint.argmax()) if faint.any() else len(transfer)

    def __call__(self, volume: Array) -> Array:
        return rings_for(volume, self._band).filter(self.matrices, volume, self.threads)

    def adjoint(self, stack: Array) -> Array:
        """The transpose of the blur."""
        return rings_for(stack, self._band).filter(self.matrices.mT, stack, self.threads)

    def on_threads(self, threads: int) -> Self:
        """The same blur, shared among so many threads."""
        blur = copy(self)
        blur.threads = threads
        return blur

    def smoothed(self, reach: float) -> Self:
        """The blur, followed by a lateral `smoothing`, at the cost of one."""
        blur = copy(self)
        blur.matrices = self.matrices * constant(
            smoothing(ring_frequencies() ** 2, reach)[:, None, None], self.matrices
        )
        return blur

    def deconvolved(self, stack: np.ndarray, noise_to_signal: float) -> np.ndarray:
        """The Wiener estimate of a white object, given the ratio of the two powers. It is for numpy alone."""
        ridge = noise_to_signal * np.eye(self.slices, dtype=np.float32)
        inverses = np.stack([np.linalg.solve(each @ each.T + ridge, each).T for each in self.matrices[: self._band]])
        return rings_for(stack, self._band).filter(inverses, stack, self.threads)

    def with_all_light(self, estimate: np.ndarray, stack: np.ndarray, no_light: float, threads: int = 1) -> np.ndarray:
        """Give an estimate of the stack's slices, in place, exactly the stack's light.

        What it lacks is the offset, the background and the haze from beyond the stack, and is added to every slice
        as one smooth plane. Where it has more than was recorded, it is dimmed, so that the plane stays above zero.
        """
        rings = rings_for(stack, POOLING_RINGS)
        columns = self.matrices[:, :, self.inside].sum(axis=1, keepdims=True)
        shares = _pooling() * columns / columns[0] / len(stack)
        recorded = pooled(stack, no_light)
        explained = rings.filter(shares, estimate, threads)
        if (excess := explained > np.maximum(recorded, 0)).any():
            estimate *= np.divide(np.maximum(recorded, 0), explained, out=np.ones_like(explained), where=excess)
            explained = rings.filter(shares, estimate, threads)
        estimate += recorded - explained + np.float32(no_light)
        return estimate
