"""Restoring one file, piece by piece."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.batch.fingerprints import why_stale
from piddpm_runtime.batch.preparing import prepare, result_scene, scene_tile
from piddpm_runtime.batch.records import Record, companions, is_made_by, record_of
from piddpm_runtime.batch.reopening import Reopened
from piddpm_runtime.batch.request import Request, report_path
from piddpm_runtime.batch.writing import ResultFiles
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import View, frame_indices, labelled
from piddpm_runtime.io.files import refuse_existing
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.options import Options
from piddpm_runtime.parallel import one_blas_thread
from piddpm_runtime.physics.binning import repeated
from piddpm_runtime.planning import PlannedChannel
from piddpm_runtime.run import Run
from piddpm_runtime.tiles import threads
from piddpm_runtime.tiles.cluster import Cluster
from piddpm_runtime.tiles.findings import Findings
from piddpm_runtime.tiles.geometry import Tile, core_sizes
from piddpm_runtime.tiles.threads import Frame
from piddpm_runtime.trust.report import write_report

Progress = Callable[[float], object]  # Takes the share of the file that has just been finished.


@dataclass
class Outcome:
    """What became of one input."""

    source: Path
    result: Path
    skipped: bool = False
    error: str | None = None
    stale: str | None = None  # Why the result that was kept is not what this release would give.
    notes: list[str] = field(default_factory=list)

    def state(self, device: str) -> str:
        """A few words for the input's line."""
        if self.stale:
            return f"stale, {self.stale}: --overwrite remakes it"
        return "finished before" if self.skipped else f"on {device}"


@one_blas_thread
def restore_file(
    source: Path,
    result: Path,
    request: Request,
    progress: Progress = lambda share: None,
    cluster: Cluster | None = None,
    origin: Record | None = None,
) -> Outcome:
    """Write the result and all beside it, or nothing.

    A result of the same input and request is kept. If it is stale, only `request.overwrite` remakes it.
    With a `cluster`, the result must be a Zarr store, and its tiles are shared among the workers.
    `origin` is added to the record of the result's first scene.
    """
    with open_image(source) as opened, _naming(source):
        scenes = [labelled(scene, request.axes, "z_step_um" in request.given) for scene in opened]
        asked = request.fingerprint(files_of(source, scenes))
        earlier = record_of(result)
        if asked.matches(earlier) and (kept := kept_result(source, result, earlier, request)):
            if request.overwrite:
                _remove(_orphans(result, earlier["fingerprint"], request))
            return replace(kept, notes=_checks_again(scenes, request) if request.check and not kept.stale else [])
        if not asked.matches(earlier):
            refuse_existing(result, request.overwrite)

        prepared = [prepare(scene, request) for scene in scenes]
        provenance = {"input": source.name, **asked.record(_shipped_used(prepared, request))}
        fingerprint = provenance["fingerprint"]
        orphans = _orphans(result, fingerprint, request)
        _refuse_others(result, fingerprint, orphans, request)

        def described() -> list[Scene]:
            return [
                result_scene(scene, channels, request, provenance | (origin if origin and not number else {}))
                for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True))
            ]

        job = f"{fingerprint[:16]}{request.options.tile}v{__version__.replace('.', '')}"
        files = ResultFiles(result, described, _chunks(scenes, prepared, request.options), job, request.options)
        total = sum(prod(blank.pixels.shape) for blank in files.blanks) / request.options.upscale**2
        if cluster:
            how = request.axes, "z_step_um" in request.given
            scenes = [
                replace(
                    scene,
                    pixels=Reopened(source.absolute(), fingerprint, i, *how, scene.pixels.shape, scene.pixels.dtype),
                )
                for i, scene in enumerate(scenes)
            ]
        scaled: list[str] = []
        run = Run(request.options.cores, lambda pixels: progress(pixels / total))
        with files.as_uint16(scaled) if request.dtype == "uint16" else files.as_float32() as arrays:
            for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
                sinks = {layer: each[number] for layer, each in arrays.items()}
                restore_scene(scene, channels, sinks, request, run, cluster)
            if request.report:
                _report(report_path(result), source, request, fingerprint, prepared)
            _remove(orphans)
    return Outcome(source, result, notes=notes_on(scenes, prepared) + scaled)


