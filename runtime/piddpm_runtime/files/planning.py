"""The one planner. Files, arrays and the plug-ins all come here, so they get the same result, notes and record."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from piddpm_runtime import __version__
from piddpm_runtime.engine.findings import Findings
from piddpm_runtime.engine.layout import Layout, why_not_3d
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.engine.sweep import Sweep
from piddpm_runtime.files.channels import NOT_FROM_OPTICS, ChannelOptics
from piddpm_runtime.notes import Remark
from piddpm_runtime.options import Options
from piddpm_runtime.stacks.blur import MOST_SLICES
from piddpm_runtime.trust.alarms import failed_fit, unlike_training

CAMERA = ("gain", "offset", "read_noise")
THIN_LIGHT = ("TIRF", "light sheet")  # They light one plane at a time, so a stack of them is not a widefield's.


@dataclass
class PreparedChannel:
    index: int
    optics: ChannelOptics
    plan: Plan | None  # None passes the channel through.
    section: Any = None  # The report's, if checks were asked for.
    sampled_frame: int = 0  # The frame with most detail, on which the fit is checked.
    hot_pixels: int = 0

    @property
    def stacks(self) -> bool:
        return bool(self.plan and self.plan.layout.slices)

    def conclude(self, findings: Findings) -> None:
        """Add what the tiles have shown to the notes."""
        self.hot_pixels, notes = findings.hot_pixels, self.optics.notes
        notes += findings.notes
        if findings.hot_pixels:
            notes.append(f"Removed {findings.hot_pixels} hot or dead pixel(s), or cosmic-ray hits, from single planes.")
        if self.plan and findings.sample and not self.section and not self.optics.sharpened:
            notes += failed_fit(self.plan, findings.sample)

    def record(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if plan := self.plan:
            sweep = plan.survey.sweep
            found = {"noise": asdict(plan.calibration), "settings": plan.method.settings()}
            found["pixels"] = {
                "missing": int(sweep.missing),
                "saturated": int(sweep.saturated),
                "hot_in_every_plane": plan.defects.fixed.shape[1],
                "hot_in_one_plane": int(self.hot_pixels),
            }
            found |= {"band_factor": plan.band_factor} if plan.band_step else {}
            if plan.brightness_factor != 1:
                found |= {"brightness_factor": plan.brightness_factor, "background": plan.survey.background}
        found |= {"checks": self.section.checks.summary()} if self.section else {}
        return {"input_channel": self.index, "optics": self.optics.record(), **found, "notes": self.optics.notes}


def refuse_too_deep(optics: ChannelOptics, options: Options, slices: int) -> None:
    """Before any plane is read, if the stated optics would have the stack restored in 3D."""
    modelled = not (optics.missing or optics.deconvolved or optics.instrument in (*THIN_LIGHT, *NOT_FROM_OPTICS))
    if slices > MOST_SLICES and modelled and not why_not_3d(options, stated := optics.stated(3), slices):
        Layout.of(options, stated, slices)


def plan_channel(sweep: Sweep, optics: ChannelOptics, options: Options, slices: int, index: int = 0) -> PreparedChannel:
    """Hold the optics against the image, and decide how to restore it. `slices` is 1 where there is no z axis."""
    survey, built_in = survey_with(sweep, optics, options), options.built_in
    resolved = optics.claimed(built_in.optics) if built_in else optics.resolve(survey, stack=slices > 1)
    note = why_not_3d(options, None if optics.estimated else resolved, slices) if slices > 1 else None
    if slices > 1 and optics.instrument in THIN_LIGHT:
        note = "The slices are restored one by one, because each is lit by itself."
    depth = slices if slices > 1 and not note else None
    plan = Plan(survey, resolved, depth, optics.estimated, not (optics.sharpened or optics.may_be_undersampled))
    optics.notes += [*([note] if note else []), *_notes_on(plan), *unlike_training(plan)]
    return PreparedChannel(index, optics, plan, sampled_frame=sweep.excerpts[0].plane // (depth or 1))


def survey_with(sweep: Sweep, optics: ChannelOptics, options: Options) -> Survey:
    """With what the file says of its camera, unless the options do."""
    camera = {name: optics.values[name] for name in CAMERA if name in optics.values and getattr(options, name) is None}
    return Survey.of(sweep, replace(options, **camera) if camera else options)


def restoration_record(channels: list[PreparedChannel], options: Options, provenance: dict[str, Any]) -> dict[str, Any]:
    """How a result was made."""
    how = {"method": options.method, "upscale": options.upscale, "channels": [each.record() for each in channels]}
    return {"version": __version__, "command": "restore", **provenance, **how}


def _notes_on(plan: Plan) -> list[str]:
    sweep, notes = plan.survey.sweep, list[str]()
    if sweep.missing:
        share = _percent(sweep.missing / sweep.pixels)
        notes.append(f"{share} of the pixels hold no measurement (blank, padded or NaN), and are left as they were.")
    if sweep.saturated:
        notes.append(f"{_percent(sweep.saturated / sweep.pixels)} of the pixels are saturated, and cannot be restored.")
    if count := plan.defects.fixed.shape[1]:
        notes.append(f"Removed {count} hot, warm or dead pixel(s), which are wrong in every plane.")
    if plan.band_step:
        wider = f"The image has detail past the stated cutoff, which was taken to be {plan.band_factor - 1:.0%} higher."
        notes.append(Remark(wider))
    if plan.brightness_factor != 1:
        factor = f"{plan.brightness_factor:.3g} times the stack's"
        notes.append(Remark(f"Brightness is in counts for each depth of field: the summed signal is {factor}."))
    return notes


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share > 0.1 else f"{100 * share:.2g}%" if share > 1e-4 else "Under 0.01%"
