"""Lamp flicker and bleaching between the slices of a stack."""

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import single
from piddpm_runtime.optics.missing import find_gaps

LEAST_FLICKER = 0.005  # RMS, as a share of the signal.
LEAST_BLEACHING = 0.1  # Over the whole stack.
FEWEST_SLICES = 8


def slice_gains(patches: np.ndarray, hazy: bool) -> tuple[np.ndarray, list[str]]:
    """How much brighter each slice was lit than the average, and the names of the faults that are plainly there.

    `patches` is (Z, N): the mean signal in parts of each slice. A fault scales all parts alike; a specimen does not.
    Slices and parts that were not measured are NaN.
    """
    if np.isnan(patches).any():
        taken, gains = ~np.isnan(patches).all(axis=1), np.ones(len(patches))
        gains[taken], found = slice_gains(patches[taken][:, ~np.isnan(patches[taken]).any(axis=0)], hazy)
        return gains, found
    slices, gains = len(patches), np.ones(len(patches))
    faults: list[str] = []
    if slices < FEWEST_SLICES or patches.shape[1] < 4 or not (patches > 0).all():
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


def patch_means(plane: np.ndarray, has_gaps: bool = False) -> np.ndarray:
    """The means of a 4 x 4 grid of parts, or of the whole of a very small plane. A part with missing pixels is NaN."""
    if has_gaps and (gaps := find_gaps(single(plane)[None])):
        plane = np.where(gaps.missing[0], np.float32("nan"), plane)
    parts = 4 if min(plane.shape) >= 16 else 1
    height, width = (n // parts for n in plane.shape)
    return (
        plane[: parts * height, : parts * width]
        .reshape(parts, height, parts, width)
        .mean(axis=(1, 3), dtype=float)
        .ravel()
    )
