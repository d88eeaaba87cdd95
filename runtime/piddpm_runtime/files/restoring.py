"""Restoring one file, piece by piece."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.engine import workers
from piddpm_runtime.engine.cluster import Cluster
from piddpm_runtime.engine.workers import Frame
from piddpm_runtime.errors import InputError
from piddpm_runtime.files.axes import View, frame_indices, labelled
from piddpm_runtime.files.preparing import PreparedChannel, prepare, result_scene, scene_tile
from piddpm_runtime.files.records import Record, companions, is_made_by
from piddpm_runtime.files.reopening import Reopened
from piddpm_runtime.files.request import Request, is_store, layer_path, report_path
from piddpm_runtime.io import ome_tiff
from piddpm_runtime.io.files import refuse_existing
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.optics.binning import repeated
from piddpm_runtime.parallel import one_blas_thread
from piddpm_runtime.tiling import Tile, core_sizes
from piddpm_runtime.trust.report import write_report

Progress = Callable[[float], object]  # Takes the share of the file that has just been finished.


@dataclass
class Outcome:
    """What became of one input."""

    source: Path
    result: Path
    skipped: bool = False
    error: str | None = None
    notes: list[str] = field(default_factory=list)


@one_blas_thread
def restore_file(
    source: Path,
    result: Path,
    request: Request,
    progress: Progress = lambda share: None,
    cluster: Cluster | None = None,
    origin: Record | None = None,
) -> Outcome:
    """Write the result and all beside it, or nothing. A result of the same input and request is kept.

    With a `cluster`, the result must be a Zarr store, and its tiles are shared among the workers.
    `origin` is added to the result's record.
    """
    with open_image(source) as opened, _naming(source):
        scenes = [labelled(scene, request.axes, "z_step_um" in request.given) for scene in opened]
        fingerprint = request.fingerprint(sorted({file for scene in scenes for file in scene.files or [source]}))
        others = [path for path in request.paths(result) if not is_made_by(path, fingerprint)]
        stale = _stale(result, fingerprint, request) if others or request.overwrite else []
        if not others:
            _remove(stale)
            return Outcome(source, result, skipped=True, notes=_checks_again(scenes, request) if request.check else [])
        for path in others:
            refuse_existing(path, request.overwrite)
        if stale and not request.overwrite:
            raise InputError(f"{stale[0]} belongs to an earlier result. Choose another name, or pass --overwrite.")

        prepared = [prepare(scene, request) for scene in scenes]
        provenance = {"input": source.name, "fingerprint": fingerprint, **(origin or {})}
        blanks = [result_scene(*pair, request, provenance) for pair in zip(scenes, prepared, strict=True)]
        total = sum(prod(blank.pixels.shape) for blank in blanks) / request.options.upscale**2
        if cluster:
            how = request.axes, "z_step_um" in request.given
            scenes = [
                replace(
                    scene,
                    pixels=Reopened(source.absolute(), fingerprint, i, *how, scene.pixels.shape, scene.pixels.dtype),
                )
                for i, scene in enumerate(scenes)
            ]
        with ExitStack() as outputs:
            # The result itself is opened first, so that it is the last to appear.
            arrays = {
                layer: outputs.enter_context(
                    _create(layer_path(result, layer), layer, blanks, scenes, prepared, request)
                )
                for layer in request.options.layers
            }
            for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
                sinks = {layer: each[number] for layer, each in arrays.items()}
                restore_scene(scene, channels, sinks, request, lambda pixels: progress(pixels / total), cluster)
            if request.report:
                _report(report_path(result), source, request, fingerprint, prepared)
            _remove(stale)
    return Outcome(source, result, notes=notes_on(scenes, prepared))


def restore_scene(
    scene: Scene,
    channels: list[PreparedChannel],
    sinks: dict[str, Any],
    request: Request,
    progress: workers.Progress,
    cluster: Cluster | None = None,
) -> None:
    """Fill an array for each layer. What the user should know is added to the channels' notes."""
    for place, channel in enumerate(channels):
        channel.optics.notes += _restore(channel, _frames(scene, channel, place, sinks), request, progress, cluster)


