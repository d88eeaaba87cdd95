"""Frames, training volumes and series of volumes, from any format that has a reader."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import finite
from piddpm_runtime.errors import InputError
from piddpm_runtime.files.axes import View, frame_indices
from piddpm_runtime.files.finding import images_in
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.lightfield.calibration import Calibration, calibrate
from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.optics.calibration import darkest_level

AVERAGED = 32  # Frames, spread over a series, that stand for all.
MOST_VOXELS = 2**28  # Of a training volume, before and after it is resampled.


class Frames:
    """The planes of a file, or of a folder's files in the order of their numbers. Any stack is taken as time."""

    def __init__(self, path: Path, channel: int | None = None, scene: int | None = None) -> None:
        self.scene = scene
        self.files: list[Path] = []
        self._planes: list[tuple[Path, tuple]] = []
        seen: set[Path] = set()
        for file in sorted((file for file, _ in images_in(path)), key=_by_number):
            if file.resolve() in seen:  # One more file of a set that has been read as a whole.
                continue
            with self._open(file) as found:
                if len(found.axes.replace("C", "")) > 3:
                    raise InputError(f"{file} has the axes {found.axes}, but light-field frames have only time.")
                if not self.files:
                    self.shape, self.time_step_s = found.pixels.shape[-2:], found.time_step_s
                elif found.pixels.shape[-2:] != self.shape:
                    raise InputError(
                        f"{file} has {found.pixels.shape[-2:]} pixels, but {self.files[0]} has {self.shape}."
                    )
                index = _chosen(found.size("C"), channel if "C" in found.axes else None, "channel", file)
                self._planes += [(file, place) for place in frame_indices(found, index)]
                self.files += found.files or [file]
                seen.update(each.resolve() for each in found.files)

    def __len__(self) -> int:
        return len(self._planes)

    @property
    def identity(self) -> object:
        """Differs if other planes are chosen, or if a file has been written since."""
        files = [each for file in self.files for each in (sorted(file.rglob("*")) if file.is_dir() else [file])]
        return (
            self.scene,
            [place for _, place in self._planes],
            [(f.stat().st_size, f.stat().st_mtime_ns) for f in files],
        )

    def read(self, numbers: Sequence[int]) -> Generator[np.ndarray, None, None]:
        for file, group in groupby(numbers, lambda number: self._planes[number][0]):
            with self._open(file) as scene:
                for number in group:
                    try:
                        yield finite(View(scene.pixels, self._planes[number][1])[slice(None), slice(None)])
                    except InputError as error:
                        raise InputError(f"{file}, frame {number}: {error}") from error

    def mean(self) -> np.ndarray:
        numbers = np.linspace(0, len(self) - 1, min(len(self), AVERAGED)).round().astype(int).tolist()
        return sum(self.read(numbers), np.zeros(self.shape, np.float32)) / len(numbers)

    @contextmanager
    def _open(self, file: Path) -> Iterator[Scene]:
        with open_image(file) as scenes:
            yield scenes[_chosen(len(scenes), self.scene, "scene", file)]


class Volumes(Sequence):
    """One channel of a scene with a T axis, as (Z, Y, X) volumes that are read when they are asked for."""

    def __init__(self, scene: Scene, channel: int) -> None:
        self._views = [View(scene.pixels, index) for index in frame_indices(scene, channel, stacks=True)]

    def __len__(self) -> int:
        return len(self._views)

    def __getitem__(self, time: Any) -> Any:
        view = self._views[time]
        return view[tuple(map(slice, view.shape))].reshape(-1, *view.shape[-2:])


def _chosen(count: int, index: int | None, what: str, file: Path) -> int:
    if (index is None and count > 1) or not 0 <= (index or 0) < count:
        raise InputError(f"{file} has {count} {what}(s). Choose one with --{what}, counted from 0.")
    return index or 0


def calibration_from(
    optics: Optics,
    frames: Frames | None,
    *,
    white: Path | None = None,
    dark: Path | None = None,
    offset: float | None = None,
    channel: int | None = None,
    calibration: Path | None = None,
) -> tuple[Calibration, np.ndarray]:
    """The calibration that these files give, and the image to show its grid on. Stacks are averaged."""
    if offset is not None and not abs(offset) < 1e30:
        raise InputError(f"The offset must be a number of counts, not {offset}.")
    if calibration and (white or dark or offset is not None):
        raise InputError("--calibration takes the place of --white, --dark and --offset. Give it or them.")
    frame = frames.mean() if frames else None
    if calibration and frame is not None:
        return Calibration.load(calibration, optics).with_offset_of(frame), frame
    lit, unlit = (Frames(path, channel).mean() if path else None for path in (white, dark))
    if (shown := frame if lit is None else lit) is None:
        raise InputError("Give FRAMES or --white to find the lenslets in.")
    return calibrate(optics, frame, white=lit, dark=offset if unlit is None else unlit), shown


def training_volumes(paths: Sequence[Path], optics: Optics, voxels: Voxels) -> list[np.ndarray]:
    """Each stack of these files and folders, without its offset, on the light field's voxels."""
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
                stacks = (Volumes(scene, channel)[0] for channel in range(scene.size("C")))
                volumes += [_resampled(finite(stack), zoom, file) for stack in stacks]
    return volumes


def _resampled(stack: np.ndarray, zoom: np.ndarray, file: Path) -> np.ndarray:
    shape = np.maximum(np.round(zoom * stack.shape), 1)
    stack = ndimage.gaussian_filter(stack, np.sqrt(np.maximum(zoom**-2 - 1, 0) / 12))
    stack = ndimage.zoom(stack, shape / stack.shape, order=1, mode="nearest", grid_mode=True)
    stack = np.maximum(stack - darkest_level(stack), 0)
    if not stack.any():
        raise InputError(f"{file} has a blank stack, which nothing can be learned from.")
    return stack


def _by_number(file: Path) -> list[str]:
    """So that frame2 comes before frame10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.casefold()) for part in file.parts]
