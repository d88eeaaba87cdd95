"""Measuring a calibration: the grid, the dark level, the flat field and the hot pixels."""

from dataclasses import replace

import numpy as np

from piddpm_runtime.arrays import finite
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.inpainting import inpaint
from piddpm_runtime.lightfield.calibration import Calibration
from piddpm_runtime.lightfield.defects import find_defects
from piddpm_runtime.lightfield.grid import Grid, find_grid, local_mean
from piddpm_runtime.lightfield.means import FrameMeans
from piddpm_runtime.lightfield.optics import Optics
from piddpm_runtime.lightfield.psf import white_lenslet
from piddpm_runtime.notes import Remark

WIDE = 32  # Lenslets a side. In a narrower field, too much of the steep light leaves by the edges.
PLAINLY = 3  # Standard deviations of a pixel's noise.
UNLIKE = 0.2  # The mean difference between two lenslets' images, as a share of their light.


def calibrate(
    optics: Optics,
    frame: np.ndarray | None = None,
    *,
    white: np.ndarray | None = None,
    dark: np.ndarray | float | None = None,
) -> Calibration:
    """Find the grid in the `white` image, or else in a `frame` of the sample. Each image may be a (T, Y, X) series.

    Without `dark`, which is an image or the camera's offset, the offset is estimated from `frame`.
    """

    def means_of(image: np.ndarray | None) -> FrameMeans | None:
        if image is None:
            return None
        if image.ndim not in (2, 3) or not image.size:
            raise InputError(f"Calibration takes (Y, X) images or (T, Y, X) series, not the shape {image.shape}.")
        return FrameMeans.of([image] if image.ndim == 2 else image, optics.pitch_pixels)

    unlit = None if dark is None else means_of(np.asarray(dark)) if np.ndim(dark) else float(dark)
    return from_means(optics, means_of(frame), means_of(white), unlit)


def from_means(
    optics: Optics, frames: FrameMeans | None, white: FrameMeans | None, dark: FrameMeans | float | None
) -> Calibration:
    """As `calibrate`, from series that have been read already."""
    if (shown := white or frames) is None:
        raise InputError("Calibration needs a white image or a frame.")
    shape = shown.lit.shape
    if frames and frames.lit.shape != shape:
        raise InputError(f"The white image has {shape} pixels, but the frames have {frames.lit.shape}.")
    calibration = Calibration(optics, shape, find_grid(shown.lit, optics, white=white is not None))
    if isinstance(dark, FrameMeans):
        calibration = _with_dark(calibration, dark)
    elif dark is not None:
        calibration = replace(calibration, dark=finite(np.asarray(dark)))
    if white:
        calibration = _with_white(calibration, white)
    return with_frames(calibration, frames, pupil=not white) if frames else _with_count_of_defects(calibration)


def with_frames(calibration: Calibration, frames: FrameMeans, *, pupil: bool = False) -> Calibration:
    """With the hot pixels and the dark level that a sample's frames show, and if asked their `pupil`."""
    calibration.check(frames.lit)
    if not frames.measured:
        if calibration.dark is not None:
            return _with_count_of_defects(calibration)
        note = "Every frame is blank, so their value was taken as the dark level."
        return _noted(replace(calibration, dark=np.array(frames.lit.max())), note)
    calibration = _with_defects_of(calibration, frames)
    image = _without_defects(calibration, frames)
    calibration = _with_offset_of(calibration, image, frames.empty)
    return _with_count_of_defects(_with_pupil_of(calibration, image) if pupil else calibration)


def _with_dark(calibration: Calibration, dark: FrameMeans) -> Calibration:
    grid = calibration.grid
    hot, image = find_defects(dark.quiet if dark.steady is None else dark.steady, grid), dark.quiet
    unusable = hot | np.isnan(_without_rays(image, dark, grid))
    calibration = replace(calibration, dark=inpaint(image, unusable), defects=hot if hot.any() else None)
    if not dark.measured:  # An even frame stands for a level.
        return calibration
    return _with_gaps_noted(calibration, dark, "dark")


def _with_white(calibration: Calibration, white: FrameMeans) -> Calibration:
    calibration, grid = _with_defects_of(calibration, white), calibration.grid
    cells = _cells(calibration, calibration.rectify(_without_defects(calibration, white)))
    # A gap takes the same view from the nearest lenslets, or else the nearest views.
    for axes in ((2, 3, 0, 1), (0, 1, 2, 3)):
        planes = cells.transpose(axes)
        if (lost := np.isnan(planes)).any():
            partly = lost.any(axis=(2, 3)) & ~lost.all(axis=(2, 3))
            if partly.any():
                planes[partly] = inpaint(planes[partly], lost[partly])
    counts = np.nan_to_num(cells).swapaxes(1, 2).reshape(calibration.weights.shape)
    found = np.maximum(counts, 0)
    if not found.sum() > 0.5 * np.abs(counts).sum():
        raise InputError("The white image is no brighter than the dark frame.")
    predicted = np.tile(white_lenslet(calibration.optics), (grid.rows, grid.columns))
    scale = float(np.vdot(predicted, calibration.weights) / found.sum())
    return _with_gaps_noted(replace(calibration, response=found * scale / predicted), white, "white")


def _with_defects_of(calibration: Calibration, means: FrameMeans) -> Calibration:
    """With the pixels that read high throughout a series."""
    if means.steady is None:
        return calibration
    hot = find_defects(calibration.above_dark(means.steady), calibration.grid)
    if not hot.any():
        return calibration
    return replace(calibration, defects=hot if calibration.defects is None else hot | calibration.defects)


