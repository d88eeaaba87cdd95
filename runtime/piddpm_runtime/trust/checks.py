"""Holding a result against its own image, its own noise, and what the model was trained for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import single
from piddpm_runtime.engine.methods import Layers
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.engine.workers import restore_array
from piddpm_runtime.optics.binning import binned
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.signal import side_around
from piddpm_runtime.trust import fit
from piddpm_runtime.trust.alarms import outside_training
from piddpm_runtime.trust.resolution import limiting_frequency, ring_correlation, ring_products

PLANE_SIDE, STACK_SIDE = 1024, 320  # Of the part that is checked, where the detail is densest.
HALVED_SIDE = 512
FAINTEST = 0.05  # Of a half's noise power.
MISFIT_LIMIT, LEAK_LIMIT = 1.25, 3.0


@dataclass(frozen=True)
class Checks:
    """What can be known of a result without the truth. Frequencies are in cycles per pixel of the input.

    Attributes:
        residual_rms: Of (input − blurred result) / noise. About 1, or a little less, is right.
        misfit: The same in the worst band of frequencies.
        leak: How surely, in standard deviations, the input has detail that the PSF could not have passed.
        frequency_before: Where two halves of the light stop agreeing, by Fourier ring correlation.
        frequency_after: The same for the two halves' results.
        cutoff: The finest that the optics pass.
        outside_training: One phrase for each way in which the image is unlike the model's training.
        pixel_um: The input's pixel size, if it is known.
        residual: The map of (input − blurred result) / noise.
    """

    residual_rms: float
    misfit: float
    leak: float
    frequency_before: float
    frequency_after: float
    cutoff: float
    outside_training: tuple[str, ...]
    pixel_um: float | None
    residual: np.ndarray = field(repr=False)
    image: np.ndarray = field(repr=False)  # The part that was checked,
    layers: Layers = field(repr=False)  # its result,
    curves: dict[str, np.ndarray] = field(repr=False)  # and their spectra, at `resolution.FREQUENCIES`.

    @property
    def fits(self) -> bool:
        """Whether the result, blurred again, matches the input to within its noise."""
        return self.misfit <= MISFIT_LIMIT and self.leak <= LEAK_LIMIT

    @property
    def inferred(self) -> bool:
        """Whether the result has detail beyond the cutoff, which the model inferred and no lens measured."""
        return self.frequency_after > self.cutoff

    def summary(self) -> dict[str, Any]:
        names = ("fits", "residual_rms", "misfit", "leak", "frequency_before", "frequency_after", "cutoff", "inferred")
        return {name: getattr(self, name) for name in (*names, "outside_training")}

    def __str__(self) -> str:
        verdict = "fits the input" if self.fits else "DOES NOT FIT the input"
        cause = ", which is sharper than the PSF allows" if self.leak > LEAK_LIMIT else ""
        resolution = f"{self._period(self.frequency_before)} to {self._period(self.frequency_after)}"
        limit = f"{'inferred beyond' if self.inferred else 'within'} the optical limit of {self._period(self.cutoff)}"
        training = f"OUTSIDE training: {', '.join(self.outside_training)}" if self.outside_training else "in range"
        fitting = f"{verdict}{cause} (misfit {self.misfit:.2f} x noise)"
        return f"Checks: {fitting}; resolution from {resolution}, {limit}; {training}."

    def _period(self, frequency: float) -> str:
        if not frequency:
            return "none"
        period = f"{1000 * self.pixel_um / frequency:.0f} nm" if self.pixel_um else f"{1 / frequency:.1f} pixels"
        return f"{period} (the grid's limit)" if frequency == 0.5 else period


def check(plan: Plan, frames: Sequence[Any], pixel_um: float | None = None, halved: int = 0) -> Checks:
    """Restore a part of some frames, and then each of two halves of the light in the frame numbered `halved`."""
    shape, coarse = frames[0].shape, binned if plan.options.upscale > 1 else np.asarray
    centre, side = plan.survey.sweep.excerpts[0].centre, STACK_SIDE if plan.layout.slices else PLANE_SIDE
    region = (*map(slice, shape[:-2]), *(side_around(*axis, side) for axis in zip(centre, shape[-2:], strict=True)))
    plan = plan.within(region)
    usable = [plan.usable(single(np.asarray(frame[region])), plan.defects) for frame in frames]
    image, inpainted = np.stack([each.counts for each in usable]), np.stack([each.inpainted for each in usable])
    layers = restore_array(plan, image)[0]
    result = coarse(layers["image"])
    expected, residual = fit.residual(plan, result, image, inpainted)

    axes = zip(centre, region[-2:], image.shape[-2:], strict=True)
    part = (side_around(place - side.start, length, HALVED_SIDE) for place, side, length in axes)
    half_plan, halves = _halves(plan, image[halved][..., *part])
    restored = coarse(restore_array(half_plan, halves)[0]["image"])
    curves = {"input": ring_products(image, image), "result": ring_products(result, result)}
    # Any nonlinear method gives both halves the same faint harmonics, which would correlate out to the last ring.
    faintest = FAINTEST * float(np.var(halves[0] - halves[1])) / 2
    curves["correlation_before"] = ring_correlation(*halves)
    curves["correlation_after"] = ring_correlation(restored[0], restored[1], faintest)
    return Checks(
        residual_rms=float(np.sqrt(np.mean(fit.judged(plan, residual) ** 2))),
        misfit=fit.misfit(plan, residual, expected),
        leak=fit.leak(half_plan, halves, restored),
        frequency_before=limiting_frequency(curves["correlation_before"]),
        frequency_after=limiting_frequency(curves["correlation_after"]),
        cutoff=plan.optics.highest_frequency if isinstance(plan.optics, Microscope) else fit.band_edge(plan, 0.01),
        outside_training=outside_training(plan),
        pixel_um=plan.optics.pixel_um if isinstance(plan.optics, Microscope) and not plan.estimated else pixel_um,
        residual=residual,
        image=image,
        layers=layers,
        curves=curves,
    )


def _halves(plan: Plan, part: np.ndarray) -> tuple[Plan, np.ndarray]:
    """Adding noise to one copy and taking it from the other leaves them independent, each with half the light."""
    sigma = fit.noise(plan, ndimage.uniform_filter(part, 3, axes=(-2, -1)))
    extra = sigma * np.random.default_rng((plan.options.seed, HALVED_SIDE)).standard_normal(part.shape, np.float32)
    halves = np.stack([part + extra, part - extra])
    options = replace(plan.options, gain=None, read_noise=None, uncertainty=False, save_draws=False)
    survey = Survey.of(halves.reshape(-1, *part.shape[-2:]), options)
    return Plan(survey, plan.optics, plan.layout.slices, plan.estimated, plan.sharpened), halves
