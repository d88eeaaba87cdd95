"""Measured PSFs on disk."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.optics.measured import kernel_from


@dataclass(frozen=True)
class PsfFile:
    """An image of one point, which is read once the spacing of the image to restore is known."""

    path: Path

    def kernel(self, z_step_um: float | None = None, pixel_um: float | None = None, ndim: int = 2) -> np.ndarray:
        """The PSF for an image with this spacing. Where either spacing is unknown, they are equal."""
        changed = self.path.exists() and self.path.stat().st_mtime_ns
        return _read(self.path, changed, (z_step_um, pixel_um, pixel_um)[-ndim:])


@lru_cache(maxsize=8)
def _read(path: Path, changed: int, spacing: tuple[float | None, ...]) -> np.ndarray:
    with open_image(path) as scenes:
        scene = scenes[0]
        if len(scenes) > 1 or len(scene.channels) > 1:
            raise InputError(f"{path} holds several images or channels. Give one PSF file for each channel.")
        spacing = spacing[-2:] if len(scene.axes) == 2 else spacing
        own = (scene.z_step_um, scene.pixel_um, scene.pixel_um)[-len(spacing) :]
        measured = whole(scene)
    try:
        return kernel_from(measured, len(spacing), [a / b if a and b else 1 for a, b in zip(own, spacing, strict=True)])
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
