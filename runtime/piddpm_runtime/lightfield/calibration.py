"""From a camera's frame to one with whole lenslets, no offset and an even response."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import single
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.inpainting import inpaint
from piddpm_runtime.estimation.noise import block_means, fit_noise_line, noise_levels
from piddpm_runtime.lightfield import archive
from piddpm_runtime.lightfield.grid import Grid, aligned_grid
from piddpm_runtime.lightfield.optics import Optics
from piddpm_runtime.physics.noise import PoissonGaussian

TOUCHED = 0.1  # The share of a rectified pixel that may come from camera pixels that are not data.


@dataclass(frozen=True, eq=False)
class Calibration:
    """One camera behind one lenslet array.

    `dark` is a frame or a single level, or None until one is known. `response` is the rectified white image over
    the one that the PSF predicts, or None if it is even. `defects` masks the camera's pixels that always read high.
    """

    optics: Optics
    shape: tuple[int, ...]
    grid: Grid
    dark: np.ndarray | None = None
    response: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    defects: np.ndarray | None = None

    def __post_init__(self) -> None:
        rectified = self.grid.rows * self.optics.views, self.grid.columns * self.optics.views
        if self.dark is not None and self.dark.shape not in ((), self.shape):
            raise InputError(f"The dark frame has {self.dark.shape} pixels, but the others have {self.shape}.")
        if self.response is not None and self.response.shape != rectified:
            raise InputError("The calibration's flat field does not fit its grid.")
        if self.defects is not None and (self.defects.shape, self.defects.dtype) != (self.shape, bool):
            raise InputError("The calibration's hot pixels do not fit its frames.")

    @cached_property
    def weights(self) -> np.ndarray:
        """The share of the predicted light that each rectified pixel records: 0 beyond the camera's edge."""
        y, x = self.grid.places(self.optics.views)
        inside = (abs(y - (self.shape[0] - 1) / 2) <= self.shape[0] / 2) & (
            abs(x - (self.shape[1] - 1) / 2) <= self.shape[1] / 2
        )
        return np.where(inside, 1 if self.response is None else np.minimum(self.response, 1), 0).astype(np.float32)

    def rectify(self, frame: np.ndarray) -> np.ndarray:
        """Counts above the dark level, with `optics.views` pixels across each lenslet. They estimate `weights` · Hx.

        A pixel that responds more than predicted is scaled down. One that responds less is given less weight in
        place of a gain, which would raise its noise. Where the frame has NaN, so has the result.
        """
        counts = self.above_dark(frame)
        if self._resamples:
            lost = np.isnan(counts)
            counts = self._scale**2 * self._resampled(inpaint(counts, lost) if lost.any() else counts, order=3)
            counts[self.touched(lost)] = np.nan
        return np.where(self.weights > 0, counts, 0) / (1 if self.response is None else np.maximum(self.response, 1))

    def measure_noise(self, frames: Sequence[np.ndarray]) -> PoissonGaussian:
        """The noise line of these frames once they are rectified, which puts its floor at 0. NaN is left out.

        It is measured on the camera's own pixels, because resampling hides noise by sharing it among neighbours.
        """
        planes = np.stack([self.above_dark(frame) for frame in frames])
        camera = fit_noise_line(0.0, noise_levels(planes, block_means(planes)))
        return replace(camera, floor_variance=self._scale**2 * camera.floor_variance)

    def above_dark(self, frame: np.ndarray) -> np.ndarray:
        """A camera's frame in float32 counts above the dark level."""
        self.check(frame)
        return single(frame) if self.dark is None else single(frame) - self.dark

    def touched(self, mask: np.ndarray) -> np.ndarray:
        """The rectified pixels that draw on a mask of the camera's."""
        if not mask.any():
            return np.zeros(self.weights.shape, bool)
        return self._resampled(mask.astype(np.float32), order=1) > TOUCHED if self._resamples else mask

    def check(self, frame: np.ndarray) -> None:
        """Refuse a frame of another shape."""
        if frame.shape != self.shape:
            raise InputError(f"The frame has {frame.shape} pixels, but the calibration has {self.shape}.")

    @property
    def _scale(self) -> float:
        """Camera pixels across a rectified one."""
        return self.grid.pitch / self.optics.views

    @property
    def _resamples(self) -> bool:
        return self.grid != aligned_grid(self.shape, self.optics) or self._scale != 1

    def _resampled(self, image: np.ndarray, order: int) -> np.ndarray:
        if self._scale > 1.1:  # Widen each pixel to the spread of the larger one that it is sampled for.
            image = ndimage.gaussian_filter(image, max(((self._scale**2 - 1) / 12) ** 0.5, 0.4))
        return ndimage.map_coordinates(image, self.grid.places(self.optics.views), order=order, mode="nearest")

    def save(self, path: Path | str) -> None:
        """Write a .npz file, with all but the notes."""
        facts = {"optics": asdict(self.optics), "shape": self.shape, "grid": asdict(self.grid)}
        arrays = {name: array for name in ("dark", "response", "defects") if (array := getattr(self, name)) is not None}
        archive.save(Path(path), "calibration", facts, arrays)

    @classmethod
    def load(cls, path: Path | str, optics: Optics | None = None) -> "Calibration":
        """A calibration made for other `optics` is refused."""

        def build(facts: dict[str, Any], arrays: archive.Arrays) -> Calibration:
            geometry = Optics(**facts["optics"]), tuple(facts["shape"]), Grid(**facts["grid"])
            return cls(*geometry, arrays.get("dark"), arrays.get("response"), defects=arrays.get("defects"))

        calibration = archive.load(Path(path), "calibration", build)
        archive.refuse_other(f"calibration {path}", calibration.optics, optics or calibration.optics)
        return calibration
