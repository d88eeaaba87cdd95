"""From camera frames to volumes, set up once."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from threading import Lock
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.calibration import Calibration
from piddpm_runtime.lightfield.dictionary import Dictionary
from piddpm_runtime.lightfield.dilfm import DiLFM
from piddpm_runtime.lightfield.estimate import ITERATIONS, check_iterations
from piddpm_runtime.lightfield.optics import Voxels
from piddpm_runtime.lightfield.projection import fitting_core, projector
from piddpm_runtime.lightfield.screening import Omissions, RectifiedFrame, screen
from piddpm_runtime.lightfield.training import default_dictionary
from piddpm_runtime.lightfield.unseen import UNSEEN
from piddpm_runtime.methods.classical import RichardsonLucy
from piddpm_runtime.notes import NoteLog
from piddpm_runtime.physics.light_field import MARGIN, LightFieldPhysics, cropped, padded
from piddpm_runtime.physics.projector import Projector
from piddpm_runtime.run import Run

METHODS = {"dilfm": ITERATIONS, "richardson-lucy": 30}  # With their usual iterations.
BATCH_VOXELS = 2**22  # Up to four frames are projected together, while they have no more voxels than these.
MOST_VOXELS = 2**27  # Of one volume. DiLFM needs about 150 bytes for each.
LEAST_SEEN = 0.2  # The share of a voxel's usual light that must fall on measured pixels.

_building = Lock()


class Reconstructor:
    """Turns (..., Y, X) camera frames into (..., Z, Y, X) float32 volumes.

    A voxel holds the counts that it sends to the camera, so all frames of a series share one scale. Pixels that hold
    no measurement and defects are left out, and counted in the `piddpm` log. A blank frame's volume is zero.

    Args:
        method: "dilfm" or "richardson-lucy".
        dictionary: From `train`. Without one, DiLFM trains one on first use, and caches it.
        iterations: Of Richardson-Lucy, or of DiLFM's first estimate.
        threads: For the PSF and for training.
        progress: Is told each finished share of the training.
    """

    def __init__(
        self,
        calibration: Calibration,
        voxels: Voxels,
        *,
        method: str = "dilfm",
        dictionary: Dictionary | None = None,
        iterations: int | None = None,
        threads: int = 1,
        progress: Callable[[float], object] = lambda share: None,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"The method {method!r} is not known. Give one of {', '.join(METHODS)}.")
        if calibration.dark is None:
            raise InputError("The calibration has no dark level. Give it `dark`, or a frame to estimate that from.")
        if iterations is None:
            iterations = dictionary.iterations if dictionary else METHODS[method]
        check_iterations(iterations)
        self.calibration, self.voxels, self.method, self.iterations = calibration, voxels, method, iterations
        self._threads, self._log = threads, NoteLog()
        self._projector: Projector | None = None
        self._lenslets = calibration.grid.rows + 2 * MARGIN, calibration.grid.columns + 2 * MARGIN
        fitting_core(calibration.optics, voxels, self._lenslets)
        if prod(self.shape) > MOST_VOXELS:
            raise InputError(
                f"A volume of {self.shape} has over {MOST_VOXELS:,} voxels. "
                "Crop the frames, or take fewer depths or fewer voxels a lenslet."
            )
        if dictionary:
            if method != "dilfm":
                raise InputError(f"A dictionary belongs to the dilfm method, not to {method}.")
            dictionary.check(calibration.optics, voxels)
            if dictionary.iterations != iterations:
                raise InputError(f"The dictionary was made for {dictionary.iterations} iterations, not {iterations}.")
        elif method == "dilfm":
            dictionary = default_dictionary(calibration.optics, voxels, iterations, threads, progress)
        self.dictionary = dictionary
        self._method = DiLFM(dictionary) if dictionary else RichardsonLucy(iterations)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one volume."""
        grid, fine = self.calibration.grid, self.voxels.per_lenslet
        return len(self.voxels.depths_um), grid.rows * fine, grid.columns * fine

    @property
    def batch(self) -> int:
        """How many frames are best given at a time."""
        return min(max(BATCH_VOXELS // prod(self.shape), 1), 4)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        frames = np.asarray(frames)
        if frames.ndim < 2:
            raise InputError(f"A frame has two axes, not the shape {frames.shape}.")
        volumes, omissions = self.counted(frames.reshape(-1, *frames.shape[-2:]))
        self._log([*self.calibration.notes, *sum(omissions, Omissions()).notes])
        return volumes.reshape(*frames.shape[:-2], *self.shape)

    def counted(self, frames: np.ndarray, run: Run = Run()) -> tuple[np.ndarray, list[Omissions]]:
        """The volumes of (N, Y, X) frames, and what was left out of each. `run` can cancel the work."""
        volumes, omissions = np.zeros((len(frames), *self.shape), np.float32), []
        for start in range(0, len(frames), self.batch):
            rectified = [screen(frame, self.calibration) for frame in frames[start : start + self.batch]]
            omissions += [each.omitted for each in rectified]
            if used := {number: each for number, each in enumerate(rectified, start) if each.weights.any()}:
                volumes[list(used)] = self._volumes(list(used.values()), run)
        return volumes, omissions

    def counts_and_physics(self, frames: Sequence[RectifiedFrame]) -> tuple[np.ndarray, LightFieldPhysics]:
        """All that a method is given of some frames from `screen`."""
        calibration, views = self.calibration, self.calibration.optics.views
        alike = all(np.array_equal(frame.weights, calibration.weights) for frame in frames)
        weights = padded(calibration.weights if alike else np.stack([frame.weights for frame in frames]), views)
        counts = padded(np.stack([frame.counts for frame in frames]), views)
        saturated = padded(np.stack([frame.saturated for frame in frames]), views)
        noise = partial(calibration.measure_noise, [frame.pixels for frame in frames])
        return counts, LightFieldPhysics.of_frames(self._built_projector(), counts, weights, saturated, noise)

    def _volumes(self, frames: Sequence[RectifiedFrame], run: Run) -> np.ndarray:
        counts, physics = self.counts_and_physics(frames)
        volumes = cropped(self._method(counts, physics, physics.window, run)["image"], self.voxels.per_lenslet)
        volumes = np.abs(volumes)  # Clipping can leave the sign that marks an unseen voxel.
        for volume, frame in zip(volumes, frames, strict=True):
            if frame.omitted.missing or frame.omitted.saturated:
                volume[self._unseen(frame)] = UNSEEN
        return volumes

    def _unseen(self, frame: RectifiedFrame) -> np.ndarray:
        weights = padded(np.stack([frame.weights, self.calibration.weights]), self.calibration.optics.views)
        seen, usual = cropped(self._built_projector().adjoint(weights), self.voxels.per_lenslet)
        return seen < LEAST_SEEN * usual

    def _built_projector(self) -> Projector:
        with _building:
            if self._projector is None:
                self._projector = projector(self.calibration.optics, self.voxels, self._lenslets, threads=self._threads)
        return self._projector

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_projector": None, "_threads": 1}  # It is quicker to rebuild than to send.
