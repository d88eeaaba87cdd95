"""Stand-ins for the voxels of a stack that hold no measurement."""

import numpy as np

from piddpm_runtime.estimation.inpainting import inpaint
from piddpm_runtime.estimation.neighbours import around, grown
from piddpm_runtime.physics.stack import FEWEST_SLICES

LONGEST_BRIDGE = 4  # Steps along z.


def taken_slices(missing: np.ndarray) -> slice:
    """From the first slice that holds a measurement to the last, or as few more as 3D needs."""
    taken = np.flatnonzero(~missing.all(axis=(1, 2)))
    stop = max(int(taken[-1]) + 1, FEWEST_SLICES)
    return slice(min(int(taken[0]), stop - FEWEST_SLICES), stop)


def inpaint_stack(stack: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy in which masked voxels continue their slice, or lie between the slices around if those are nearer."""
    filled, wide, blank = inpaint(stack, mask), around(np.bitwise_and, mask, 1), np.asarray(mask.all(axis=(1, 2)))
    if blank.all() or not wide.any():
        return filled
    taken = np.flatnonzero(~blank)
    filled[blank] = filled[taken[np.abs(np.flatnonzero(blank)[:, None] - taken).argmin(axis=1)]]

    count = len(stack)
    slices = np.arange(count, dtype=np.int16)[:, None, None]
    below = np.maximum.accumulate(np.where(mask, -count, slices), axis=0)
    above = np.minimum.accumulate(np.where(mask, 2 * count, slices)[::-1], axis=0)[::-1]
    near = (above - below <= LONGEST_BRIDGE) | blank[:, None, None]
    z, y, x = np.nonzero(grown(wide) & near & (below >= 0) & (above < count))
    below, above = below[z, y, x], above[z, y, x]
    filled[z, y, x] = ((above - z) * stack[below, y, x] + (z - below) * stack[above, y, x]) / (above - below)
    return filled
