"""Holding a result against its own image, its own noise, and what the model was trained for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import Region, moved, region_of, single
from piddpm_runtime.estimation.signal import side_around
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.methods.base import Layers
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.physics.binning import binned
from piddpm_runtime.problem import Problem
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.threads import restore_array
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
        """The numbers, for the record."""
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


def check(problem: Problem, frames: Sequence[Any], pixel_um: float | None = None, halved: int = 0) -> Checks:
    """Restore a part of some frames, and then each of two halves of the light in the frame numbered `halved`."""
    plan, optics, run = problem.plan, problem.optics, Run(problem.options.cores)
    coarse = binned if problem.method.upscale > 1 else np.asarray
    window = _around(problem.survey.centre, frames[0].shape, STACK_SIDE if problem.slices else PLANE_SIDE)
    screened = [plan.screen(single(np.asarray(frame[window])), window) for frame in frames]
    image, inpainted = np.stack([each.counts for each in screened]), np.stack([each.inpainted for each in screened])
    layers = restore_array(plan.within(window), image, run)[0]
    result, expected = coarse(layers["image"]), fit.blurred(plan.physics, layers["image"], image, window)
    sigma = fit.noise_sigma(plan.physics.noise, expected, window)
    residual = fit.residual(image, expected, sigma, inpainted)

    origin = [side.start for side in window[-2:]]
    part = _around(np.subtract(problem.survey.centre, origin), image.shape[1:], HALVED_SIDE)
    counts, part = image[halved][part], moved(part, origin)
    half_problem, halves = _halves(problem, counts, part)
    half_results = restore_array(half_problem.plan.within(part), halves, run)[0]["image"]
    restored = coarse(half_results)
    curves = {"input": ring_products(image, image), "result": ring_products(result, result)}
    # Any nonlinear method gives both halves the same faint harmonics, which would correlate out to the last ring.
    faintest = FAINTEST * float(np.var(halves[0] - halves[1])) / 2
    curves["correlation_before"] = ring_correlation(*halves)
    curves["correlation_after"] = ring_correlation(restored[0], restored[1], faintest)
    return Checks(
        residual_rms=float(np.sqrt(np.mean(fit.judged(residual) ** 2))),
        misfit=fit.misfit(residual, expected, sigma),
        leak=fit.leak(half_problem, halves, half_results, part),
        frequency_before=limiting_frequency(curves["correlation_before"]),
        frequency_after=limiting_frequency(curves["correlation_after"]),
        cutoff=optics.highest_frequency if isinstance(optics, Microscope) else fit.band_edge(problem.psf, 0.01),
        outside_training=outside_training(problem),
        pixel_um=optics.pixel_um if isinstance(optics, Microscope) and not problem.estimated else pixel_um,
        residual=residual,
        image=image,
        layers=layers,
        curves=curves,
    )


def _around(centre: Any, shape: tuple[int, ...], side: int) -> Region:
    """All slices of a frame, within a square around a y and an x."""
    lateral = (side_around(*axis, side) for axis in zip(centre, shape[-2:], strict=True))
    return *region_of(shape[:-2]), *lateral


def _halves(problem: Problem, part: np.ndarray, window: Region) -> tuple[Problem, np.ndarray]:
    """Adding noise to one copy and taking it from the other leaves them independent, each with half the light."""
    sigma = fit.noise_sigma(problem.plan.physics.noise, ndimage.uniform_filter(part, 3, axes=(-2, -1)), window)
    extra = sigma * np.random.default_rng((problem.options.seed, HALVED_SIDE)).standard_normal(part.shape, np.float32)
    halves = np.stack([part + extra, part - extra])
    offset = {name: value for name, value in problem.survey.camera.items() if name == "offset"}
    survey = Survey.of(halves.reshape(-1, *part.shape[-2:]), offset)  # The halves have no defects left.
    return replace(problem.with_options(uncertainty=False, save_draws=False), survey=survey), halves
