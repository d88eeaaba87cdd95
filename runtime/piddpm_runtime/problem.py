"""One channel's inverse problem, once its optics are settled, and the plan that solves it. It can be traced."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from piddpm_runtime.arrays import Array
from piddpm_runtime.estimation.band import can_widen
from piddpm_runtime.estimation.defects import UNDERSAMPLED, spill_of
from piddpm_runtime.estimation.screening import Screen
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.methods.base import Method
from piddpm_runtime.methods.choosing import choose_method
from piddpm_runtime.optics.kernels import PsfSource, kernel_for
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.options import Options
from piddpm_runtime.physics.base import Setup
from piddpm_runtime.tiles.plan import Plan
from piddpm_runtime.tiles.stack_plan import StackPlan

# Each is tried in turn, until one does not return None. A noise model is given the `Survey`, and a physics the `Setup`.
NOISE_MODELS = [
    "piddpm_runtime.estimation.survey:noise_line",
]
PHYSICS = [
    "piddpm_runtime.physics.stack:StackPhysics.of",
    "piddpm_runtime.physics.plane:PlanePhysics.of",
]

BLIND_HALO = 48  # The PSF's radius, where tiles are laid out before the blur is estimated.


@dataclass(frozen=True)
class Problem:
    """What is known of a channel, and what is asked for it.

    Attributes:
        survey: What was measured of its planes, defects included.
        optics: Those to restore with.
        slices: Of each stack, or None to restore planes.
        estimated: Whether the optics are a guess from the image.
        band_step: By which of `BAND_FACTORS` the image's band is wider than nominal.
        method: The one chosen by `options`.
        options: The user's.
    """

    survey: Survey
    optics: PsfSource
    slices: int | None
    estimated: bool
    band_step: Array
    method: Method
    options: Options

    @classmethod
    def of(
        cls,
        survey: Survey,
        optics: PsfSource,
        method: Method,
        options: Options,
        slices: int | None = None,
        estimated: bool = False,
        finds_defects: bool = True,
    ) -> Self:
        """Measure what needs the optics. Without `finds_defects`, real detail may be as sharp as a hot pixel."""
        scanned = isinstance(optics, Microscope) and optics.modality == "confocal"
        survey = survey.without_defects(_spill(optics, slices, scanned, estimated) if finds_defects else 0.0, scanned)
        step = 0
        if method.widens_band and not (slices or estimated) and isinstance(optics, Microscope) and can_widen(optics):
            step = survey.band_step(optics.cutoff)
        return cls(survey, optics, slices, estimated, step, method, options)

    def with_options(self, **changes: Any) -> Self:
        """The same channel, restored in another way."""
        options = replace(self.options, **changes)
        method = choose_method(options, self.plan.physics.axes, self.estimated)
        return replace(self, options=options, method=method)

    @property
    def psf(self) -> np.ndarray:
        """The one that the image is restored with, on the image's grid."""
        return kernel_for(self.optics, self.slices, 1, self.band_step)

    @cached_property
    def plan(self) -> Plan:
        """All that a runner needs."""
        survey, radius = self.survey, psf_radius(None if self.estimated else self.optics, self.slices)
        noise = _first(NOISE_MODELS, survey)
        physics = _first(
            PHYSICS, Setup(self.optics, self.slices, self.method.upscale, self.band_step, radius, noise, survey)
        )
        screen = Screen(survey.defects, survey.noise, survey.has_gaps, survey.no_light if self.slices else 0)
        return (StackPlan if self.slices else Plan)(physics, self.method, screen, self.options.tile, survey.centre)


def psf_radius(optics: PsfSource | None, slices: int | None) -> int:
    """In pixels. `optics` is None if the blur is estimated."""
    return BLIND_HALO if optics is None else max(kernel_for(optics, slices).shape[-2:]) // 2


def _spill(optics: PsfSource, slices: int | None, scanned: bool, estimated: bool) -> float:
    spill = spill_of(kernel_for(optics, slices))
    if scanned and spill < UNDERSAMPLED:
        return 0.0  # A scanner does not gather the light between its pixels, so a real spot may be just one.
    return min(spill**2, UNDERSAMPLED) if estimated else spill


def _first(makers: Sequence[str], given: object) -> Any:
    return next(made for name in makers if (made := _maker(name)(given)) is not None)


_maker = cache(resolve_name)
