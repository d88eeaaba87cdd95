"""From camera frames to volumes, set up once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod
from threading import Lock
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.calibration import Calibration
from piddpm_runtime.lightfield.dictionary import Dictionary
from piddpm_runtime.lightfield.estimate import ITERATIONS, check_iterations, clarity, first_estimate
from piddpm_runtime.lightfield.optics import Voxels
from piddpm_runtime.lightfield.projection import Projector, check_size, projector
from piddpm_runtime.lightfield.screening import Screened, Tally, screen
from piddpm_runtime.lightfield.training import Progress, default_dictionary
from piddpm_runtime.lightfield.unseen import UNSEEN
from piddpm_runtime.methods.classical import richardson_lucy
from piddpm_runtime.notes import NoteLog

METHODS = {"dilfm": ITERATIONS, "richardson-lucy": 30}  # With their usual iterations.
MARGIN = 3  # Lenslets solved for beyond each edge, so that light from outside the field does not pile up on it.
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
        progress: Progress = lambda share: None,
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
        check_size(calibration.optics, voxels, self._lenslets)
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
        volumes, tallies = self.counted(frames.reshape(-1, *frames.shape[-2:]))
        self._log([*self.calibration.notes, *sum(tallies, Tally()).notes])
        return volumes.reshape(*frames.shape[:-2], *self.shape)

    def counted(self, frames: np.ndarray) -> tuple[np.ndarray, list[Tally]]:
        """The volumes of (N, Y, X) frames, and what was left out of each."""
        volumes, tallies = np.zeros((len(frames), *self.shape), np.float32), []
        for start in range(0, len(frames), self.batch):
            screened = self._screened(frames[start : start + self.batch])
            tallies += [each.tally for each in screened]
            if used := {number: each for number, each in enumerate(screened, start) if each.weights.any()}:
                volumes[list(used)] = self._volumes(list(used.values()))
        return volumes, tallies

    def cropped(self, estimate: np.ndarray) -> np.ndarray:
        margin = MARGIN * self.voxels.per_lenslet
        return estimate[..., margin:-margin, margin:-margin]

    def estimates(self, frames: np.ndarray) -> np.ndarray:
        """The volumes of (N, Y, X) frames before any dictionary, with a margin around them."""
        return self._estimates(self._screened(frames))

    def refined(self, frames: np.ndarray, estimates: np.ndarray, dictionary: Dictionary) -> np.ndarray:
        """Their `estimates` with a dictionary's detail."""
        return self._refined(self._screened(frames), estimates, dictionary)

    def prepared(self, frame: np.ndarray) -> np.ndarray:
        """A camera's frame as `operator` would give it."""
        return self._padded([screen(frame, self.calibration).counts])[0]

    @property
    def operator(self) -> "Weighted":
        optics = self.calibration.optics
        with _building:
            if self._projector is None:
                self._projector = projector(optics, self.voxels, self._lenslets, threads=self._threads)
        return Weighted(self._projector, np.pad(self.calibration.weights, MARGIN * optics.views))

    def _screened(self, frames: np.ndarray) -> list[Screened]:
        return [screen(frame, self.calibration) for frame in frames]

    def _padded(self, images: Sequence[np.ndarray]) -> np.ndarray:
        margin = (MARGIN * self.calibration.optics.views,) * 2
        return np.pad(np.stack(images), [(0, 0), margin, margin])

    def _problem(self, frames: Sequence[Screened]) -> tuple[np.ndarray, "Weighted"]:
        """The frames' counts, and the operator that gives them."""
        counts, usual = self._padded([frame.counts for frame in frames]), self.operator
        whole = all(np.array_equal(frame.weights, self.calibration.weights) for frame in frames)
        weights = usual.weights if whole else self._padded([frame.weights for frame in frames])
        saturated = self._padded([frame.saturated for frame in frames])
        if not saturated.any():
            return counts, Weighted(usual.project, weights)
        return counts, Weighted(usual.project, weights, saturated, counts[saturated])

    def _volumes(self, frames: Sequence[Screened]) -> np.ndarray:
        estimates = self._estimates(frames)
        volumes = self.cropped(self._refined(frames, estimates, self.dictionary) if self.dictionary else estimates)
        volumes = np.abs(volumes)  # Clipping can leave the sign that marks an unseen voxel.
        for volume, frame in zip(volumes, frames, strict=True):
            if frame.tally.missing or frame.tally.saturated:
                seen, usual = self.operator.project.adjoint(self._padded([frame.weights, self.calibration.weights]))
                volume[self.cropped(seen < LEAST_SEEN * usual)] = UNSEEN
        return volumes

    def _estimates(self, frames: Sequence[Screened]) -> np.ndarray:
        counts, operator = self._problem(frames)
        if self.method == "dilfm":
            return first_estimate(counts, operator.project, self.iterations, operator.weights, operator.saturated)
        return next(islice(richardson_lucy(counts, operator), self.iterations - 1, None))

    def _refined(self, frames: Sequence[Screened], estimates: np.ndarray, dictionary: Dictionary) -> np.ndarray:
        margin = slice(start := MARGIN * self.calibration.optics.views, -start)
        counts, operator = self._problem(frames)
        clarities = clarity(counts[:, margin, margin], operator(estimates)[:, margin, margin]).tolist()
        return np.stack([dictionary.refine(*pair) for pair in zip(estimates, clarities, strict=True)])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_projector": None, "_threads": 1}  # It is quicker to rebuild than to send.


@dataclass(frozen=True)
class Weighted:
    """A projector whose pixels each record a share of their light. The `saturated` ones stop at their `ceilings`."""

    project: Projector
    weights: np.ndarray
    saturated: np.ndarray | None = None
    ceilings: np.ndarray | float = np.inf

    def __call__(self, volumes: np.ndarray, /) -> np.ndarray:
        frames = self.weights * self.project(volumes)
        if self.saturated is not None:
            frames[self.saturated] = np.minimum(frames[self.saturated], self.ceilings)
        return frames

    def adjoint(self, frames: np.ndarray, /) -> np.ndarray:
        return self.project.adjoint(self.weights * frames)