def files_of(source: Path, scenes: list[Scene]) -> list[Path]:
    return sorted({file for scene in scenes for file in scene.files or [source]})


def kept_result(source: Path, result: Path, record: Record, request: Request) -> Outcome | None:
    """The outcome, unless there is work to do. `record` is that of a result of this input and request."""
    if stale := why_stale(record):
        return None if request.overwrite else Outcome(source, result, skipped=True, stale=stale)
    whole = all(is_made_by(path, record["fingerprint"]) for path in request.paths(result)[1:])
    return Outcome(source, result, skipped=True) if whole else None


def restore_scene(
    scene: Scene,
    channels: list[PlannedChannel],
    sinks: dict[str, Any],
    request: Request,
    run: Run,
    cluster: Cluster | None = None,
) -> None:
    """Fill an array for each layer. What the user should know is added to the channels' notes."""
    for place, channel in enumerate(channels):
        channel.conclude(_restore(channel, _frames(scene, channel, place, sinks), request, run, cluster))


def _shipped_used(prepared: list[list[PlannedChannel]], request: Request) -> list[Record]:
    settings = [channel.settings for channels in prepared for channel in channels]
    return [used for used in settings if "model" in used] if request.uses_shipped_models else []


def _orphans(result: Path, fingerprint: str, request: Request) -> list[Path]:
    """What would be left beside the new result, though it describes another."""
    written = request.paths(result)
    return [
        path
        for path, old in companions(result).items()
        if old.get("fingerprint") != fingerprint and path not in written
    ]


def _refuse_others(result: Path, fingerprint: str, orphans: list[Path], request: Request) -> None:
    for path in request.paths(result):
        if not is_made_by(path, fingerprint):
            refuse_existing(path, request.overwrite)
    if orphans and not request.overwrite:
        raise InputError(f"{orphans[0]} belongs to an earlier result. Choose another name, or pass --overwrite.")


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _chunks(scenes: list[Scene], prepared: list[list[PlannedChannel]], options: Options) -> list[list[int]]:
    """A store's chunk is a tile's core or half of one, so that no two workers ever write to the same one."""
    stride = max((c.plan.method.stride for channels in prepared for c in channels if c.problem), default=1)
    return [
        [options.upscale * size for size in core_sizes(scene.pixels.shape[-2:], scene_tile(scene, options), stride)]
        for scene in scenes
    ]


def _frames(scene: Scene, channel: PlannedChannel, place: int, sinks: dict[str, Any]) -> list[Frame]:
    """`place` is the channel's index in the result."""
    pairs = zip(*(frame_indices(scene, index, channel.stacks) for index in (channel.index, place)), strict=True)
    ledgers = [sink.ledger for sink in sinks.values() if hasattr(sink, "ledger")]
    return [
        Frame(
            View(scene.pixels, read),
            {layer: View(sink, written) for layer, sink in sinks.items()},
            tuple(ledger / f"{place}-{number}" for ledger in ledgers),
            number == channel.sampled_frame,
        )
        for number, (read, written) in enumerate(pairs)
    ]


def _restore(
    channel: PlannedChannel, frames: list[Frame], request: Request, run: Run, cluster: Cluster | None
) -> Findings:
    if channel.problem:
        return (cluster or threads).restore_frames(channel.plan, frames, run)
    options = request.options
    for frame in frames:
        region = tuple(slice(0, length) for length in frame.source.shape)
        plane = repeated(frame.source[region]) if options.upscale > 1 else frame.source[region]
        layers = {name: np.asarray(plane) for name in options.objects}
        frame.store(Tile(region, region), layers, options.upscale)
        run.advance(prod(frame.source.shape))
    return Findings()


def _report(path: Path, source: Path, request: Request, fingerprint: str, prepared: list[list[PlannedChannel]]) -> None:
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


def notes_on(scenes: list[Scene], prepared: list[list[PlannedChannel]]) -> list[str]:
    """Each note once, with the scenes and channels that it is about unless that is all of them."""
    places: dict[str, list[str]] = {}
    for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
        for channel in channels:
            place = [f"scene {number}"] * (len(scenes) > 1) + [f"channel {channel.index}"] * ("C" in scene.axes)
            for note in (*scene.notes, *channel.notes):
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
