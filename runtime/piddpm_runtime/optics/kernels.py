"""The PSF that a plane or a stack is restored with, on the result's grid."""

from dataclasses import replace
from functools import lru_cache
from math import ceil
from typing import TypeAlias

import numpy as np

from piddpm_runtime.arrays import Symbolic, take
from piddpm_runtime.optics.measured import kernel_from
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.psf import cone_slope, psf

PsfSource: TypeAlias = Microscope | np.ndarray  # The array is a kernel from `kernel_from`.

BAND_FACTORS = 1 + 0.02 * np.arange(9)  # The true cutoff over the nominal one, at each band step.
BEYOND = 2  # Slices of object past each end of a stack, which take up the light from out there.
WIDEST_CONE = 160  # Pixels of radius. Haze from further away is taken to be even.


def kernel_for(optics: PsfSource, slices: int | None = None, upscale: int = 1, band_step: int = 0) -> np.ndarray:
    """The PSF for planes, or for a stack of `slices`. `band_step` raises a microscope's cutoff, and may be traced."""
    if isinstance(band_step, Symbolic):
        kernels = [kernel_for(optics, None, upscale, step) for step in range(len(BAND_FACTORS))]
        return take(np.stack([np.pad(kernel, (len(kernels[0]) - len(kernel)) // 2) for kernel in kernels]), band_step)
    if isinstance(optics, Microscope):
        return _computed(optics, slices, upscale, band_step)
    return optics if upscale == 1 and optics.ndim == 2 + bool(slices) else kernel_from(optics, 2, (upscale, upscale))


def stack_psf(scope: Microscope, slices: int) -> np.ndarray:
    """As much of the 3D PSF as a stack of this depth can tell from even haze."""
    assert scope.z_step_um
    widefield = scope.modality == "widefield"
    reach_um = WIDEST_CONE * scope.pixel_um / cone_slope(scope) if widefield else 4 * scope.depth_of_field_um
    reach = min(slices + BEYOND - 1, max(ceil(reach_um / scope.z_step_um), 2))
    return psf(scope, slices=2 * reach + 1)


@lru_cache(maxsize=32)
def _computed(scope: Microscope, slices: int | None, upscale: int, band_step: int) -> np.ndarray:
    if slices:
        return stack_psf(scope, slices)
    return psf(replace(scope, pixel_um=scope.pixel_um * float(BAND_FACTORS[band_step]) / upscale))
