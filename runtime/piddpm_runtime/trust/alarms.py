"""The checks that every run makes. They cost little, speak only when plainly needed, and give the next step."""

from copy import copy

import numpy as np

from piddpm_runtime.engine.findings import Sample
from piddpm_runtime.engine.layout import widened_kernel
from piddpm_runtime.engine.methods.base import Sampled
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.optics.binning import binned
from piddpm_runtime.optics.defects import UNDERSAMPLED, spill_of
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.trust import fit

# `--check` is stricter. With the right optics, a bright stack can miss by a tenth of its signal.
PLAIN_MISFIT, PLAIN_TOLERANCE = 1.5, 0.15
SMALLEST_SIDE = 32
FEWEST_SLICES = 8  # Much of the light in fewer comes from objects that the result does not hold.
MOST_INPAINTED = 0.1

# How far past its trained range a value may lie before the result suffers, and what to do below and above it.
# The NA and the wavelength matter only through the cutoff.
FINE_TUNE = "or fine-tune a model"
TOLERATED = {
    "photons": (
        3.0,
        "Bin or average frames, and read it beside --uncertainty.",
        "Restore the raw counts, if these are not.",
    ),
    "cutoff": (1.3, f"Check the pixel size; then bin the image, {FINE_TUNE}.", f"Check the pixel size, {FINE_TUNE}."),
    "z_step": (1.5, f"Check the z step; then average neighbouring slices, {FINE_TUNE}.", "Check the z step."),
}


def failed_fit(plan: Plan, sample: Sample) -> list[str]:
    """A line if the result, blurred again, plainly does not match its image."""
    if min(sample.counts.shape[-2:]) < SMALLEST_SIDE or sample.inpainted.mean() > MOST_INPAINTED:
        return []
    # An undersampled image does not show its noise apart from its detail, and is hardly sharpened.
    if (plan.layout.slices or FEWEST_SLICES) < FEWEST_SLICES or spill_of(plan.psf) < UNDERSAMPLED:
        return []
    if not isinstance(plan.method, Sampled) or not plan.calibration.floor_variance:
        return []
    image, result = sample.counts[None], (binned(sample.result) if plan.options.upscale > 1 else sample.result)[None]
    if plan.band_step:  # The fit is that of the optics which the image was restored with.
        plan = copy(plan)
        plan.psf = widened_kernel(plan.optics, plan.band_step, 1)  # type: ignore[arg-type]
    expected, residual = fit.residual(plan, result, image, sample.inpainted[None])
    if (misfit := fit.misfit(plan, residual, expected, PLAIN_TOLERANCE)) <= PLAIN_MISFIT:
        return []
    return [
        f"The result does not fit the input (misfit {misfit:.1f} x noise). Check the pixel size, NA, wavelength and "
        "modality, and restore raw data, not resampled or compressed. --report shows where it fails."
    ]


def unlike_training(plan: Plan) -> list[str]:
    """A line for each way in which the image lies well outside what the model was trained on."""
    lines = []
    for name, (value, low, high) in _against_training(plan).items():
        slack, below, above = TOLERATED.get(name, (np.inf, "", ""))
        if not low / slack <= value <= high * slack:
            advice = above if value > high else below
            lines.append(f"The image is outside the model's training: {_phrase(name, value, low, high)}. {advice}")
    return lines


def outside_training(plan: Plan) -> tuple[str, ...]:
    """A phrase for each value that lies outside its trained range at all."""
    found = _against_training(plan).items()
    return tuple(_phrase(name, value, low, high) for name, (value, low, high) in found if not low <= value <= high)


def _phrase(name: str, value: float, low: float, high: float) -> str:
    return f"{name} {value:.3g} (trained on {low:.3g} to {high:g})"


def _against_training(plan: Plan) -> dict[str, tuple[float, ...]]:
    """Each value, with the lowest and the highest of training."""
    if not isinstance(plan.method, Sampled):
        return {}
    ranges, found, noise = dict(plan.method.spec.trained_for), {}, plan.calibration
    if "microscope" in ranges:
        cutoff = Microscope(**ranges["microscope"]).cutoff
        ranges["cutoff"] = (cutoff / 1.1, cutoff * 1.1)
    if noise.gain:
        # The light that the noise stands for. An even field does not fix the gain, so its own contrast bounds it.
        signal = plan.survey.brightest - noise.floor
        variance = noise.variance(signal)
        found["photons"] = min(variance / noise.gain**2, max(signal**2 / variance, 100))
    if isinstance(scope := plan.optics, Microscope):
        if not plan.estimated:
            found |= {"cutoff": scope.cutoff, "na": scope.na, "emission_nm": scope.emission_nm}
        if plan.layout.slices and scope.z_step_um:
            found["z_step"] = scope.z_step_um / scope.depth_of_field_um
    return {name: (value, *ranges[name]) for name, value in found.items() if name in ranges}
