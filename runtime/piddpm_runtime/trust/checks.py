"""Holding a result against its own image, its own noise, and what the model was trained for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from piddpm_runtime.methods import Layers
from piddpm_runtime.methods.base import Sampled
from piddpm_runtime.optics.binning import binned
from piddpm_runtime.optics.blur import Blur
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.plan import Plan
from piddpm_runtime.stacks.blur import StackBlur, ring_transfer
from piddpm_runtime.survey import Survey, finite, middle, surveyed_planes
from piddpm_runtime.trust.resolution import FREQUENCIES, limiting_frequency, ring_correlation, ring_products
from piddpm_runtime.workers import restore_array

PLANE_SIDE, STACK_SIDE = 1024, 320  # Of the central part that is checked.
MISFIT_LIMIT = 1.25


@dataclass(frozen=True)
class Checks:
    """What can be known of a result without the truth. Frequencies are in cycles per pixel of the input.

    Attributes:
        residual_rms: Of (input − blurred result) / noise. About 1, or a little less, is right.
        misfit: The same in the worst band of frequencies, which is where a wrong PSF shows first.
        frequency_before: Where two halves of the light stop agreeing, by Fourier ring correlation.
        frequency_after: The same for the two halves' results.
        cutoff: The finest that the optics pass.
        outside_training: One phrase for each way in which the image is unlike the model's training.
        pixel_um: The input's pixel size, if it is known.
        residual: The map of (input − blurred result) / noise.
    """

    residual_rms: float
    misfit: float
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
        return self.misfit <= MISFIT_LIMIT

    @property
    def inferred(self) -> bool:
        """Whether the result has detail beyond the cutoff, which the model inferred and no lens measured."""
        return self.frequency_after > self.cutoff

    def summary(self) -> dict[str, Any]:
        names = ("fits", "residual_rms", "misfit", "frequency_before", "frequency_after", "cutoff", "inferred")
        return {name: getattr(self, name) for name in (*names, "outside_training")}

    def __str__(self) -> str:
        verdict = "fits the input" if self.fits else "DOES NOT FIT the input: check the optics and focus"
        resolution = f"{self._period(self.frequency_before)} to {self._period(self.frequency_after)}"
        limit = f"{'inferred beyond' if self.inferred else 'within'} the optical limit of {self._period(self.cutoff)}"
        training = f"OUTSIDE training: {', '.join(self.outside_training)}" if self.outside_training else "in range"
        return (
            f"Checks: {verdict} (misfit {self.misfit:.2f} x noise); resolution from {resolution}, {limit}; {training}."
        )

    def _period(self, frequency: float) -> str:
        if not frequency:
            return "none"
        return f"{1000 * self.pixel_um / frequency:.0f} nm" if self.pixel_um else f"{1 / frequency:.1f} pixels"


def check(plan: Plan, frames: Sequence[Any], pixel_um: float | None = None) -> Checks:
    """Restore the middle of some frames, and then each of two halves of its light."""
    shape, options = frames[0].shape, plan.options
    region = (*map(slice, shape[:-2]), *middle(shape[-2:], STACK_SIDE if plan.layout.slices else PLANE_SIDE))
    pixels = np.stack([np.asarray(frame[region]) for frame in frames])
    image, layers = finite(pixels), restore_array(plan, pixels)[0]
    expected = _blurred(plan, binned(layers["image"]) if options.upscale > 1 else layers["image"], image)
    sigma = plan.calibration.sigma(expected - plan.calibration.floor) + 1e-6 * np.abs(expected) + 1e-20
    residual = (image - expected) / sigma
    residual[ndimage.maximum_filter(plan.defects.clipped(pixels), 9, axes=(-2, -1))] = 0
    # Clipping keeps a few hot pixels, or one bright speck, from speaking for the whole image.
    judged = (
        residual[:, len(residual[0]) // 4 : len(residual[0]) - len(residual[0]) // 4]
        if plan.layout.slices
        else residual
    ).clip(-6, 6)

    # Adding noise to one copy and taking it from the other leaves them independent, each with half the light.
    rows, columns = middle(image.shape[-2:], 512)
    part = image[len(image) // 2, ..., rows, columns]
    level = ndimage.uniform_filter(part, 3, axes=(-2, -1)) - plan.calibration.floor
    extra = plan.calibration.sigma(level) * np.random.default_rng(options.seed).standard_normal(part.shape, np.float32)
    halves = np.stack([part + extra, part - extra])
    plain = replace(options, gain=None, read_noise=None, uncertainty=False, save_draws=False)
    half_plan = Plan(Survey(np.stack(surveyed_planes(halves)), plain), plan.optics, plan.layout.slices, plan.estimated)
    restored = restore_array(half_plan, halves)[0]["image"]
    restored, result = (binned(x) if options.upscale > 1 else x for x in (restored, layers["image"]))
    curves = {
        "input": ring_products(image, image),
        "result": ring_products(result, result),
        "residual": ring_products(judged, judged),
        "correlation_before": ring_correlation(*halves),
        "correlation_after": ring_correlation(*restored),
    }
    return Checks(
        residual_rms=float(np.sqrt(np.mean(judged**2))),
        misfit=_worst_band(curves["residual"], judged.size),
        frequency_before=limiting_frequency(curves["correlation_before"]),
        frequency_after=limiting_frequency(curves["correlation_after"]),
        cutoff=_cutoff(plan),
        outside_training=_outside_training(plan, expected),
        pixel_um=plan.optics.pixel_um if isinstance(plan.optics, Microscope) and not plan.estimated else pixel_um,
        residual=residual,
        image=image,
        layers=layers,
        curves=curves,
    )


def _blurred(plan: Plan, result: np.ndarray, image: np.ndarray) -> np.ndarray:
    if not plan.layout.slices:
        return Blur(plan.psf, result.shape[-2:])(result)
    blur = StackBlur(ring_transfer(plan.psf), plan.layout.slices, beyond=0)
    blurred = np.stack([blur(stack) for stack in result])
    # Haze from beyond the stack and its edges is no fault of the result, so only finer misfit is kept.
    return blurred + ndimage.gaussian_filter(image - blurred, 6, axes=(-2, -1))


def _worst_band(power: np.ndarray, pixels: int) -> float:
    """The highest RMS in any three rings, less what chance allows in rings with so few coefficients."""
    counts = 3 * pixels * 2 * np.pi * FREQUENCIES * (FREQUENCIES[1] - FREQUENCIES[0])
    bands = ndimage.uniform_filter1d(power, 3) / (1 + 5 / np.sqrt(counts))
    return float(np.sqrt(bands[3:].max()))


def _cutoff(plan: Plan) -> float:
    if not isinstance(plan.optics, Microscope):
        # A measured PSF's band ends where its transfer function falls to a hundredth.
        line = plan.psf.reshape(-1, *plan.psf.shape[-2:]).max(axis=0).sum(axis=0)
        lost = np.abs(np.fft.rfft(line, 1024)) < 0.01 * line.sum()
        return float(lost.argmax() / 1024) if lost.any() else 0.5
    scope = plan.optics
    return scope.cutoff * (1 + (scope.modality == "confocal") * scope.emission_nm / scope.excitation)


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
