"""Smoothing that keeps edges, to follow each Richardson-Lucy iteration.

It takes a few steps on the dual of a total-variation problem, weighted as Poisson noise asks. The penalty is quadratic
for gentle slopes, and is eased across the edges that a blurred copy of the estimate shows.
"""

import numpy as np
from scipy import ndimage

# These were tuned on generated beads and nuclei, as were the powers of the misfit that they grow by.
STRENGTH = 0.052
GENTLE = 0.055  # A slope, as a share of the local brightness per voxel, below which the penalty is quadratic.
EDGE = 0.16  # One above which it counts as an edge.
EDGE_RELIEF = 0.7
EDGE_BLUR = (0.4, 1.7, 1.7)  # Voxels.
AXIAL = 0.35  # The weight of differences between slices.
DUAL_STEPS = 3  # With fewer, the momentum makes noisy estimates oscillate.
STIFFNESS = 8 + 4 * AXIAL**2  # The largest eigenvalue of −divergence(gradient).
TINY = 1e-6  # For a frame whose RMS is 1.


class Prior:
    """Smooths the successive estimates of one volume.

    One-sided differences favour one diagonal, so the result is the mean of a forward and a backward smoothing.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.sides = [Side(shape, forward) for forward in (True, False)]

    def adapt(self, volume: np.ndarray, dispersion: float) -> None:
        """`dispersion` is the frame's squared misfit per count."""
        typical = float(np.vdot(volume, volume) / volume.sum())
        misfit = float(np.clip(10 * dispersion / typical, 1e-4, 10))
        local = ndimage.uniform_filter(ndimage.maximum_filter(volume, 3), (1, 3, 3)) / typical
        self.bound = STRENGTH * misfit**0.56 / np.sqrt(local + 0.3)
        self.leak = self.bound + GENTLE * misfit**-0.2 / STIFFNESS
        blurred = ndimage.gaussian_filter(volume, EDGE_BLUR, truncate=3) / typical
        for side in self.sides:
            side.find_edges(blurred, EDGE * misfit**0.25 * (local + 0.1))

    def smooth(self, volume: np.ndarray) -> np.ndarray:
        """The next estimate, smoothed. It stays above zero."""
        forward, backward = (side.change(volume, self.bound, self.leak) for side in self.sides)
        return np.maximum(volume * (1 + (forward + backward) / 2), TINY)


class Side:
    """Differences in one direction, with the dual variable that is carried from each estimate to the next."""

    def __init__(self, shape: tuple[int, ...], forward: bool) -> None:
        parts = (slice(1, None), slice(-1))[:: 1 if forward else -1]
        self.neighbours = [tuple((slice(None),) * axis + (part,) for part in parts) for axis in range(3)]
        self.dual, self.last = np.zeros((3, *shape), np.float32), np.zeros(shape, np.float32)

    def find_edges(self, blurred: np.ndarray, least: np.ndarray) -> None:
        """Note the direction across each edge. Slopes well under `least` are no edges."""
        slope = self._gradient(blurred)
        self.normal = slope * np.sqrt(EDGE_RELIEF / (_dot(slope, slope) + least**2))

    def change(self, volume: np.ndarray, bound: np.ndarray, leak: np.ndarray) -> np.ndarray:
        """The share of itself that each voxel should gain."""
        highest = volume.copy()
        for there, here in self.neighbours:
            np.maximum(highest[here], volume[there], out=highest[here])
        step = 1 / (STIFFNESS * highest + TINY)
        for _ in range(DUAL_STEPS):
            self.dual += step * self._along_edges(self._gradient(volume + volume * self.last))
            self.dual *= bound / np.maximum(np.sqrt(_dot(self.dual, self.dual)), leak)
            self.last = self._divergence(self._along_edges(self.dual))
        return self.last

    def _along_edges(self, field: np.ndarray) -> np.ndarray:
        across = self.normal * _dot(self.normal, field)
        return np.subtract(field, across, out=across)

    def _gradient(self, volume: np.ndarray) -> np.ndarray:
        field = np.zeros((3, *volume.shape), np.float32)
        for part, (there, here) in zip(field, self.neighbours, strict=True):
            np.subtract(volume[there], volume[here], out=part[here])
        field[0] *= AXIAL
        return field

    def _divergence(self, field: np.ndarray) -> np.ndarray:
        """Minus the adjoint of `_gradient`."""
        volume = np.zeros(field.shape[1:], np.float32)
        for part, (there, here) in zip((AXIAL * field[0], *field[1:]), self.neighbours, strict=True):
            volume[here] += part[here]
            volume[there] -= part[here]
        return volume


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", first, second)
