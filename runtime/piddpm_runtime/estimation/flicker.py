"""Lamp flicker and bleaching between the slices of a stack."""

from itertools import product, starmap

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import single
from piddpm_runtime.estimation.gaps import find_gaps
from piddpm_runtime.estimation.noise import BLOCK, block_means

LEAST_FLICKER = 0.005  # RMS, as a share of the signal.
LEAST_BLEACHING = 0.1  # Over the whole stack.
FEWEST_JUDGED_SLICES = 8
LEAST_LIGHT = 0.05  # Of the brightest place. Empty space shows nothing of the lamp.
MOST_CELLS = 256  # Along a side.


def slice_gains(patches: np.ndarray, hazy: bool) -> tuple[np.ndarray, list[str]]:
    """How much brighter each slice was lit than the average, and the names of the faults that are plainly there.

    `patches` is (Z, N): the mean signal in parts of each slice. A fault scales all parts alike; a specimen does not.
    Slices that were not measured are NaN.
    """
    if (blank := np.isnan(patches).any(axis=1)).any():
        gains, taken = np.ones(len(patches)), np.flatnonzero(~blank)
        if not taken.size:
            return gains, []
        # Closing up a gap in the middle would make a jump.
        span = np.arange(taken[0], taken[-1] + 1)
        gains[span], found = slice_gains(np.array([np.interp(span, taken, part[taken]) for part in patches.T]).T, hazy)
        return gains, found
    slices, gains = len(patches), np.ones(len(patches))
    faults: list[str] = []
    if slices < FEWEST_JUDGED_SLICES or patches.shape[1] < 4 or not (patches > 0).all():
        return gains, faults
    logs, z = np.log(patches), np.arange(slices)
    # The optics smooth everything along z, so what jumps from slice to slice in all parts at once is the lamp.
    jumps = np.diff(logs, 2, axis=0)
    common = np.median(jumps, axis=1)
    spread = 1.48 * np.median(np.abs(jumps - common[:, None]))
    jagged = common[1:] @ common[:-1] < -0.3 * common @ common
    if jagged and common.std() > max(6**0.5 * LEAST_FLICKER, 2 * spread):
        lit = np.concatenate([[0], np.median(np.diff(logs, axis=0), axis=1).cumsum()])
        lit -= np.polyval(np.polyfit(z, lit, 2), z)
        gains *= np.exp(lit - ndimage.gaussian_filter1d(lit, 8 if hazy else 2))
        faults.append("lamp flicker")
    # Only a widefield collects the same light in every slice, so only there can bleaching be told from the specimen.
    total = np.log(patches.mean(axis=1) / gains)
    line = np.polyfit(z, total, 1)
    steady = np.var(total - np.polyval(line, z)) < 0.03 * np.var(total)
    everywhere = np.mean(np.polyfit(z, logs, 1)[0] < 0.3 * line[0]) >= 0.85
    if hazy and steady and everywhere and -line[0] * slices > LEAST_BLEACHING:
        gains *= np.exp(line[0] * z)
        faults.append("bleaching")
    totals = patches.mean(axis=1)
    return gains * (totals / gains).sum() / totals.sum(), faults


def cell_means(plane: np.ndarray, has_gaps: bool = False) -> np.ndarray:
    """The means of a slice's small squares. One with missing pixels is NaN."""
    plane = single(plane)
    if has_gaps and (gaps := find_gaps(plane[None])):
        plane = np.where(gaps.missing[0], np.float32("nan"), plane)
    return block_means(
        plane, max(BLOCK if min(plane.shape) >= 4 * BLOCK else BLOCK // 2, max(plane.shape) // MOST_CELLS)
    )


def lit_patches(cells: np.ndarray) -> np.ndarray:
    """(Z, N): the means of a 4 x 4 grid over the rows and columns of (Z, Y, X) cells that hold the specimen."""
    measured = ~np.isnan(cells).all(axis=(1, 2))
    projection = cells[measured].mean(axis=0, dtype=float) if measured.any() else cells[0]
    if min(projection.shape) < 4 or np.isnan(projection).all():
        return cells.mean(axis=(1, 2))[:, None]
    # The erosion takes out hot pixels.
    heights = ndimage.grey_erosion(np.nan_to_num(projection - np.nanmin(projection)), 2)
    lit = ndimage.binary_dilation(heights >= LEAST_LIGHT * heights.max(), iterations=2) & ~np.isnan(projection)
    rows, columns = (np.array_split(np.flatnonzero(lit.any(axis=axis)), 4) for axis in (1, 0))
    parts = [part for part in starmap(np.ix_, product(rows, columns)) if lit[part].any()]
    return np.stack([cells[:, *part][:, lit[part]].mean(axis=1, dtype=float) for part in parts], axis=1)