def _without_defects(calibration: Calibration, means: FrameMeans) -> np.ndarray:
    """Its `lit` image, with NaN in their place."""
    image = _without_rays(means.lit, means, calibration.grid)
    if calibration.defects is not None:
        image = np.where(calibration.defects, np.float32("nan"), image)
    return np.where(find_defects(calibration.above_dark(image), calibration.grid), np.float32("nan"), image)


def _without_rays(image: np.ndarray, means: FrameMeans, grid: Grid) -> np.ndarray:
    """A mean dims a cosmic ray too much for it to be found there, but not so much that it does no harm."""
    return image if means.passing is None else np.where(find_defects(means.passing, grid), np.float32("nan"), image)


def _with_offset_of(calibration: Calibration, image: np.ndarray, empty: tuple[float, float] | None) -> Calibration:
    """With the dark level that the shadows between an image's dimmest lenslets show, if there is none yet.

    The level of `empty` frames prevails if it lies plainly higher, yet no higher than the shadows.
    A given dark level is kept, unless those shadows lie plainly below it: no light is negative.
    """
    bare, optics = replace(calibration, response=None), calibration.optics
    cells = _cells(bare, bare.rectify(image)) / (bare.grid.pitch / optics.views) ** 2
    measured = ~np.isnan(cells)
    shares = measured.mean(axis=(2, 3))
    inside = _cells(bare, bare.weights).min(axis=(2, 3)) > 0
    whole = inside & (shares >= shares[inside].max() / 2)
    light = local_mean(_measured_mean(cells, (2, 3)), shares > 0, 3)
    dim = whole & (light <= np.median(light[whole]))
    response = 1 if calibration.response is None else _cells(bare, calibration.response)[dim].mean(axis=0)
    expected, found, usable = white_lenslet(optics) * response, cells[dim], measured[dim].any(axis=0)
    if not usable.any():
        raise InputError("No whole lenslet of the frames holds a measurement.")
    low, middle = np.quantile(expected[usable], [0.1, 0.5])
    shadow, lit = usable & (expected <= low), usable & (expected >= middle)
    darkest, rise = np.nanmean(found[:, shadow]), expected[lit].mean() - expected[shadow].mean()
    slope = (np.nanmean(found[:, lit]) - darkest) / rise if rise else 0
    offset = np.array(darkest - max(slope, 0) * expected[shadow].mean(), np.float32)
    if calibration.dark is None:
        if empty and offset + PLAINLY * empty[1] < empty[0] < darkest + empty[1]:
            return replace(calibration, dark=np.array(empty[0], np.float32))
        return replace(calibration, dark=np.asarray(np.maximum(offset, min(np.nanmin(image), 0)), np.float32))
    if darkest >= -np.nanstd(found[:, shadow]):
        return calibration
    note = f"The frames are darker than the dark level, which was lowered by {-offset:.3g} counts to fit them."
    return _noted(replace(calibration, dark=np.asarray(calibration.dark + offset)), note)


def _with_pupil_of(calibration: Calibration, image: np.ndarray) -> Calibration:
    """With the response that the image's mean lenslet shows, if that is plainly not the PSF's.

    Dye shines equally in all directions, so over a wide field the mean lenslet of any sample is the white image's.
    A difference that is left in can only be explained by a grid of light in the focal plane.
    """
    grid, predicted = calibration.grid, white_lenslet(calibration.optics)
    if min(grid.rows, grid.columns) < WIDE:
        return calibration
    cells = _cells(calibration, calibration.rectify(image))
    measured = np.isnan(cells).mean(axis=(2, 3)) < 0.5
    if min(measured.any(axis=axis).sum() for axis in (0, 1)) < WIDE:  # Padding makes no field wider.
        return calibration
    even, odd = (_measured_mean(cells[start::2], (0, 1)) for start in (0, 1))
    found, noise = np.maximum(even + odd, 0), np.abs(even - odd).mean()
    if not np.abs(found - found.mean() * predicted).mean() > max(UNLIKE * found.mean(), 3 * noise):
        return calibration
    response = np.tile(found / found.mean() / predicted, (grid.rows, grid.columns)).astype(np.float32)
    note = "The lenslets are not lit as the optics predict, so their mean was used as a white image."
    return _noted(replace(calibration, response=response), note)


def _cells(calibration: Calibration, rectified: np.ndarray) -> np.ndarray:
    """As (row, column, y, x), by lenslet."""
    views = calibration.optics.views
    return rectified.reshape(calibration.grid.rows, views, calibration.grid.columns, views).swapaxes(1, 2)


def _measured_mean(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """NaN where every value is."""
    measured = ~np.isnan(values)
    counts = measured.sum(axis=axes)
    return values.sum(axis=axes, dtype=float, where=measured) / np.where(counts, counts, np.nan)


def _with_gaps_noted(calibration: Calibration, means: FrameMeans, kind: str) -> Calibration:
    if means.blank:
        calibration = _noted(calibration, Remark(f"{means.blank:,} blank {kind} frame(s) were left out."))
    if lost := np.count_nonzero(np.isnan(means.quiet)):
        note = f"{lost:,} pixel(s) of the {kind} image are missing or saturated, and were filled in from others."
        calibration = _noted(calibration, note)
    return calibration


def _with_count_of_defects(calibration: Calibration) -> Calibration:
    if calibration.defects is None:
        return calibration
    return _noted(calibration, Remark(f"{calibration.defects.sum():,} hot pixel(s) are left out of every frame."))


def _noted(calibration: Calibration, note: str) -> Calibration:
    return replace(calibration, notes=(*calibration.notes, note))
