"""Folders of sharp images: micrographs, photographs in ImageNet's layout, and BioSR's MRC files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from piddpm.data.crops import random_window
from piddpm.data.images import image_files, open_planes, with_fluorescence
from piddpm_runtime.errors import InputError

PHOTOGRAPH_SIDE = 256  # Each photograph's short side after resizing, as is usual for ImageNet.
WINDOW = 1024  # The side of what is read of a larger plane at a time.
CHECKED_PLANES = 64  # Of each file, spread evenly over it.


@dataclass
class Folder:
    """Sharp images to train on.

    Args:
        path: Searched with its subfolders for JPEG files and all that `piddpm restore` reads. Each plane of each
            scene and channel is one image. Colour becomes grey, and transmitted light is left out.
        layout: "images" takes every file as it is. "imagenet" resizes photographs. "biosr" takes only the SIM ground
            truth from BioSR's tree.
        weight: Its share of the samples, against the other folders and the generator.
    """

    path: str
    layout: Literal["images", "imagenet", "biosr"] = "images"
    weight: float = 1.0

    def files(self) -> list[Path]:
        """Those to train on. Photographs are too many to open beforehand."""
        files = image_files(Path(self.path))
        if self.layout == "imagenet":
            return files
        if self.layout == "biosr":
            # Most structures have Cell_*/SIM_gt.mrc; F-actin_Nonlinear has SIM_gt_a.mrc, and ER has GTSIM/*.mrc.
            files = [file for file in files if file.name.startswith(("SIM_gt", "GTSIM"))]
            if not files:
                raise InputError(f"{self.path} holds no SIM_gt*.mrc or GTSIM*.mrc, so it is not BioSR's tree.")
        if not (files := with_fluorescence(files)):
            raise InputError(f"{self.path} holds only transmitted light. Give images of fluorescence.")
        return files

    def check(self, file: Path, patch: int) -> None:
        """Read some of a micrograph, to refuse one that is damaged or smaller than the patch."""
        if self.layout == "imagenet":
            return
        with open_planes(file, patch) as planes:
            for number in np.unique(np.linspace(0, len(planes) - 1, CHECKED_PLANES).round().astype(int)):
                planes[number].read((slice(WINDOW), slice(WINDOW)))

    def draw(self, file: Path, patch: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """One of the file's planes, with its darkest level at 0. Of a large one, a window with room for `size`."""
        with open_planes(file, 1 if self.layout == "imagenet" else patch) as planes:
            plane = planes[int(rng.integers(len(planes)))]
            if self.layout == "imagenet":
                pixels = resize(plane.read(), PHOTOGRAPH_SIDE / min(plane.shape))
            else:
                pixels = plane.read(random_window(plane.shape, max(WINDOW, size), rng))
        return np.maximum(pixels - np.quantile(pixels[::3, ::3], 0.002), 0)


def resize(plane: np.ndarray, zoom: float) -> np.ndarray:
    """By Lanczos's filter, and never below zero."""
    size = (round(plane.shape[1] * zoom), round(plane.shape[0] * zoom))
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, Image.Resampling.LANCZOS)).clip(min=0)
