"""The planes in a file, which are read only as far as they are needed."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from PIL import Image

from piddpm_runtime.arrays import Region, single
from piddpm_runtime.batch.inputs import LeftOut, images_below
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.readers.stored import RGB
from piddpm_runtime.io.scene import Channel, Scene

JPEG = (".jpg", ".jpeg")

log = logging.getLogger("piddpm")


@dataclass(frozen=True)
class GreyPlane:
    """One plane of an open file. If it is in colour, its value is the mean of those at `indices`."""

    file: Path
    scene: Scene
    indices: Sequence[tuple[int, ...]]

    @property
    def shape(self) -> tuple[int, ...]:
        """Along Y and X."""
        return self.scene.pixels.shape[-2:]

    def read(self, window: Region = (slice(None), slice(None))) -> np.ndarray:
        """A window of it as float32, or all of it."""
        pixels = np.mean([single(self.scene.pixels[*index, *window]) for index in self.indices], axis=0)
        if not np.isfinite(pixels).all():
            raise InputError(f"{self.file} has pixels that are NaN or infinite.")
        return pixels


class FilePlanes(Sequence[GreyPlane]):
    """Each plane of each scene and channel of an open file, but for transmitted light.

    Attributes:
        parts: The files that hold them, if there are several.
    """

    def __init__(self, file: Path, scenes: Sequence[Scene]) -> None:
        self._file, self._scenes = file, [(scene, _fluorescence(scene)) for scene in scenes]
        self._sizes = [_leading_shape(scene, len(channels)) for scene, channels in self._scenes]
        self._starts = np.cumsum([0, *map(prod, self._sizes)])
        self.parts = {part.resolve() for scene in scenes for part in scene.files}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> GreyPlane:  # type: ignore[override]
        if not 0 <= number < len(self):
            raise IndexError(number)
        at = int(self._starts.searchsorted(number, side="right")) - 1
        scene, channels = self._scenes[at]
        index = tuple(map(int, np.unravel_index(number - self._starts[at], self._sizes[at])))
        if (axis := scene.axes.find("C")) < 0:
            return GreyPlane(self._file, scene, [index])
        return GreyPlane(self._file, scene, [(*index[:axis], c, *index[axis + 1 :]) for c in channels[index[axis]]])


@contextmanager
def open_planes(file: Path, patch: int = 1) -> Iterator[FilePlanes]:
    """The planes of a file that `open_image` reads, or of a JPEG. Scenes too small for a patch are left out."""
    with _open_jpeg(file) if _is_jpeg(file) else open_image(file) as scenes:
        fluorescent = [scene for scene in scenes if _fluorescence(scene)]
        large = [scene for scene in fluorescent if min(scene.pixels.shape[-2:]) >= patch]
        if fluorescent and not large:
            height, width = max((scene.pixels.shape[-2:] for scene in fluorescent), key=min)
            raise InputError(
                f"{file} is {height} x {width} pixels, smaller than the patch of {patch}. "
                "Remove it, or lower --data.patch."
            )
        yield FilePlanes(file, large)


def image_files(folder: Path) -> list[Path]:
    """Each file or Zarr store that `open_planes` takes, in a folder and its subfolders."""
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    left_out = LeftOut()
    files = images_below(folder, None, left_out)
    files += filter(_is_jpeg, left_out.unknown)
    left_out.unknown = [file for file in left_out.unknown if not _is_jpeg(file)]
    if left_out.unreadable:
        raise InputError(" ".join(left_out.errors()))
    if not files:
        raise InputError(" ".join([f"{folder} holds no image in a format that piddpm reads.", *left_out.notes()]))
    for note in left_out.notes():
        log.warning(note)
    return sorted(files)


def with_fluorescence(files: Sequence[Path]) -> list[Path]:
    """The files that have a plane to train on. Of an image that lies in several files, the first stands for all."""
    found, seen = [], set[Path]()
    for file in files:
        if _is_jpeg(file):
            found.append(file)
        elif file.resolve() not in seen:
            with open_planes(file) as planes:
                seen |= planes.parts
                found += [file] if planes else []
    return found


def _is_jpeg(file: Path) -> bool:
    return file.suffix.lower() in JPEG


@contextmanager
def _open_jpeg(file: Path) -> Iterator[list[Scene]]:
    try:
        with Image.open(file) as picture:
            pixels = np.asarray(picture.convert("F"))
    except Exception as error:  # Each decoder has exceptions of its own.
        raise InputError(f"{file} cannot be read as an image: {error}") from error
    yield [Scene(pixels, "YX", (Channel(),))]


def _fluorescence(scene: Scene) -> list[range]:
    """The channels that make up each grey one. A picture's red, green and blue go together."""
    channels, colours = scene.channels, [sample.colour for sample in RGB]
    names = [(channel.name or "").rpartition(" ")[2] for channel in channels]
    repeats = len(channels) // len(RGB)
    in_colour = names == [sample.name for sample in RGB] * repeats and [c.colour for c in channels] == colours * repeats
    step = len(RGB) if in_colour else 1
    return [range(c, c + step) for c in range(0, len(channels), step) if channels[c].instrument != "transmitted light"]


def _leading_shape(scene: Scene, channels: int) -> tuple[int, ...]:
    return tuple(channels if axis == "C" else n for axis, n in zip(scene.axes[:-2], scene.pixels.shape, strict=False))
