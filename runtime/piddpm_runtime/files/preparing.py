"""From a scene and a request to a plan for each channel, and a description of the result."""

from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.files.axes import View, frame_indices
from piddpm_runtime.files.channels import ChannelOptics, for_channel
from piddpm_runtime.files.request import Request
from piddpm_runtime.io.ome_tiff import Blank
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.options import Options
from piddpm_runtime.plan import Plan
from piddpm_runtime.survey import PIXELS, Survey, spread_over

CAMERA = ("gain", "offset", "read_noise")


@dataclass
class PreparedChannel:
    index: int
    optics: ChannelOptics
    plan: Plan | None  # None passes the channel through.

    def record(self) -> dict[str, Any]:
        found = {"noise": asdict(self.plan.calibration), "settings": self.plan.method.settings()} if self.plan else {}
        return {"input_channel": self.index, "optics": self.optics.record(), **found, "notes": self.optics.notes}


def prepare(scene: Scene, request: Request) -> list[PreparedChannel]:
    count = len(scene.channels)
    chosen = request.chosen_channels(count)
    optics = [ChannelOptics.of(scene, index, for_channel(request.given, index, count, chosen)) for index in chosen]
    return [_prepare_channel(scene, index, found, request.options) for index, found in zip(chosen, optics, strict=True)]


def survey_channel(scene: Scene, index: int, optics: ChannelOptics, options: Options) -> Survey:
    indices, side = frame_indices(scene, index), round(PIXELS**0.5)
    region = tuple(slice(max(n - side, 0) // 2, max(n - side, 0) // 2 + side) for n in scene.pixels.shape[-2:])
    places = spread_over(len(indices), prod(scene.pixels.shape[-2:]))
    planes = [View(scene.pixels, indices[place])[region] for place in places]
    camera = {name: optics.values[name] for name in CAMERA if name in optics.values and getattr(options, name) is None}
    return Survey(np.stack(planes) if len(planes) > 1 else planes[0][None], replace(options, **camera))


def _prepare_channel(scene: Scene, index: int, optics: ChannelOptics, options: Options) -> PreparedChannel:
    if optics.instrument == "transmitted light":
        optics.notes.append("Transmitted light is not fluorescence, so it is passed through unchanged.")
        return PreparedChannel(index, optics, None)
    survey = survey_channel(scene, index, optics, options)
    resolved = optics.resolve(survey.spectrum)
    if survey.saturated_share:
        optics.notes.append(f"{survey.saturated_share:.2g} of the pixels are saturated, and are left as they are.")
    if "Z" in scene.axes:
        optics.notes.append("The slices are restored one by one.")
    return PreparedChannel(index, optics, Plan(survey, resolved))


def result_scene(scene: Scene, prepared: list[PreparedChannel], request: Request, provenance: dict[str, Any]) -> Scene:
    """The blank scene that will hold the result."""
    sizes = {axis: scene.size(axis) for axis in scene.axes} | ({"C": len(prepared)} if "C" in scene.axes else {})
    values = prepared[0].optics.values
    record = {"version": __version__, "command": "restore", **provenance, "method": request.options.method}
    return replace(
        scene,
        pixels=Blank(tuple(sizes.values()), np.dtype(request.dtype)),
        channels=tuple(described(scene.channels[channel.index], channel.optics) for channel in prepared),
        pixel_um=values.get("pixel_um"),
        z_step_um=values.get("z_step_um") if "Z" in scene.axes else None,
        record=record | {"channels": [channel.record() for channel in prepared]},
    )


def described(channel: Channel, optics: ChannelOptics) -> Channel:
    """The channel with the user's flags written in."""
    flags = {name: value for name, value in optics.values.items() if optics.sources[name] == "flag"}
    return replace(channel, instrument=flags.get("modality", channel.instrument), optics=channel.optics | flags)
