"""The first estimate, which the dictionaries start from: Richardson-Lucy with momentum and an edge-keeping prior.

Each iteration is followed by steps on the dual of a total-variation problem (Sawatzky et al.'s EM-TV). The penalty
is quadratic for gentle slopes, and almost absent across the edges that a smoothed copy of the estimate shows. Its
weight follows the misfit to the frame, which holds the noise and whatever the PSF gets wrong. So it needs neither
the camera's gain nor tuning, and a frame twice as bright gives exactly twice the volume.
"""

import numpy as np
from scipy import ndimage

from piddpm_runtime.classical import Operator
from piddpm_runtime.errors import InputError

ITERATIONS = 50
MOST_ITERATIONS = 10_000
# These were tuned on generated beads and nuclei, at a misfit of 1 in `Prior.adapt`'s units.
STRENGTH = 0.063
GENTLE = 0.08  # A slope, as a share of the local brightness per voxel, below which the penalty is quadratic.
EDGE = 0.1  # One above which it counts as an edge.
EDGE_RELIEF = 0.85
EDGE_BLUR = (0.4, 2, 2)  # Voxels.
AXIAL = 0.35  # The weight of differences between slices.
UNSEEN = 0.02  # A voxel that sends the camera less than this share of its light moves slowly.
TINY = 1e-6  # Of the frame's RMS.


class Prior:
    """Smooths the successive estimates of one volume, and carries its dual variable from each to the next."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.dual, self.change = np.zeros((3, *shape), np.float32), np.zeros(shape, np.float32)

    def adapt(self, volume: np.ndarray, dispersion: float) -> None:
        """`dispersion` is the frame's squared misfit per count."""
        typical = float(np.vdot(volume, volume) / volume.sum())
        misfit = float(np.clip(10 * dispersion / typical, 1e-4, 30))
        local = ndimage.uniform_filter(ndimage.maximum_filter(volume, 3), (1, 3, 3)) / typical
        self.bound = STRENGTH * np.sqrt(misfit / (local + 0.3))
        self.leak = 1 / (1 + GENTLE * misfit**-0.2 / _STIFFNESS / self.bound)
        slope = _gradient(ndimage.gaussian_filter(volume, EDGE_BLUR, truncate=3)) / typical
        self.normal = slope * np.sqrt(EDGE_RELIEF / (_dot(slope, slope) + (EDGE * misfit**0.25 * (local + 0.1)) ** 2))

    def smooth(self, volume: np.ndarray) -> np.ndarray:
        highest = volume.copy()
        for ahead, behind in _NEIGHBOURS:
            np.maximum(highest[behind], volume[ahead], out=highest[behind])
        step = 1 / (_STIFFNESS * highest + TINY)
        for _ in range(2):
            self.dual += step * self._along_edges(_gradient(volume + volume * self.change))
            self.dual *= 1 / np.maximum(np.sqrt(_dot(self.dual, self.dual)) / self.bound, 1 / self.leak)
            self.change = _divergence(self._along_edges(self.dual))
        return np.maximum(volume + volume * self.change, TINY)

    def _along_edges(self, field: np.ndarray) -> np.ndarray:
        return field - self.normal * _dot(self.normal, field)


def first_estimate(
    frames: np.ndarray, project: Operator, iterations: int = ITERATIONS, weights: np.ndarray | None = None
) -> np.ndarray:
    """(N, Z, Y, X) volumes from (N, Y, X) rectified frames of `weights` · Hx. No frame affects another."""
    weights = np.ones(frames.shape[1:], np.float32) if weights is None else weights
    scales = np.sqrt(np.mean(np.square(frames, dtype=float), axis=(1, 2), keepdims=True)).astype(np.float32)
    frames = frames / np.where(scales, scales, 1)
    pedestals = pedestal(frames)
    lifted = np.maximum(frames + pedestals * weights, 0)
    sensitivity = project.adjoint(weights) + UNSEEN
    estimates = project.adjoint(frames) / sensitivity
    estimates = np.maximum(estimates * (frames[0].size / estimates[0].size), 1e-3 * _light(frames))
    starts, priors = estimates, [Prior(sensitivity.shape) for _ in frames]
    for iteration in range(iterations):
        expected = np.maximum(project(starts), 0)
        updated = np.maximum(project.adjoint(lifted / (expected + pedestals)) + UNSEEN, 0) * starts / sensitivity
        for number, prior in enumerate(priors):
            if iteration % 4 == 0:
                misfit = frames[number] - weights * expected[number]
                counts = np.vdot(weights, expected[number] + pedestals[number])
                prior.adapt(estimates[number], float(np.vdot(misfit, misfit) / counts))
            updated[number] = prior.smooth(updated[number])
        momentum = min(iteration / (iteration + 2), 0.95)
        starts, estimates = np.maximum(updated + momentum * (updated - estimates), 0.3 * updated), updated
    return estimates * scales[..., None]


def check_iterations(iterations: int) -> None:
    if not 1 <= iterations <= MOST_ITERATIONS:
        raise InputError(f"Give 1 to {MOST_ITERATIONS} iterations, not {iterations}.")


def pedestal(frames: np.ndarray) -> np.ndarray:
    """A level for each frame that lifts its read noise above zero. Clipping the noise would add a false haze."""
    below = np.square(np.minimum(frames, 0), dtype=float).sum(axis=(1, 2), keepdims=True)
    noise = np.sqrt(below / np.maximum((frames < 0).sum(axis=(1, 2), keepdims=True), 1))
    return (2 * noise + 1e-3 * _light(frames)[..., 0]).astype(np.float32)


def _light(frames: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(frames).mean(axis=(1, 2)), 1e-20).reshape(-1, 1, 1, 1)


_STIFFNESS = 8 + 4 * AXIAL**2  # The largest eigenvalue of −divergence(gradient).
_NEIGHBOURS = [tuple((slice(None),) * axis + (part,) for part in (slice(1, None), slice(-1))) for axis in range(3)]


def _gradient(volume: np.ndarray) -> np.ndarray:
    field = np.zeros((3, *volume.shape), np.float32)
    for part, (ahead, behind) in zip(field, _NEIGHBOURS, strict=True):
        np.subtract(volume[ahead], volume[behind], out=part[behind])
    field[0] *= AXIAL
    return field


def _divergence(field: np.ndarray) -> np.ndarray:
    """Minus the adjoint of `_gradient`."""
    volume = np.zeros(field.shape[1:], np.float32)
    for part, (ahead, behind) in zip((AXIAL * field[0], *field[1:]), _NEIGHBOURS, strict=True):
        volume[behind] += part[behind]
        volume[ahead] -= part[behind]
    return volume


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", first, second)
