"""Restoring one file, piece by piece."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path

from piddpm_runtime.batch.fingerprints import why_stale
from piddpm_runtime.batch.outputs.clashes import refuse_others
from piddpm_runtime.batch.outputs.formats import remove_results
from piddpm_runtime.batch.outputs.layers import ResultFiles
from piddpm_runtime.batch.outputs.names import report_path
from piddpm_runtime.batch.outputs.records import Record, is_made_by, orphans_of, record_of
from piddpm_runtime.batch.outputs.resuming import job_name
from piddpm_runtime.batch.preparing import prepare, result_scene, scene_tile
from piddpm_runtime.batch.reopening import reopenable
from piddpm_runtime.batch.request import Request
from piddpm_runtime.batch.scenes import notes_on, restore_scene
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import labelled
from piddpm_runtime.io.files import refuse_existing
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.options import Options
from piddpm_runtime.parallel import one_blas_thread
from piddpm_runtime.planning import PlannedChannel
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.cluster import Cluster
from piddpm_runtime.tiles.geometry import core_sizes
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
        earlier, written = record_of(result), request.paths(result)
        if asked.matches(earlier) and (kept := kept_result(source, result, earlier, request)):
            if request.overwrite:
                remove_results(orphans_of(result, earlier["fingerprint"], written))
            return replace(kept, notes=_checks_again(scenes, request) if request.check and not kept.stale else [])
        if not asked.matches(earlier):
            refuse_existing(result, request.overwrite)

        prepared = [prepare(scene, request) for scene in scenes]
        provenance = {"input": source.name, **asked.record(_shipped_used(prepared, request))}
        fingerprint = provenance["fingerprint"]
        orphans = orphans_of(result, fingerprint, written)
        refuse_others(written, fingerprint, orphans, request.overwrite)

        def described() -> list[Scene]:
            return [
                result_scene(scene, channels, request, provenance | (origin if origin and not number else {}))
                for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True))
            ]

        job = job_name(fingerprint, request.options.tile)
        files = ResultFiles(result, described, _chunks(scenes, prepared, request.options), job, request.options)
        total = sum(prod(blank.pixels.shape) for blank in files.blanks) / request.options.upscale**2
        if cluster:
            scenes = reopenable(source, scenes, fingerprint, request.axes, "z_step_um" in request.given)
        scaled: list[str] = []
        run = Run(request.options.cores, lambda pixels: progress(pixels / total))
        with files.as_uint16(scaled) if request.dtype == "uint16" else files.as_float32() as arrays:
            for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
                sinks = {layer: each[number] for layer, each in arrays.items()}
                restore_scene(scene, channels, sinks, request, run, cluster)
            if request.report:
                _report(report_path(result), source, request, fingerprint, prepared)
            remove_results(orphans)
    return Outcome(source, result, notes=notes_on(scenes, prepared) + scaled)


def files_of(source: Path, scenes: list[Scene]) -> list[Path]:
    """All that hold these scenes' pixels."""
    return sorted({file for scene in scenes for file in scene.files or [source]})


def kept_result(source: Path, result: Path, record: Record, request: Request) -> Outcome | None:
    """The outcome, unless there is work to do. `record` is that of a result of this input and request."""
    if stale := why_stale(record):
        return None if request.overwrite else Outcome(source, result, skipped=True, stale=stale)
    whole = all(is_made_by(path, record["fingerprint"]) for path in request.paths(result)[1:])
    return Outcome(source, result, skipped=True) if whole else None


def _shipped_used(prepared: list[list[PlannedChannel]], request: Request) -> list[Record]:
    settings = [channel.settings for channels in prepared for channel in channels]
    return [used for used in settings if "model" in used] if request.uses_shipped_models else []


def _chunks(scenes: list[Scene], prepared: list[list[PlannedChannel]], options: Options) -> list[list[int]]:
    """A store's chunk is a tile's core or half of one, so that no two workers ever write to the same one."""
    stride = max((c.plan.method.stride for channels in prepared for c in channels if c.problem), default=1)
    return [
        [options.upscale * size for size in core_sizes(scene.pixels.shape[-2:], scene_tile(scene, options), stride)]
        for scene in scenes
    ]


def _report(path: Path, source: Path, request: Request, fingerprint: str, prepared: list[list[PlannedChannel]]) -> None:
    sections = [
        replace(channel.section, title=f"scene {number}: {channel.section.title}")
        if len(prepared) > 1
        else channel.section
        for number, channels in enumerate(prepared)
        for channel in channels
        if channel.section
    ]
    if not sections:
        raise InputError("it has no fluorescence channel to report on. Leave out --report.")
    write_report(path, source.name, request.options.method, fingerprint, sections)


def _checks_again(scenes: list[Scene], request: Request) -> list[str]:
    return notes_on(scenes, [prepare(scene, request) for scene in scenes])


@contextmanager
def _naming(source: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error
