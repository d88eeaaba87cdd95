"""The unit of a widefield stack's result, in which brightness depends on neither the slices' number nor their spacing.

Every slice of a widefield collects all of an object's light, so the stack's sum grows with each slice that is taken.
A voxel therefore holds the counts that it would give in focus if it were one depth of field thick.
"""

import numpy as np

from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.physics.stack_blur import collected

OPEN_PINHOLE_AU = 6  # A confocal with a wider one collects haze as a widefield does.
DEFOCUS, LEAST_HAZE = 1.5, 0.6  # So many depths of field from the focus, a widefield's PSF keeps this share of light.


def brightness_factor(optics: Microscope | np.ndarray, psf: np.ndarray, slices: int) -> float:
    """The result's signal over that of the stack, whose PSF is `psf`. It is 1 for optics that reject haze."""
    light = psf.sum(axis=(1, 2), dtype=float)
    middle, z = len(psf) // 2, np.arange(len(psf)) - len(psf) // 2
    if isinstance(optics, Microscope):
        assert optics.z_step_um
        depth = optics.depth_of_field_um / optics.z_step_um
        hazy = optics.modality == "widefield" or optics.pinhole_au >= OPEN_PINHOLE_AU
    else:
        axis = psf[:, psf.shape[1] // 2, psf.shape[2] // 2]
        depth = float(axis.sum() / axis.max())
        hazy = np.interp([-DEFOCUS * depth, DEFOCUS * depth], z, light).mean() > LEAST_HAZE * light[middle]
    return float(depth * light[middle] / collected(light, slices)) if hazy else 1.0
