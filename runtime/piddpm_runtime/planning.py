"""The one planner. Files, arrays and the plug-ins all come here, so they get the same result, notes and record."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.arrays import Region
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.optics import resolve_optics
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.estimation.sweep import Sweep
from piddpm_runtime.methods.base import Method
from piddpm_runtime.methods.choosing import choose_method
from piddpm_runtime.notes import Remark
from piddpm_runtime.optics.kernels import BAND_FACTORS, PsfSource
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.stated import NOT_FROM_OPTICS, StatedOptics
from piddpm_runtime.options import Options
from piddpm_runtime.physics.stack import FEWEST_SLICES, FURTHEST_STEP, MOST_SLICES, StackPhysics
from piddpm_runtime.problem import Problem
from piddpm_runtime.tiles.findings import Findings
from piddpm_runtime.tiles.plan import Plan
from piddpm_runtime.trust.alarms import failed_fit, unlike_training

THIN_LIGHT = ("TIRF", "light sheet")  # They light one plane at a time, so a stack of them is not a widefield's.


@dataclass
class PlannedChannel:
    """One channel's plan, with the notes and the record that grow around it."""

    index: int
    stated: StatedOptics
    problem: Problem | None  # None passes the channel through.
    settings: dict[str, Any] = field(default_factory=dict)  # The method's.
    section: Any = None  # The report's, if checks were asked for.
    sampled_frame: int = 0  # The frame with most detail, on which the fit is checked.
    hot_pixels: int = 0
    region: Region | None = None  # The part of each frame that is restored, if not all.

    @property
    def plan(self) -> Plan:
        """Only for a channel that has a problem to solve."""
        assert self.problem
        return self.problem.plan.within(self.region) if self.region else self.problem.plan

    @property
    def notes(self) -> list[str]:
        """The lines that the user should see."""
        return self.stated.notes

    @property
    def stacks(self) -> bool:
        """Whether its frames are restored in 3D."""
        return bool(self.problem and self.problem.slices)

    def conclude(self, findings: Findings) -> None:
        """Add what the tiles have shown to the notes."""
        self.hot_pixels, notes = findings.hot_pixels, self.notes
        notes += findings.notes
        if findings.hot_pixels:
            notes.append(f"Removed {findings.hot_pixels} hot or dead pixel(s), or cosmic-ray hits, from single planes.")
        if self.problem and findings.sample and not self.section and not self.stated.sharpened:
            notes += failed_fit(self.problem, findings.sample)

    def record(self) -> dict[str, Any]:
        """Its part of the result's record."""
        found: dict[str, Any] = {}
        if problem := self.problem:
            survey = problem.survey
            found = {"noise": problem.plan.physics.noise.record(), "settings": self.settings}
            found["pixels"] = {
                "missing": int(survey.sweep.missing),
                "saturated": int(survey.sweep.saturated),
                "hot_in_every_plane": survey.defects.fixed.shape[1],
                "hot_in_one_plane": int(self.hot_pixels),
            }
            found |= {"band_factor": _band_factor(problem)} if problem.band_step else {}
            if (factor := _brightness_factor(problem)) != 1:
                found |= {"brightness_factor": factor, "background": survey.background}
        found |= {"checks": self.section.checks.summary()} if self.section else {}
        return {"input_channel": self.index, "optics": self.stated.record(), **found, "notes": self.notes}


def plan_channel(sweep: Sweep, stated: StatedOptics, options: Options, slices: int, index: int = 0) -> PlannedChannel:
    """Hold the stated optics against the image, and decide how to restore it. `slices` is 1 without a z axis."""
    camera: dict[str, Any] = stated.camera | options.camera
    options = options if camera == options.camera else replace(options, **camera)
    method = choose_method(options)
    survey = Survey.of(sweep, {**method.camera, **camera})
    if method.optics is None:
        optics = resolve_optics(stated, survey, stack=slices > 1)
    else:
        optics = method.optics_for(stated.completed_by(method.optics))  # type: ignore[assignment]
    note = why_not_3d(method, None if stated.estimated else optics, slices) if slices > 1 else None
    if slices > 1 and stated.instrument in THIN_LIGHT:
        note = "The slices are restored one by one, because each is lit by itself."
    depth = slices if slices > 1 and not note else None
    if depth or stated.estimated or method.axes == "ZYX":  # The first choice was for planes of known optics.
        method = method_for(options, depth, stated.estimated)
    finds_defects = not (stated.sharpened or stated.may_be_undersampled)
    problem = Problem.of(survey, optics, method, options, depth, stated.estimated, finds_defects)
    stated.notes += [*([note] if note else []), *_notes_on(problem), *unlike_training(problem)]
    settings, frame = method.settings(problem.plan.physics), sweep.excerpts[0].plane // (depth or 1)
    return PlannedChannel(index, stated, problem, settings, sampled_frame=frame)


