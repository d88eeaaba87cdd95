"""Stand-ins for the voxels of a stack that hold no measurement."""

import numpy as np

from piddpm_runtime.optics.inpainting import inpaint
from piddpm_runtime.stacks.blur import FEWEST_SLICES


def taken_slices(missing: np.ndarray) -> slice:
    """From the first slice that holds a measurement to the last, or as few more as 3D needs."""
    taken = np.flatnonzero(~missing.all(axis=(1, 2)))
    stop = max(int(taken[-1]) + 1, FEWEST_SLICES)
    return slice(min(int(taken[0]), stop - FEWEST_SLICES), stop)


def inpaint_stack(stack: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A copy in which masked voxels continue their slice, and a wholly masked slice lies between its neighbours."""
    filled, blank = inpaint(stack, mask), mask.all(axis=(1, 2))
    taken = np.flatnonzero(~blank)
    for z in np.flatnonzero(blank) if taken.size else ():
        weights = np.array([np.interp(z, taken, taken == each) for each in taken], np.float32)
        filled[z] = np.tensordot(weights[weights > 0], filled[taken[weights > 0]], 1)
    return filled
