"""Frames and series of volumes, from any format that has a reader."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.arrays import single
from piddpm_runtime.batch.inputs import images_in
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import View, frame_indices
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.lightfield.means import FrameMeans
from piddpm_runtime.lightfield.optics import Optics

MOST_NAMED = 5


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
        """These frames as float32, with one file open at a time."""
        for file, group in groupby(numbers, lambda number: self._planes[number][0]):
            with self._open(file) as scene:
                for number in group:
                    try:
                        yield single(View(scene.pixels, self._planes[number][1])[slice(None), slice(None)])
                    except InputError as error:
                        raise InputError(f"{file}, frame {number}: {error}") from error

    @property
    def notes(self) -> list[str]:
        """What is amiss with a folder's files as one series."""
        files = list(dict.fromkeys(file for file, _ in self._planes))
        notes, kinds = [], {(file.parent, re.sub(r"\d+", "", file.name)): file for file in reversed(files)}
        if len(kinds) > 1:
            named = ", ".join(str(file) for file in sorted(kinds.values(), key=_by_number)[:MOST_NAMED])
            notes.append(f"Files of {len(kinds)} different names or folders were joined into one series: {named}.")
        if skips := _skips(files):
            notes.append(
                f"The files' numbers skip {len(skips)} time(s), first before {skips[0]}. Later times are early."
            )
        return notes

    def means(self, optics: Optics) -> FrameMeans:
        """Read every frame once."""
        return FrameMeans.of(self.read(range(len(self))), optics.pitch_pixels)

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


def _skips(files: Sequence[Path]) -> list[Path]:
    """The files before which a number is missing, if most are numbered one after the other."""
    numbered = [(int(digits[-1]), file) for file in files if (digits := re.findall(r"\d+", file.stem))]
    steps = [(number - before, file) for (before, _), (number, file) in pairwise(numbered)]
    if sum(step == 1 for step, _ in steps) < len(steps) / 2:
        return []
    return [file for step, file in steps if step > 1]


def _by_number(file: Path) -> list[str]:
    """So that frame2 comes before frame10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.casefold()) for part in file.parts]
