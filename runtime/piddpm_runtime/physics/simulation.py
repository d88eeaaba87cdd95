"""What a microscope would record of a sharp object."""

from math import inf

import numpy as np
from numpy.typing import ArrayLike

from piddpm_runtime.arrays import finite
from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.camera import Camera
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.psf import psf
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.physics.brightness import brightness_factor

MOST_PHOTONS = 1e9


def simulate(
    sharp: ArrayLike,
    optics: Microscope | np.ndarray,
    photons: float,
    *,
    background: float = 0,
    camera: Camera | None = None,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """The noisy image, and the object in the same counts, both float32.

    The object's brightest pixel emits `photons`, and every pixel also collects `background`. A (Z, Y, X)
    object is blurred in 3D if the optics have a z step or are a 3D kernel, and otherwise plane by plane. For a
    widefield stack, the object is returned in a restoration's unit: counts for each depth of field.

    >>> image, truth = simulate(np.eye(32), Microscope(na=1.4, emission_nm=520, pixel_um=0.065), photons=500)
    >>> float(truth.max())
    600.0
    """
    if not (0 < photons <= MOST_PHOTONS and 0 <= background <= MOST_PHOTONS and 0 <= seed < inf):
        raise InputError(f"Give photons above 0 and up to {MOST_PHOTONS:g}, and a background and a seed of 0 or more.")
    light = np.maximum(finite(np.asarray(sharp)), 0)
    light *= photons / (light.max() or 1)
    if isinstance(optics, Microscope):
        kernel = psf(optics, slices=2 * light.shape[-3] - 1 if optics.z_step_um and light.ndim > 2 else None)
    else:
        kernel = optics
    camera = camera or Camera()
    if kernel.ndim == 3:
        # Empty slices beyond the ends keep the mirrored edges from adding haze of their own.
        extra = len(kernel) // 4 + 1
        padded = np.pad(light, [(0, 0)] * (light.ndim - 3) + [(extra, extra), (0, 0), (0, 0)])
        first = len(kernel) // 2 - light.shape[-3] // 2
        near = slice(max(first, 0), first + light.shape[-3])  # The stack collects all the light of its middle.
        blurred = Blur(kernel / kernel[near].sum(), padded.shape[-3:])(padded)[..., extra:-extra, :, :]
        light *= brightness_factor(optics, kernel, light.shape[-3])
    else:
        blurred = Blur(kernel, light.shape[-2:])(light)
    return camera.expose(blurred + background, np.random.default_rng(seed)), camera.counts(light + background)
