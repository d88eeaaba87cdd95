"""Holding a result against its own image, its own noise, and what the model was trained for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import finite
from piddpm_runtime.engine.methods import Layers
from piddpm_runtime.engine.methods.base import Sampled
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.engine.survey import Survey, middle, surveyed_planes
from piddpm_runtime.engine.workers import restore_array
from piddpm_runtime.optics.binning import binned
from piddpm_runtime.optics.defects import fill_in
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.trust import fit
from piddpm_runtime.trust.resolution import limiting_frequency, ring_correlation, ring_products

PLANE_SIDE, STACK_SIDE = 1024, 320  # Of the central part that is checked.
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


def check(plan: Plan, frames: Sequence[Any], pixel_um: float | None = None) -> Checks:
    """Restore the middle of some frames, and then each of two halves of its light."""
    shape, coarse = frames[0].shape, binned if plan.options.upscale > 1 else np.asarray
    region = (*map(slice, shape[:-2]), *middle(shape[-2:], STACK_SIDE if plan.layout.slices else PLANE_SIDE))
    pixels = np.stack([np.asarray(frame[region]) for frame in frames])
    image, layers = finite(pixels), restore_array(plan, pixels)[0]
    result = coarse(layers["image"])
    expected = fit.blurred(plan, result, image)
    residual = (image - expected) / fit.noise(plan, expected)
    clipped = plan.defects.clipped(pixels)
    residual[ndimage.maximum_filter(clipped, 9, axes=(-2, -1))] = 0

    half_plan, halves = _halves(plan, fill_in(image[len(image) // 2], clipped[len(image) // 2]))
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
        outside_training=_outside_training(plan, expected),
        pixel_um=plan.optics.pixel_um if isinstance(plan.optics, Microscope) and not plan.estimated else pixel_um,
        residual=residual,
        image=image,
        layers=layers,
        curves=curves,
    )


def _halves(plan: Plan, frame: np.ndarray) -> tuple[Plan, np.ndarray]:
    """Adding noise to one copy and taking it from the other leaves them independent, each with half the light."""
    rows, columns = middle(frame.shape[-2:], HALVED_SIDE)
    part, rng = frame[..., rows, columns], np.random.default_rng((plan.options.seed, HALVED_SIDE))
    extra = fit.noise(plan, ndimage.uniform_filter(part, 3, axes=(-2, -1))) * rng.standard_normal(
        part.shape, np.float32
    )
    halves = np.stack([part + extra, part - extra])
    options = replace(plan.options, gain=None, read_noise=None, uncertainty=False, save_draws=False)
    survey = Survey(np.stack(surveyed_planes(halves)), options)
    return Plan(survey, plan.optics, plan.layout.slices, plan.estimated), halves


def _outside_training(plan: Plan, expected: np.ndarray) -> tuple[str, ...]:
    if not isinstance(plan.method, Sampled):
        return ()
    ranges, found = dict(plan.method.spec.trained_for), {}
    if "microscope" in ranges:
        cutoff = Microscope(**ranges["microscope"]).cutoff
        ranges["cutoff"] = (cutoff / 1.1, cutoff * 1.1)
    if plan.calibration.gain:
        found["photons"] = (np.quantile(expected, 0.999) - plan.no_light) / plan.calibration.gain
    if isinstance(scope := plan.optics, Microscope):
        found["cutoff"] = scope.cutoff
        if not plan.estimated:
            found |= {"na": scope.na, "emission_nm": scope.emission_nm}
        if plan.layout.slices and scope.z_step_um:
            found["z_step"] = scope.z_step_um / scope.depth_of_field_um
    return tuple(
        f"{name} {value:.3g} (trained on {ranges[name][0]:.3g} to {ranges[name][1]:g})"
        for name, value in found.items()
        if name in ranges and not ranges[name][0] <= value <= ranges[name][1]
    )
