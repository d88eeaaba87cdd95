"""From a scene and a request to a plan for each channel, and a description of the result."""

from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np

from piddpm_runtime.batch.request import Request
from piddpm_runtime.estimation.sweep import Sweep
from piddpm_runtime.io.axes import View, frame_indices
from piddpm_runtime.io.optics import stated_optics, with_flags
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.io.writers.ome_tiff import Blank
from piddpm_runtime.optics.stated import StatedOptics
from piddpm_runtime.options import Options
from piddpm_runtime.physics.stack import MOST_SLICES
from piddpm_runtime.planning import PlannedChannel, plan_channel, refuse_too_deep, restoration_record
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.plan import largest_tile
from piddpm_runtime.trust.checks import check
from piddpm_runtime.trust.report import Section

CHECKED_PLANES = 9


def prepare(scene: Scene, request: Request, cancel: Event | None = None) -> list[PlannedChannel]:
    """Plan each channel that is asked for. Once `cancel` is set, it raises `Cancelled`."""
    chosen, run = request.chosen_channels(len(scene.channels)), Run(request.options.cores, cancel=cancel)
    optics = stated_optics(scene, request.given, chosen)
    return [_prepare_channel(scene, index, found, request, run) for index, found in zip(chosen, optics, strict=True)]


def scene_tile(scene: Scene, options: Options) -> int:
    """The largest tile, which all channels share so that their tiles and a store's chunks coincide."""
    return largest_tile(options.tile, min(scene.size("Z"), MOST_SLICES) if "Z" in scene.axes else None)


def sweep_channel(scene: Scene, index: int, run: Run) -> Sweep:
    """Read every plane of a channel once."""
    return Sweep.of([View(scene.pixels, place) for place in frame_indices(scene, index)], run)


def _prepare_channel(scene: Scene, index: int, optics: StatedOptics, request: Request, run: Run) -> PlannedChannel:
    if optics.instrument == "transmitted light":
        optics.notes.append("Transmitted light is not fluorescence, so it is passed through unchanged.")
        return PlannedChannel(index, optics, None)
    options = replace(request.options, tile=scene_tile(scene, request.options))
    refuse_too_deep(optics, options, scene.size("Z"))
    sweep = sweep_channel(scene, index, run)
    channel = plan_channel(sweep, optics, options, scene.size("Z"), index)
    if channel.stacks:  # Z need not be the last of a file's leading axes.
        plane = frame_indices(scene, index)[sweep.excerpts[0].plane]
        stack = tuple(None if axis == "Z" else place for axis, place in zip(scene.axes, plane, strict=False))
        channel.sampled_frame = frame_indices(scene, index, stacks=True).index(stack)
    if request.check or request.report:
        channel.section = _section(scene, channel, request)
        optics.notes.append(str(channel.section.checks))
    return channel


def _section(scene: Scene, channel: PlannedChannel, request: Request) -> Section:
    """Checks on the frame with most detail, and for planes on a few more that are spread over the series."""
    assert channel.problem
    indices = frame_indices(scene, channel.index, channel.stacks)
    spread = np.linspace(0, len(indices) - 1, 0 if channel.stacks else CHECKED_PLANES - 1).round().astype(int)
    places = sorted({*spread.tolist(), channel.sampled_frame})
    chosen = [indices[place] for place in places]
    # A report shows the uncertainty, whether or not it is also written.
    uncertainty = request.report and channel.problem.method.has_uncertainty
    problem = channel.problem.with_options(uncertainty=uncertainty, save_draws=False)
    checks = check(
        problem,
        [View(scene.pixels, index) for index in chosen],
        channel.stated.values.get("pixel_um"),
        places.index(channel.sampled_frame),
    )
    labels = [
        " ".join(
            f"{axis}={z if place is None else place}"
            for axis, place in zip(scene.axes, index, strict=False)
            if axis != "C"
        )
        for index in chosen
        for z in range(problem.slices or 1)
    ]
    title = scene.channels[channel.index].name or f"channel {channel.index}"
    return Section(title, checks, channel.record(), labels, scene.pixels.shape, channel.stacks)


def result_scene(scene: Scene, prepared: list[PlannedChannel], request: Request, provenance: dict[str, Any]) -> Scene:
    """The blank scene that will hold the result."""
    upscale, values = request.options.upscale, prepared[0].stated.values
    sizes = [
        len(prepared) if axis == "C" else scene.size(axis) * (upscale if axis in "YX" else 1) for axis in scene.axes
    ]
    return replace(
        scene,
        pixels=Blank(tuple(sizes), np.dtype(request.dtype)),
        channels=tuple(with_flags(scene.channels[channel.index], channel.stated) for channel in prepared),
        pixel_um=values["pixel_um"] / upscale if "pixel_um" in values else None,
        z_step_um=values.get("z_step_um") if "Z" in scene.axes else None,
        record=restoration_record(prepared, request.options, provenance),
    )