def _stale(result: Path, fingerprint: str, request: Request) -> list[Path]:
    """What would be left beside the new result, though it describes another."""
    written = request.paths(result)
    return [
        path
        for path, old in companions(result).items()
        if old.get("fingerprint") != fingerprint and path not in written
    ]


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _create(
    path: Path,
    layer: str,
    blanks: list[Scene],
    scenes: list[Scene],
    prepared: list[list[PreparedChannel]],
    request: Request,
) -> AbstractContextManager[list[Any]]:
    options = request.options
    dtype = np.dtype(request.dtype if layer in options.objects else "float32")
    blanks = [
        replace(
            blank, pixels=ome_tiff.Blank(blank.pixels.shape, dtype), record={**(blank.record or {}), "layer": layer}
        )
        for blank in blanks
    ]
    if not is_store(path):
        return ome_tiff.create(path, blanks)
    from piddpm_runtime.io import ome_zarr

    # A chunk is a tile's core or half of one, so that no two workers ever write to the same one.
    stride = max((c.plan.layout.stride for channels in prepared for c in channels if c.plan), default=1)
    chunks = [
        [options.upscale * size for size in core_sizes(scene.pixels.shape[-2:], scene_tile(scene, options), stride)]
        for scene in scenes
    ]
    job = f"{(blanks[0].record or {})['fingerprint'][:16]}{options.tile}v{__version__.replace('.', '')}"
    return ome_zarr.create(path, blanks, chunks, job, options.cores)


def _frames(scene: Scene, channel: PreparedChannel, place: int, sinks: dict[str, Any]) -> list[Frame]:
    """`place` is the channel's index in the result."""
    pairs = zip(*(frame_indices(scene, index, channel.stacks) for index in (channel.index, place)), strict=True)
    ledgers = [sink.ledger for sink in sinks.values() if hasattr(sink, "ledger")]
    return [
        Frame(
            View(scene.pixels, read),
            {layer: View(sink, written) for layer, sink in sinks.items()},
            tuple(ledger / f"{place}-{number}" for ledger in ledgers),
        )
        for number, (read, written) in enumerate(pairs)
    ]


def _restore(
    channel: PreparedChannel, frames: list[Frame], request: Request, progress: workers.Progress, cluster: Cluster | None
) -> list[str]:
    if channel.plan:
        return (cluster or workers).restore_frames(channel.plan, frames, progress)
    notes, options = set(), request.options
    for frame in frames:
        region = tuple(slice(0, length) for length in frame.source.shape)
        plane = repeated(frame.source[region]) if options.upscale > 1 else frame.source[region]
        layers = {name: np.asarray(plane) for name in options.objects}
        notes.update(frame.store(Tile(region, region), layers, options.upscale))
        progress(prod(frame.source.shape))
    return list(notes)


def _report(
    path: Path, source: Path, request: Request, fingerprint: str, prepared: list[list[PreparedChannel]]
) -> None:
    sections = [
        replace(channel.section, title=f"scene {number}: " * (len(prepared) > 1) + channel.section.title)
        for number, channels in enumerate(prepared)
        for channel in channels
        if channel.section
    ]
    if not sections:
        raise InputError("it has no fluorescence channel to report on. Leave out --report.")
    write_report(path, source.name, request.options.method, fingerprint, sections)


def _checks_again(scenes: list[Scene], request: Request) -> list[str]:
    return notes_on(scenes, [prepare(scene, request) for scene in scenes])


def notes_on(scenes: list[Scene], prepared: list[list[PreparedChannel]]) -> list[str]:
    """Each note once, with the scenes and channels that it is about unless that is all of them."""
    places: dict[str, list[str]] = {}
    for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
        for channel in channels:
            place = [f"scene {number}"] * (len(scenes) > 1) + [f"channel {channel.index}"] * ("C" in scene.axes)
            for note in (*scene.notes, *channel.optics.notes):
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
