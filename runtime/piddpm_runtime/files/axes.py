"""Which axis of a scene is which, and its frames as plain arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.tiling import Region


def is_ambiguous(scene: Scene) -> bool:
    """Programs label any plain stack Z, so only a z step shows that it is one."""
    return "Q" in scene.axes or ("Z" in scene.axes and scene.z_step_um is None)


def labelled(scene: Scene, axes: str | None, z_step_given: bool) -> Scene:
    """The scene with a certain meaning for each axis. `axes` is what the user typed, and beats the file."""
    if axes is not None and (len(scene.axes) > 2 or len(axes) < 2):
        return _relabelled(scene, axes.upper().replace("S", "C"))
    if z_step_given and scene.axes.count("Q") + scene.axes.count("Z") == 1:
        return replace(scene, axes=scene.axes.replace("Q", "Z"))
    if is_ambiguous(scene):
        choices = " or ".join(f"--axes {scene.axes.replace('Z', 'Q').replace('Q', letter, 1)}" for letter in "ZT")
        advice = choices if scene.axes.count("Q") + scene.axes.count("Z") == 1 and "T" not in scene.axes else "--axes"
        raise InputError(f"The stack of shape {scene.pixels.shape} could be depth or time. Say which with {advice}.")
    return scene


def _relabelled(scene: Scene, axes: str) -> Scene:
    shape, leading = scene.pixels.shape, axes.replace("YX", "")
    if len(axes) != len(shape) or "YX" not in axes or len(set(axes)) < len(axes) or set(leading) - set("TCZ"):
        raise InputError(f"--axes {axes} does not fit the shape {shape}. Give YX and, once each, any of T, C and Z.")
    pixels = scene.pixels
    if not axes.endswith("YX") and "C" not in scene.axes:  # A reader has moved the colours of an RGB file already.
        pixels = np.moveaxis(whole(scene), [axes.index("Y"), axes.index("X")], [-2, -1])
    axes = leading + "YX"
    count = pixels.shape[axes.index("C")] if "C" in axes else 1
    if axes.find("C") == scene.axes.find("C"):
        return replace(scene, pixels=pixels, axes=axes)
    shared = Channel(instrument=scene.channels[0].instrument, optics=scene.channels[0].optics)
    return replace(scene, pixels=pixels, axes=axes, channels=(shared,) * count)


@dataclass(frozen=True)
class View:
    """Reads and writes an array that takes one plane at a time. Each leading axis is fixed, or free if None."""

    array: Any
    index: tuple[int | None, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        free = (length for length, place in zip(self.array.shape, self.index, strict=False) if place is None)
        return (*free, *self.array.shape[-2:])

    @property
    def dtype(self) -> np.dtype:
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
