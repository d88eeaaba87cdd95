"""Restoring a scene's channels into arrays, and what the user is told of them."""

from math import prod
from typing import Any

import numpy as np

from piddpm_runtime.arrays import region_of
from piddpm_runtime.batch.outputs.resuming import frame_into
from piddpm_runtime.batch.request import Request
from piddpm_runtime.io.axes import View, frame_indices
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.physics.binning import repeated
from piddpm_runtime.planning import PlannedChannel
from piddpm_runtime.run import Run
from piddpm_runtime.tiles import threads
from piddpm_runtime.tiles.cluster import Cluster
from piddpm_runtime.tiles.findings import Findings
from piddpm_runtime.tiles.geometry import Tile
from piddpm_runtime.tiles.threads import Frame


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


def notes_on(scenes: list[Scene], prepared: list[list[PlannedChannel]]) -> list[str]:
    """Each note once, with the scenes and channels that it is about unless that is all of them."""
    places: dict[str, list[str]] = {}
    for number, (scene, channels) in enumerate(zip(scenes, prepared, strict=True)):
        for channel in channels:
            place = [f"scene {number}"] if len(scenes) > 1 else []
            if "C" in scene.axes:
                place.append(f"channel {channel.index}")
            for note in (*scene.notes, *channel.notes):
                places.setdefault(note, []).append(" ".join(place))
    count = sum(map(len, prepared))
    return [note if len(where) == count else f"{', '.join(where)}: {note}" for note, where in places.items()]


def _frames(scene: Scene, channel: PlannedChannel, place: int, sinks: dict[str, Any]) -> list[Frame]:
    """`place` is the channel's index in the result."""
    pairs = zip(*(frame_indices(scene, index, channel.stacks) for index in (channel.index, place)), strict=True)
    return [
        frame_into(View(scene.pixels, read), sinks, written, f"{place}-{number}", number == channel.sampled_frame)
        for number, (read, written) in enumerate(pairs)
    ]


def _restore(
    channel: PlannedChannel, frames: list[Frame], request: Request, run: Run, cluster: Cluster | None
) -> Findings:
    if channel.problem:
        return (cluster or threads).restore_frames(channel.plan, frames, run)
    options = request.options
    for frame in frames:
        region = region_of(frame.source.shape)
        plane = repeated(frame.source[region]) if options.upscale > 1 else frame.source[region]
        layers = {name: np.asarray(plane) for name in options.objects}
        frame.store(Tile(region, region), layers, options.upscale)
        run.advance(prod(frame.source.shape))
    return Findings()
