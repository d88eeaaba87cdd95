"""A user's z-stacks, as volumes to train on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import single
from piddpm_runtime.batch.inputs import images_in
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.defects import hot_pixels
from piddpm_runtime.estimation.gaps import find_gaps
from piddpm_runtime.estimation.inpainting import inpaint
from piddpm_runtime.estimation.noise import darkest_level, measure_noise
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.lightfield.reading import Volumes

MOST_VOXELS = 2**28  # Of a training volume, before and after it is resampled.
SPILL = 0.2  # The stack's optics are not known, so it is taken as undersampled.


def training_volumes(paths: Sequence[Path], optics: Optics, voxels: Voxels) -> list[np.ndarray]:
    """Each stack of these files and folders, without its offset, on the light field's voxels.

    Of a series, the time point with the most contrast is taken.
    """
    volumes = []
    for file in (file for path in paths for file, _ in images_in(path)):
        with open_image(file) as scenes:
            for scene in scenes:
                if not (scene.pixel_um and scene.z_step_um and "Z" in scene.axes and "Q" not in scene.axes):
                    raise InputError(f"{file} must be a z-stack that states its pixel size and its z step.")
                spacing = np.array([scene.z_step_um, scene.pixel_um, scene.pixel_um])
                zoom = spacing / [voxels.step_um, *[voxels.width_um(optics)] * 2]
                if np.prod([scene.size(axis) for axis in "ZYX"] * np.maximum(zoom, 1)) > MOST_VOXELS:
                    raise InputError(f"{file} has over {MOST_VOXELS:,} voxels, as it is or resampled. Crop it.")
                for channel in range(scene.size("C")):
                    volumes.append(
                        max((_resampled(_cleaned(stack), zoom) for stack in Volumes(scene, channel)), key=np.std)
                    )
                    if not volumes[-1].any():
                        raise InputError(f"{file} has a blank stack, which nothing can be learned from.")
    return volumes


def _cleaned(stack: np.ndarray) -> np.ndarray:
    """With defects inpainted, and what was not measured as dark as the background."""
    stack = single(stack).copy()
    if gaps := find_gaps(stack):
        stack[gaps.missing] = np.nan
    if (missing := np.isnan(stack)).all():
        return np.zeros_like(stack)
    noise = measure_noise(stack)
    stack[missing] = noise.floor
    return inpaint(stack, hot_pixels(stack, SPILL, noise))


def _resampled(stack: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    shape = np.maximum(np.round(zoom * stack.shape), 1)
    stack = ndimage.gaussian_filter(stack, np.sqrt(np.maximum(zoom**-2 - 1, 0) / 12))
    stack = ndimage.zoom(stack, shape / stack.shape, order=1, mode="nearest", grid_mode=True)
    return np.maximum(stack - darkest_level(stack), 0)
