"""From a camera's frame to one with whole lenslets, no offset and an even response."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import finite
from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield import archive
from piddpm_runtime.lightfield.grid import Grid, aligned_grid, find_grid
from piddpm_runtime.lightfield.optics import Optics
from piddpm_runtime.lightfield.psf import white_lenslet

WIDE = 32  # Lenslets a side. In a narrower field, too much of the steep light leaves by the edges.
UNLIKE = 0.2  # The mean difference between two lenslets' images, as a share of their light.


@dataclass(frozen=True, eq=False)
class Calibration:
    """One camera behind one lenslet array.

    `dark` is a frame or a single level, or None until one is known. `response` is the rectified white image over
    the one that the PSF predicts, or None if it is even.
    """

    optics: Optics
    shape: tuple[int, ...]
    grid: Grid
    dark: np.ndarray | None = None
    response: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        rectified = self.grid.rows * self.optics.views, self.grid.columns * self.optics.views
        if self.dark is not None and self.dark.shape not in ((), self.shape):
            raise InputError(f"The dark frame has {self.dark.shape} pixels, but the others have {self.shape}.")
        if self.response is not None and self.response.shape != rectified:
            raise InputError("The calibration's flat field does not fit its grid.")

    @cached_property
    def weights(self) -> np.ndarray:
        """The share of the predicted light that each rectified pixel records: 0 beyond the camera's edge."""
        y, x = self.grid.places(self.optics.views)
        inside = (abs(y - (self.shape[0] - 1) / 2) <= self.shape[0] / 2) & (
            abs(x - (self.shape[1] - 1) / 2) <= self.shape[1] / 2
        )
        return (inside * (1 if self.response is None else np.minimum(self.response, 1))).astype(np.float32)

    def rectify(self, frame: np.ndarray) -> np.ndarray:
        """Counts above the dark level, with `optics.views` pixels across each lenslet. They estimate `weights` · Hx.

        A pixel that responds more than predicted is scaled down. One that responds less is given less weight in
        place of a gain, which would raise its noise.
        """
        if frame.shape != self.shape:
            raise InputError(f"The frame has {frame.shape} pixels, but the calibration has {self.shape}.")
        counts = finite(frame) if self.dark is None else finite(frame) - self.dark
        if self.grid != aligned_grid(self.shape, self.optics) or self.grid.pitch != self.optics.views:
            pixels = self.grid.pitch / self.optics.views
            if pixels > 1.1:  # Widen each pixel to the spread of the larger one that it is sampled for.
                counts = ndimage.gaussian_filter(counts, max(((pixels**2 - 1) / 12) ** 0.5, 0.4))
            counts = pixels**2 * ndimage.map_coordinates(counts, self.grid.places(self.optics.views), mode="nearest")
        return counts * (self.weights > 0) / (1 if self.response is None else np.maximum(self.response, 1))

    def with_offset_of(self, frame: np.ndarray) -> "Calibration":
        """With the dark level that the shadows between a frame's dimmest lenslets show, if there is none yet.

        A given one is kept, unless those shadows lie plainly below it: no light is negative.
        """
        bare, views = replace(self, response=None), self.optics.views
        blocks = self.grid.rows, views, self.grid.columns, views
        whole = bare.weights.reshape(blocks).min(axis=(1, 3)) > 0
        cells = bare.rectify(frame).reshape(blocks).swapaxes(1, 2) / (self.grid.pitch / views) ** 2
        light = ndimage.uniform_filter(cells.mean(axis=(2, 3)), 3)
        dim = whole & (light <= np.median(light[whole]))
        response = np.ones(blocks) if self.response is None else self.response.reshape(blocks)
        expected, found = white_lenslet(self.optics) * response.swapaxes(1, 2)[dim].mean(axis=0), cells[dim]
        shadow, lit = expected <= np.quantile(expected, 0.1), expected >= np.median(expected)
        darkest = found[:, shadow].mean()
        slope = (found[:, lit].mean() - darkest) / (expected[lit].mean() - expected[shadow].mean())
        offset = np.array(darkest - max(slope, 0) * expected[shadow].mean(), np.float32)
        if self.dark is None:
            return replace(self, dark=np.asarray(np.maximum(offset, min(frame.min(), 0)), np.float32))
        if darkest >= -found[:, shadow].std():
            return self
        note = f"The frames are darker than the dark level, which was lowered by {-offset:.3g} counts to fit them."
        return replace(self, dark=np.asarray(self.dark + offset), notes=(note,))

    def save(self, path: Path | str) -> None:
        facts = {"optics": asdict(self.optics), "shape": self.shape, "grid": asdict(self.grid)}
        arrays = {name: array for name in ("dark", "response") if (array := getattr(self, name)) is not None}
        archive.save(Path(path), "calibration", facts, arrays)

    @classmethod
    def load(cls, path: Path | str, optics: Optics | None = None) -> "Calibration":
        """A calibration made for other `optics` is refused."""

        def build(facts: dict[str, Any], arrays: archive.Arrays) -> Calibration:
            geometry = Optics(**facts["optics"]), tuple(facts["shape"]), Grid(**facts["grid"])
            return cls(*geometry, arrays.get("dark"), arrays.get("response"))

        calibration = archive.load(Path(path), "calibration", build)
        archive.refuse_other(f"calibration {path}", calibration.optics, optics or calibration.optics)
        return calibration