def method_for(options: Options, slices: int | None, blind: bool) -> Method:
    """The method for planes, or for stacks of `slices`. Frames that it cannot take are refused."""
    if slices and slices > MOST_SLICES:
        raise InputError(f"The stack has {slices} slices, over the limit of {MOST_SLICES}. Split it along z.")
    method = choose_method(options, "ZYX" if slices else "YX", blind)
    if method.axes == "ZYX" and not slices:
        raise InputError(f"{options.model} is a model for z-stacks, and this image cannot be restored as one.")
    return method


def why_not_3d(method: Method, optics: PsfSource | None, slices: int) -> str | None:
    """The line to tell the user if a stack's slices have to be restored one by one."""
    if method.planes_only:
        cause = method.planes_only
    elif optics is None:
        cause = "an estimated blur says nothing about depth"
    elif isinstance(optics, np.ndarray) and optics.ndim < 3:
        cause = "the PSF is a single plane"
    elif isinstance(optics, Microscope) and not optics.z_step_um:
        cause = "the z step is not known (give --z-step)"
    elif isinstance(optics, Microscope) and (optics.z_step_um or 0) > FURTHEST_STEP * optics.depth_of_field_um:
        cause = f"they are too far apart for 3D, which needs {FURTHEST_STEP * optics.depth_of_field_um:.2g} µm or less"
    elif slices < FEWEST_SLICES:
        cause = "there are too few for 3D"
    else:
        return None
    return f"The slices are restored one by one, because {cause}."


def refuse_too_deep(stated: StatedOptics, options: Options, slices: int) -> None:
    """Before any plane is read, if the stated optics would have the stack restored in 3D."""
    modelled = not (stated.missing or stated.deconvolved or stated.instrument in (*THIN_LIGHT, *NOT_FROM_OPTICS))
    if slices > MOST_SLICES and modelled and not why_not_3d(choose_method(options), stated.psf_source(3), slices):
        method_for(options, slices, blind=False)


def restoration_record(channels: list[PlannedChannel], options: Options, provenance: dict[str, Any]) -> dict[str, Any]:
    """How a result was made."""
    how = {"method": options.method, "upscale": options.upscale, "channels": [each.record() for each in channels]}
    return {"version": __version__, "command": "restore", **provenance, **how}


def _band_factor(problem: Problem) -> float:
    return round(float(BAND_FACTORS[problem.band_step]), 2)


def _brightness_factor(problem: Problem) -> float:
    return physics.brightness_factor if isinstance(physics := problem.plan.physics, StackPhysics) else 1


def _notes_on(problem: Problem) -> list[str]:
    sweep, notes = problem.survey.sweep, list[str]()
    if sweep.missing:
        share = _percent(sweep.missing / sweep.pixels)
        notes.append(f"{share} of the pixels hold no measurement (blank, padded or NaN), and are left as they were.")
    if sweep.saturated:
        notes.append(f"{_percent(sweep.saturated / sweep.pixels)} of the pixels are saturated, and cannot be restored.")
    if count := problem.survey.defects.fixed.shape[1]:
        notes.append(f"Removed {count} hot, warm or dead pixel(s), which are wrong in every plane.")
    if problem.band_step:
        higher = f"{_band_factor(problem) - 1:.0%} higher"
        notes.append(Remark(f"The image has detail past the stated cutoff, which was taken to be {higher}."))
    if (factor := _brightness_factor(problem)) != 1:
        times = f"{factor:.3g} times the stack's"
        notes.append(Remark(f"Brightness is in counts for each depth of field: the summed signal is {times}."))
    return notes


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share > 0.1 else f"{100 * share:.2g}%" if share > 1e-4 else "Under 0.01%"
