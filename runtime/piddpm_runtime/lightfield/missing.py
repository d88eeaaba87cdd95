"""The pixels of a light-field frame that hold no measurement.

An ordinary image's tests are the start. But true darkness can end as abruptly as padding does, in the shadows between
lenslets, and light can saturate one pixel behind each lenslet without making a patch.
"""

import numpy as np
from scipy import ndimage

from piddpm_runtime.estimation.gaps import MOST_TIES, Gaps, find_gaps
from piddpm_runtime.estimation.neighbours import around, grown, over_squares
from piddpm_runtime.estimation.noise import block_means

LEVELS = 8  # Distinct values at one end of a frame's range, which show how closely its values lie.
ROUNDING = 1e-4  # A simulation's darkness is even to within this share of its values.
SHADOWED = 0.75  # The share of lit lenslets that must have black pixels for those to be their shadows.
LIT_RIM = 0.6  # Around a blanked patch, the least share of pixels that are lit. True darkness fades out.
EVEN = 4  # The side of a square of equal pixels that noise does not make.
NOISY = 0.25  # Around such a patch, the most pixels that equal the next.
PILED = 4  # How many times as common as the next values a saturated one is.
RISEN = 0.25  # The least mean, over a saturated patch's height, of the pixels around one that light made.
FEWEST_SATURATED = 9  # A symmetric object has up to eight equal peaks.


def gaps_of(frame: np.ndarray, pitch: float) -> Gaps:
    """For a float32 frame, whose lenslets are about `pitch` pixels apart."""
    found = find_gaps(frame[None])
    missing, saturated = (mask[0] for mask in found) if found else np.zeros((2, *frame.shape), bool)
    if missing.all() and not (frame > frame.min()).any():
        return Gaps(missing, saturated)
    values = np.where(np.isfinite(frame), frame, np.float32("nan"))
    low, high = np.nanmin(values), np.nanmax(values)
    top, missing = values == high, missing | _even_patches(values)
    if saturated.any() or _piled_up(values, top):
        saturated, missing = top, missing & ~top
    if low == 0 or missing.any():
        black = values <= low + ROUNDING * abs(low)
        if low == 0 or (black & missing).any():
            missing = (missing & ~black) | _blanked(values, black, round(pitch))
    return Gaps(missing, saturated)


def abrupt(frame: np.ndarray, saturated: np.ndarray) -> np.ndarray:
    """The saturated patches that the light around them does not rise to. They say nothing of the specimen."""
    if not saturated.any():
        return saturated
    low = np.nanmin(frame)
    labels, rims = _rim_means(saturated, frame - low, 1)
    return saturated & (rims < RISEN * (frame[saturated].max() - low))[labels]


def _even_patches(values: np.ndarray) -> np.ndarray:
    """Patches of one value amid noise. Among the lenslets' shadows, a dark one does not end in a step."""
    patches, rows = np.zeros(values.shape, bool), values[:: len(values) // 64 + 1]
    if np.mean(rows[:, 1:] == rows[:, :-1]) > MOST_TIES or min(values.shape) < EVEN:
        return patches
    ties = values[:, 1:] == values[:, :-1]
    cells = ties[1:] & ties[:-1] & (values[1:, 1:] == values[:-1, 1:])
    cores = over_squares(np.bitwise_and, cells, EVEN - 1)
    if not cores.any():
        return patches
    patches = over_squares(np.bitwise_or, np.pad(cores, EVEN - 1), EVEN)
    labels, tied = _rim_means(patches, np.pad(ties, [(0, 0), (0, 1)]), 2)
    return patches & (tied < NOISY)[labels]


def _piled_up(values: np.ndarray, top: np.ndarray) -> bool:
    if (count := np.count_nonzero(top)) < FEWEST_SATURATED:
        return False
    next_counts = np.unique_counts(values[~top & ~np.isnan(values)]).counts[-LEVELS:]
    return bool(next_counts.size and count > PILED * next_counts.max())


def _blanked(values: np.ndarray, black: np.ndarray, pitch: int) -> np.ndarray:
    """Those of the pixels at the frame's lowest value that are not true darkness."""
    low = np.nanmin(values)
    # Resampling dims the rim of padding, so the rim says nothing of how dark a measurement gets.
    levels = np.unique(values[~grown(black, 2) & ~np.isnan(values)])
    if levels.size:
        spacing = levels[: LEVELS + 1][-1] - levels[0]
        if levels[0] - low > spacing + 2 * ROUNDING * abs(low) and not _in_every_shadow(black, pitch):
            return black
    return _cut_out(black, values > low + ROUNDING * (np.nanmax(values) - low), pitch)


def _in_every_shadow(black: np.ndarray, pitch: int) -> bool:
    shares = block_means(black, pitch)
    return bool(np.mean(shares[shares < 1] > 0.02) > SHADOWED) if (shares < 1).any() else True


def _cut_out(black: np.ndarray, lit: np.ndarray, pitch: int) -> np.ndarray:
    """Black patches that are wider than a lenslet and end in light. One of over half the frame is its background."""
    reach = pitch // 2 + 1
    wide = grown(around(np.bitwise_and, black, reach), reach)
    if not wide.any():
        return wide
    labels, lit_shares = _rim_means(wide, lit, reach)
    return wide & ((lit_shares > LIT_RIM) & (np.bincount(labels.ravel()) < black.size / 2))[labels]


def _rim_means(patches: np.ndarray, values: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The patches' labels, and for each label the mean of the values within `reach` outside it."""
    labels, count = ndimage.label(patches)
    rim = grown(patches, reach) & ~patches & ~np.isnan(values)
    owners = around(np.maximum, labels, reach)[rim]
    return labels, np.bincount(owners, values[rim], count + 1) / np.maximum(np.bincount(owners, minlength=count + 1), 1)
