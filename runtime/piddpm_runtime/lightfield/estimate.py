"""The first estimate, which the dictionaries start from: Richardson-Lucy with momentum and an edge-keeping prior.

The prior's weight follows the misfit to the frame, which holds the noise and whatever the PSF gets wrong. So it needs
neither the camera's gain nor tuning, and a frame twice as bright gives exactly twice the volume.
"""

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.prior import Prior
from piddpm_runtime.physics.light_field import WeightedProjector
from piddpm_runtime.run import Run

ITERATIONS = 50
MOST_ITERATIONS = 10_000
NOISE_DB = (15, 38)  # The range of the frames' PSNR in training. Stored dictionaries depend on it.
DAMPING = 0.02  # A voxel that sends the camera less than this share of its light moves slowly.


def first_estimate(frames: np.ndarray, operator: WeightedProjector, iterations: int, run: Run = Run()) -> np.ndarray:
    """(N, Z, Y, X) volumes from (N, Y, X) rectified frames. No frame affects another.

    A saturated pixel asks for no less light than it shows.
    """
    project, weights, saturated = operator.projector, operator.weights, operator.saturated
    scales = np.sqrt(np.mean(np.square(frames, dtype=float), axis=(1, 2), keepdims=True)).astype(np.float32)
    frames = frames / np.where(scales, scales, 1)
    pedestals = _pedestal(frames)
    lifted = np.maximum(frames + pedestals * weights, 0)
    sensitivity = project.adjoint(weights) + DAMPING
    estimates = project.adjoint(frames) / sensitivity
    estimates = np.maximum(estimates * (frames[0].size / estimates[0].size), 1e-3 * _light(frames))
    starts, priors = estimates, [Prior(estimate.shape) for estimate in estimates]
    weights = np.broadcast_to(weights, frames.shape)
    for iteration in range(iterations):
        run.stop_if_cancelled()
        expected = np.maximum(project(starts), 0)
        if saturated is not None:
            shown = np.maximum(frames[saturated], 0) / weights[saturated]
            expected[saturated] = np.minimum(expected[saturated], shown)
        updated = np.maximum(project.adjoint(lifted / (expected + pedestals)) + DAMPING, 0) * starts / sensitivity
        for number, prior in enumerate(priors):
            if iteration % 4 == 0:
                misfit = frames[number] - weights[number] * expected[number]
                counts = np.vdot(weights[number], expected[number] + pedestals[number])
                prior.adapt(estimates[number], float(np.vdot(misfit, misfit) / counts))
            updated[number] = prior.smooth(updated[number])
        momentum = min(iteration / (iteration + 2), 0.95)
        starts, estimates = np.maximum(updated + momentum * (updated - estimates), 0.3 * updated), updated
    return estimates * scales[..., None]


def clarity(frames: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each frame, the PSNR of its fit: 0 at the noisiest that is trained for, and 1 from the cleanest on."""
    misfit = np.sqrt(np.mean(np.square(frames - expected, dtype=float), axis=(1, 2)))
    psnr_db = 20 * np.log10(np.maximum(expected.max(axis=(1, 2)) / (misfit + 1e-30), 1))
    return np.interp(psnr_db, NOISE_DB, (0, 1)).astype(np.float32)


def check_iterations(iterations: int) -> None:
    """Refuse too few or too many."""
    if not 1 <= iterations <= MOST_ITERATIONS:
        raise InputError(f"Give 1 to {MOST_ITERATIONS} iterations, not {iterations}.")


def _pedestal(frames: np.ndarray) -> np.ndarray:
    """A level for each frame that lifts its read noise above zero. Clipping the noise would add a false haze."""
    below = np.square(np.minimum(frames, 0), dtype=float).sum(axis=(1, 2), keepdims=True)
    noise = np.sqrt(below / np.maximum((frames < 0).sum(axis=(1, 2), keepdims=True), 1))
    return (2 * noise + 1e-3 * _light(frames)[..., 0]).astype(np.float32)


def _light(frames: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(frames).mean(axis=(1, 2)), 1e-4).reshape(-1, 1, 1, 1)
