"""Folders of sharp images: micrographs, photographs in ImageNet's layout, and BioSR's MRC files."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import mrcfile
import numpy as np
import tifffile
from PIL import Image

from piddpm_runtime.errors import InputError

TIFF, MRC, PICTURE = {".tif", ".tiff"}, {".mrc"}, {".png", ".jpg", ".jpeg"}
PHOTOGRAPH_SIDE = 256  # Each photograph's short side after resizing, as is usual for ImageNet.


@dataclass
class Folder:
    """Sharp images to train on.

    Args:
        path: Searched with its subfolders for TIFF, MRC, PNG and JPEG files. Each plane is one image.
        layout: "images" takes every file as it is. "imagenet" turns photographs grey and resizes them.
            "biosr" takes only the SIM ground truth from BioSR's tree.
        weight: Its share of the samples, against the other folders and the generator.
    """

    path: str
    layout: Literal["images", "imagenet", "biosr"] = "images"
    weight: float = 1.0

    def files(self) -> list[Path]:
        files = image_files(Path(self.path))
        if self.layout == "biosr":
            # Most structures have Cell_*/SIM_gt.mrc; F-actin_Nonlinear has SIM_gt_a.mrc, and ER has GTSIM/*.mrc.
            files = [file for file in files if file.name.startswith(("SIM_gt", "GTSIM"))]
            if not files:
                raise InputError(f"{self.path} holds no SIM_gt*.mrc or GTSIM*.mrc, so it is not BioSR's tree.")
        return files

    def read(self, file: Path) -> np.ndarray:
        """The file's planes, (N, Y, X), with the darkest level at 0."""
        planes = read_planes(file)
        if self.layout == "imagenet":
            planes = resize(planes[0], PHOTOGRAPH_SIDE / min(planes.shape[1:]))[None]
        return np.maximum(planes - np.quantile(planes[:, ::3, ::3], 0.002, axis=(1, 2), keepdims=True), 0)


def image_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    files = (file for file in folder.rglob("*") if file.suffix.lower() in TIFF | MRC | PICTURE)
    visible = sorted(file for file in files if not file.name.startswith("."))
    if not visible:
        raise InputError(f"The folder {folder} holds no TIFF, MRC, PNG or JPEG image.")
    return visible


def read_planes(file: Path) -> np.ndarray:
    """A file's pixels as float32 (N, Y, X). Colour becomes grey."""
    try:
        if file.suffix.lower() in TIFF:
            with tifffile.TiffFile(file) as tiff:
                pixels, axes = tiff.asarray(), tiff.series[0].axes
            pixels = pixels[..., :3].mean(axis=-1) if axes.endswith("S") else pixels
        elif file.suffix.lower() in MRC:
            # BioSR's files predate the MRC2014 header's identifier and machine stamp.
            with warnings.catch_warnings(action="ignore"), mrcfile.open(file, permissive=True) as mrc:
                pixels = np.array(mrc.data)
        else:
            with Image.open(file) as picture:
                pixels = np.asarray(picture.convert("F"))
        planes = pixels.reshape(-1, *pixels.shape[-2:]).astype(np.float32)
    except Exception as error:  # Each decoder has exceptions of its own.
        raise InputError(f"{file} cannot be read as an image: {error}") from error
    if not np.isfinite(planes).all():
        raise InputError(f"{file} has pixels that are NaN or infinite.")
    return planes


def resize(plane: np.ndarray, zoom: float) -> np.ndarray:
    size = (round(plane.shape[1] * zoom), round(plane.shape[0] * zoom))
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, Image.Resampling.LANCZOS)).clip(min=0)


def check_size(file: Path, shape: tuple[int, ...], patch: int) -> None:
    if min(shape[-2:]) < patch:
        raise InputError(
            f"{file} is {shape[-2]} x {shape[-1]} pixels, smaller than the patch of {patch}. "
            "Remove it, or lower --data.patch."
        )
