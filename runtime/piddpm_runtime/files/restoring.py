"""Restoring one file, piece by piece."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.files.axes import View, frame_indices, labelled
from piddpm_runtime.files.preparing import PreparedChannel, prepare, result_scene
from piddpm_runtime.files.request import Request, layer_path
from piddpm_runtime.io import ome_tiff
from piddpm_runtime.io.files import refuse_existing
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.workers import Frame, restore_frames

Progress = Callable[[float], object]  # Takes the share of the file that has just been finished.


@dataclass
class Outcome:
    """What became of one input."""

    source: Path
    result: Path
    skipped: bool = False
    error: str | None = None
    notes: list[str] = field(default_factory=list)


def restore_file(source: Path, result: Path, request: Request, progress: Progress = lambda share: None) -> Outcome:
    """Write the result and its other layers, or nothing. A result of the same input and request is kept."""
    with open_image(source) as scenes, _naming(source):
        scenes = [labelled(scene, request.axes, "z_step_um" in request.given) for scene in scenes]
        fingerprint = request.fingerprint(sorted({source, *(file for scene in scenes for file in scene.files)}))
        paths = {layer: layer_path(result, layer) for layer in request.options.layers}
        others = [path for path in paths.values() if _fingerprint_in(path) != fingerprint]
        if not others:
            return Outcome(source, result, skipped=True)
        for path in others:
            refuse_existing(path, request.overwrite)

        prepared = [prepare(scene, request) for scene in scenes]
        provenance = {"input": source.name, "fingerprint": fingerprint}
        blanks = [result_scene(*pair, request, provenance) for pair in zip(scenes, prepared, strict=True)]
        total = sum(prod(blank.pixels.shape) for blank in blanks)
        with ExitStack() as outputs:
            # The result itself is opened first, so that it is the last to appear.
            arrays = {
                layer: outputs.enter_context(ome_tiff.create(path, [_as_layer(blank, layer) for blank in blanks]))
                for layer, path in paths.items()
            }
            for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
                for place, channel in enumerate(channels):
                    sinks = {layer: arrays[layer][number] for layer in arrays}
                    _restore_channel(scene, channel, place, sinks, lambda pixels: progress(pixels / total))
    return Outcome(source, result, notes=_notes(scenes, prepared))


def _restore_channel(
    scene: Scene, channel: PreparedChannel, place: int, sinks: dict[str, Any], progress: Callable[[int], object]
) -> None:
    frames = [
        Frame(
            View(scene.pixels, read), {layer: _Rounded(View(sink, written), channel) for layer, sink in sinks.items()}
        )
        for read, written in zip(frame_indices(scene, channel.index), frame_indices(scene, place), strict=True)
    ]
    if channel.plan:
        channel.optics.notes += restore_frames(channel.plan, frames, progress)
        return
    for frame in frames:
        region = tuple(slice(0, length) for length in frame.source.shape)
        frame.sinks["image"][region] = frame.source[region]
        progress(prod(frame.source.shape))


@dataclass(frozen=True)
class _Rounded:
    """Rounds on the way into an integer array, and tells the user if that has to clip."""

    view: View
    channel: PreparedChannel

    def __setitem__(self, key: tuple, block: np.ndarray) -> None:
        dtype = self.view.array.dtype
        if dtype.kind == "u":
            rounded = np.rint(block, dtype=np.float32)
            block = rounded.clip(0, np.iinfo(dtype).max)
            note = f"Some values lie outside {dtype}, and were clipped. float32 keeps them."
            if (block != rounded).any() and note not in self.channel.optics.notes:
                self.channel.optics.notes.append(note)
        self.view[key] = block


def _as_layer(blank: Scene, layer: str) -> Scene:
    dtype = blank.pixels.dtype if layer == "image" else np.dtype("float32")
    return replace(
        blank, pixels=ome_tiff.Blank(blank.pixels.shape, dtype), record={**(blank.record or {}), "layer": layer}
    )


def _fingerprint_in(path: Path) -> str | None:
    try:
        with open_image(path) as scenes:
            return (scenes[0].record or {}).get("fingerprint")
    except InputError:
        return None


def _notes(scenes: list[Scene], prepared: list[list[PreparedChannel]]) -> list[str]:
    """Each note once, with the scenes and channels that it is about unless that is all of them."""
    places: dict[str, list[str]] = {}
    for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
        for channel in channels:
            place = [f"scene {number}"] * (len(scenes) > 1) + [f"channel {channel.index}"] * ("C" in scene.axes)
            for note in channel.optics.notes:
                places.setdefault(note, []).append(" ".join(place))
    count = sum(map(len, prepared))
    return [note if len(where) == count else f"{', '.join(where)}: {note}" for note, where in places.items()]


@contextmanager
def _naming(source: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error
