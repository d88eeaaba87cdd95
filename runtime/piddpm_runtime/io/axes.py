"""Which axis of a scene is which, and its frames as plain arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Region
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.scene import Channel, Scene


def is_ambiguous(scene: Scene) -> bool:
    """Whether the file leaves the meaning of an axis open."""
    return "Q" in _stated(scene)


def labelled(scene: Scene, axes: str | None, z_step_given: bool) -> Scene:
    """The scene with a certain meaning for each axis. Where that is not what the user typed, its `notes` say so.

    `axes` such as TYX names only what the file leaves open. ZYX=TYX also corrects a file that states ZYX.
    """
    if axes is None:
        return _by_z_step(scene, z_step_given)
    wrong, meant = parse_axes(axes)
    if len(scene.axes) == 2:
        return scene
    if wrong == scene.axes:
        return _corrected(scene, meant)

    stated, letters = _stated(scene), meant.replace("YX", "")
    new = [letter for letter in letters if letter not in stated]
    if len(new) == len(letters) == len(stated) == stated.count("Q"):
        return _renamed(scene, meant)
    if len(new) == stated.count("Q"):
        named = _renamed(scene, stated.replace("Q", "{}").format(*new) + "YX")
    elif "Q" not in stated or (z_step_given and "Q" not in scene.axes):
        named = scene
    else:
        raise InputError(
            f"--axes {meant} does not fit the shape {scene.pixels.shape}, with the axes {stated.replace('Q', '?')}YX. "
            "Give one of T, C and Z for each ?."
        )
    if named.axes[:-2] == letters:
        return named
    correction = f" If the file is wrong, give --axes {scene.axes}={meant}." if _fits(scene.axes, meant) else ""
    return _noted(named, f"It is read as {named.axes}, not {meant}, because the file labels its axes.{correction}")


def parse_axes(text: str) -> tuple[str | None, str]:
    """The axes that a file states wrongly, if any are given, and those that are meant.

    >>> parse_axes("tyx"), parse_axes("CYX=ZYX")
    ((None, 'TYX'), ('CYX', 'ZYX'))
    """
    *wrong, meant = parts = text.upper().replace("S", "C").split("=", 1)
    for axes in parts:
        if "YX" not in axes or len(set(axes)) < len(axes) or set(axes) - set("TCZYX"):
            raise InputError(f"--axes {text} does not fit any image. Give YX and, once each, any of T, C and Z.")
    if wrong and not _fits(wrong[0], meant):
        raise InputError(f"--axes {text} needs as many axes on each side of the =, and both must end in YX.")
    return wrong[0] if wrong else None, meant


def _fits(wrong: str, meant: str) -> bool:
    return len(wrong) == len(meant) and wrong[-2:] == meant[-2:] == "YX" and "Q" not in wrong


def _stated(scene: Scene) -> str:
    """The leading axes, with Q for each that is open. Programs label any plain stack Z, so only a z step settles it."""
    return scene.axes[:-2] if scene.z_step_um else scene.axes[:-2].replace("Z", "Q")


def _by_z_step(scene: Scene, z_step_given: bool) -> Scene:
    if z_step_given and scene.axes.count("Q") + scene.axes.count("Z") == 1:
        return replace(scene, axes=scene.axes.replace("Q", "Z"))
    if is_ambiguous(scene):
        choices = " or ".join(f"--axes {scene.axes.replace('Z', 'Q').replace('Q', letter, 1)}" for letter in "ZT")
        advice = choices if scene.axes.count("Q") + scene.axes.count("Z") == 1 and "T" not in scene.axes else "--axes"
        raise InputError(f"The stack of shape {scene.pixels.shape} could be depth or time. Say which with {advice}.")
    return scene


def _corrected(scene: Scene, meant: str) -> Scene:
    note = f"The file's axes {scene.axes} were corrected to {meant}."
    if "C" in scene.axes and meant.find("C") != scene.axes.find("C"):
        if any(
            (c.instrument, c.optics) != (scene.channels[0].instrument, scene.channels[0].optics) for c in scene.channels
        ):
            raise InputError(
                f"--axes {scene.axes}={meant} would mix channels for which the file states different optics. "
                "Leave it out for this file."
            )
        note += f" What it calls {len(scene.channels)} channels is restored as one channel."
    return _noted(_renamed(scene, meant), note)


def _renamed(scene: Scene, axes: str) -> Scene:
    pixels = scene.pixels
    if not axes.endswith("YX"):
        pixels = np.moveaxis(whole(scene), [axes.index("Y"), axes.index("X")], [-2, -1])
    axes = axes.replace("YX", "") + "YX"
    if axes.find("C") == scene.axes.find("C"):
        return replace(scene, pixels=pixels, axes=axes)
    count = pixels.shape[axes.index("C")] if "C" in axes else 1
    shared = Channel(instrument=scene.channels[0].instrument, optics=scene.channels[0].optics)
    return replace(scene, pixels=pixels, axes=axes, channels=(shared,) * count)


def _noted(scene: Scene, note: str) -> Scene:
    return replace(scene, notes=(*scene.notes, note))


@dataclass(frozen=True)
class View:
    """Reads and writes an array that takes one plane at a time. Each leading axis is fixed, or free if None."""

    array: Any
    index: tuple[int | None, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the free axes, then of Y and X."""
        free = (length for length, place in zip(self.array.shape, self.index, strict=False) if place is None)
        return (*free, *self.array.shape[-2:])

    @property
    def dtype(self) -> np.dtype:
        """The array's own."""
        return self.array.dtype

    def __getitem__(self, region: Region) -> np.ndarray:
        if None not in self.index:
            return np.asarray(self.array[*self.index, *region])
        shape = [len(range(length)[side]) for length, side in zip(self.shape, region, strict=True)]
        block = np.empty(shape, self.array.dtype)
        for plane, key in zip(block.reshape(-1, *shape[-2:]), self._keys(region), strict=True):
            plane[...] = self.array[key]
        return block

    def __setitem__(self, region: Region, block: np.ndarray) -> None:
        for plane, key in zip(block.reshape(-1, *block.shape[-2:]), self._keys(region), strict=True):
            self.array[key] = plane

    def _keys(self, region: Region) -> Iterator[tuple]:
        free = iter(range(length)[side] for length, side in zip(self.shape, region, strict=True))
        for leading in product(*(next(free) if place is None else [place] for place in self.index)):
            yield (*leading, *region[-2:])


def frame_indices(scene: Scene, channel: int, stacks: bool = False) -> list[tuple[int | None, ...]]:
    """The index of each plane of a channel, or with `stacks` of each z-stack."""
    choices: dict[str, Any] = {"C": [channel]} | ({"Z": [None]} if stacks else {})
    return list(product(*(choices.get(axis, range(scene.size(axis))) for axis in scene.axes[:-2])))


def whole(scene: Scene) -> np.ndarray:
    """All of a scene's pixels, in memory."""
    return View(scene.pixels, (None,) * (len(scene.axes) - 2))[tuple(map(slice, scene.pixels.shape))]