def calibrate(
    optics: Optics,
    frame: np.ndarray | None = None,
    *,
    white: np.ndarray | None = None,
    dark: np.ndarray | float | None = None,
) -> Calibration:
    """Find the grid in the `white` image, or else in a `frame` of the sample, such as the mean of a series.

    Without `dark`, which is a frame or the camera's offset, the offset is estimated from `frame`.
    """
    image = frame if white is None else white
    if image is None or image.ndim != 2:
        raise InputError("Calibration needs a white image or a frame, as one plane.")
    if frame is not None and frame.shape != image.shape:
        raise InputError(f"The white image has {image.shape} pixels, but the frames have {frame.shape}.")
    grid = find_grid(finite(image), optics, white=white is not None)
    calibration = Calibration(optics, image.shape, grid, None if dark is None else finite(np.asarray(dark)))
    if white is not None:
        found = np.maximum(calibration.rectify(white), 0)
        predicted = np.tile(white_lenslet(optics), (grid.rows, grid.columns))
        if not found.sum() > 0.5 * np.abs(calibration.rectify(white)).sum():
            raise InputError("The white image is no brighter than the dark frame.")
        scale = float(np.vdot(predicted, calibration.weights) / found.sum())
        calibration = replace(calibration, response=found * scale / predicted)
    if frame is None:
        return calibration
    calibration = calibration.with_offset_of(frame)
    return _with_pupil_of(frame, calibration) if white is None else calibration


def _with_pupil_of(frame: np.ndarray, calibration: Calibration) -> Calibration:
    """With the response that the frame's mean lenslet shows, if that is plainly not the PSF's.

    Dye shines equally in all directions, so over a wide field the mean lenslet of any sample is the white image's.
    A difference that is left in can only be explained by a grid of light in the focal plane.
    """
    grid, views, predicted = calibration.grid, calibration.optics.views, white_lenslet(calibration.optics)
    if min(grid.rows, grid.columns) < WIDE:
        return calibration
    cells = calibration.rectify(frame).reshape(grid.rows, views, grid.columns, views)
    even, odd = (cells[start::2].mean(axis=(0, 2), dtype=float) for start in (0, 1))
    found, noise = np.maximum(even + odd, 0), np.abs(even - odd).mean()
    if np.abs(found - found.mean() * predicted).mean() <= max(UNLIKE * found.mean(), 3 * noise):
        return calibration
    response = np.tile(found / found.mean() / predicted, (grid.rows, grid.columns)).astype(np.float32)
    note = "The lenslets are not lit as the optics predict, so their mean was used as a white image."
    return replace(calibration, response=response, notes=(*calibration.notes, note))
