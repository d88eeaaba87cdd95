"""Voxels whose light no measured pixel recorded."""

import numpy as np

# Any program reads this as zero, yet its sign tells it from a voxel that was measured to be dark.
UNSEEN = np.float32(-0.0)


def unseen(volume: np.ndarray) -> np.ndarray:
    """A mask of the voxels that are `UNSEEN` or not numbers. It takes in all of a volume that is otherwise zero."""
    zero, lost = volume == 0, ~np.isfinite(volume)
    if (zero | lost).all():
        return zero | lost
    return lost | (zero & np.signbit(volume))
