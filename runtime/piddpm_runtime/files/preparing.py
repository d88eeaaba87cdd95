"""From a scene and a request to a plan for each channel, and a description of the result."""

from dataclasses import asdict, dataclass, replace
from math import isqrt, prod
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.engine.layout import largest_tile, why_not_3d
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.engine.survey import PIXELS, Survey, middle, spread_over, stacked
from piddpm_runtime.files.axes import View, frame_indices
from piddpm_runtime.files.channels import ChannelOptics, channel_optics
from piddpm_runtime.files.request import Request
from piddpm_runtime.io.ome_tiff import Blank
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.options import Options
from piddpm_runtime.stacks.blur import MOST_SLICES
from piddpm_runtime.trust.checks import check
from piddpm_runtime.trust.report import Section

CAMERA = ("gain", "offset", "read_noise")
THIN_LIGHT = ("TIRF", "light sheet")  # They light one plane at a time, so a stack of them is not a widefield's.


@dataclass
class PreparedChannel:
    index: int
    optics: ChannelOptics
    plan: Plan | None  # None passes the channel through.
    section: Section | None = None  # Its checks, if they were asked for.

    @property
    def stacks(self) -> bool:
        return bool(self.plan and self.plan.layout.slices)

    def record(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.plan:
            found = {"noise": asdict(self.plan.calibration), "settings": self.plan.method.settings()}
            found |= {"band_factor": self.plan.band_factor} if self.plan.band_step else {}
        found |= {"checks": self.section.checks.summary()} if self.section else {}
        return {"input_channel": self.index, "optics": self.optics.record(), **found, "notes": self.optics.notes}


def prepare(scene: Scene, request: Request) -> list[PreparedChannel]:
    chosen = request.chosen_channels(len(scene.channels))
    optics = channel_optics(scene, request.given, chosen)
    return [_prepare_channel(scene, index, found, request) for index, found in zip(chosen, optics, strict=True)]


def scene_tile(scene: Scene, options: Options) -> int:
    """The largest tile, which all channels share so that their tiles and a store's chunks coincide."""
    return largest_tile(options.tile, min(scene.size("Z"), MOST_SLICES) if "Z" in scene.axes else None)


def survey_channel(scene: Scene, index: int, optics: ChannelOptics, options: Options) -> Survey:
    indices, shape = frame_indices(scene, index), scene.pixels.shape[-2:]
    planes = [
        View(scene.pixels, indices[place])[middle(shape, isqrt(PIXELS))]
        for place in spread_over(len(indices), prod(shape))
    ]
    camera = {name: optics.values[name] for name in CAMERA if name in optics.values and getattr(options, name) is None}
    return Survey(stacked(planes), replace(options, tile=scene_tile(scene, options), **camera))


def _prepare_channel(scene: Scene, index: int, optics: ChannelOptics, request: Request) -> PreparedChannel:
    if optics.instrument == "transmitted light":
        optics.notes.append("Transmitted light is not fluorescence, so it is passed through unchanged.")
        return PreparedChannel(index, optics, None)
    survey, slices = survey_channel(scene, index, optics, request.options), scene.size("Z")
    built_in = request.options.built_in
    resolved = optics.claimed(built_in.optics) if built_in else optics.resolve(survey.spectrum, stack=slices > 1)
    if survey.saturated_pixels > 3:
        percent = 100 * survey.saturated_pixels / survey.planes.size
        optics.notes.append(f"{percent:.2g}% of the pixels are saturated, and cannot be restored.")
    note = why_not_3d(request.options, None if optics.estimated else resolved, slices) if slices > 1 else None
    if slices > 1 and optics.instrument in THIN_LIGHT:
        note = "The slices are restored one by one, because each is lit by itself."
    optics.notes += [note] if note else []
    depth = slices if slices > 1 and not note else None
    plan = Plan(survey, resolved, depth, optics.estimated)
    optics.notes += plan.notes
    channel = PreparedChannel(index, optics, plan)
    if request.check or request.report:
        # A report shows the uncertainty, whether or not it is also written.
        unsure = request.report and request.options.has_uncertainty
        survey.options = replace(survey.options, uncertainty=unsure, save_draws=False)
        channel.section = _section(scene, channel, Plan(survey, resolved, depth, optics.estimated))
        optics.notes.append(str(channel.section.checks))
    return channel


def _section(scene: Scene, channel: PreparedChannel, plan: Plan) -> Section:
    """Checks on the middle stack, or on a few planes spread over the series."""
    indices = frame_indices(scene, channel.index, channel.stacks)
    chosen = (
        [indices[len(indices) // 2]] if channel.stacks else [indices[place] for place in spread_over(len(indices), 1)]
    )
    checks = check(plan, [View(scene.pixels, index) for index in chosen], channel.optics.values.get("pixel_um"))
    labels = [
        " ".join(
            f"{axis}={z if place is None else place}"
            for axis, place in zip(scene.axes, index, strict=False)
            if axis != "C"
        )
        for index in chosen
        for z in range(plan.layout.slices or 1)
    ]
    title = scene.channels[channel.index].name or f"channel {channel.index}"
    return Section(title, checks, channel.record(), labels, scene.pixels.shape, channel.stacks)


def result_scene(scene: Scene, prepared: list[PreparedChannel], request: Request, provenance: dict[str, Any]) -> Scene:
    """The blank scene that will hold the result."""
    upscale, values = request.options.upscale, prepared[0].optics.values
    sizes = [
        len(prepared) if axis == "C" else scene.size(axis) * (upscale if axis in "YX" else 1) for axis in scene.axes
    ]
    record = {
        "version": __version__,
        "command": "restore",
        **provenance,
        "method": request.options.method,
        "upscale": upscale,
    }
    return replace(
        scene,
        pixels=Blank(tuple(sizes), np.dtype(request.dtype)),
        channels=tuple(described(scene.channels[channel.index], channel.optics) for channel in prepared),
        pixel_um=values["pixel_um"] / upscale if "pixel_um" in values else None,
        z_step_um=values.get("z_step_um") if "Z" in scene.axes else None,
        record=record | {"channels": [channel.record() for channel in prepared]},
    )


def described(channel: Channel, optics: ChannelOptics) -> Channel:
    """The channel with the user's flags written in."""
    flags = {name: value for name, value in optics.values.items() if optics.sources[name] == "flag"}
    return replace(channel, instrument=flags.get("modality", channel.instrument), optics=channel.optics | flags)
