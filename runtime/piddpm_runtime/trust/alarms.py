"""The checks that every run makes. They cost little, speak only when plainly needed, and give the next step."""

import numpy as np

from piddpm_runtime.estimation.defects import UNDERSAMPLED, spill_of
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.problem import Problem
from piddpm_runtime.tiles.findings import Sample
from piddpm_runtime.trust import fit

# `--check` is stricter. With the right optics, a bright stack can miss by a tenth of its signal.
PLAIN_MISFIT, PLAIN_TOLERANCE = 1.5, 0.15
SMALLEST_SIDE = 32
FEWEST_JUDGED_SLICES = 8  # Much of the light in fewer comes from objects that the result does not hold.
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


def failed_fit(problem: Problem, sample: Sample) -> list[str]:
    """A line if the result, blurred again, plainly does not match its image."""
    if min(sample.counts.shape[-2:]) < SMALLEST_SIDE or sample.inpainted.mean() > MOST_INPAINTED:
        return []
    # An undersampled image does not show its noise apart from its detail, and is hardly sharpened.
    if (problem.slices or FEWEST_JUDGED_SLICES) < FEWEST_JUDGED_SLICES or spill_of(problem.psf) < UNDERSAMPLED:
        return []
    if not problem.method.fits_within_noise or not problem.survey.noise.floor_variance:
        return []
    physics, image = problem.plan.physics, sample.counts[None]
    expected = fit.blurred(physics, sample.result[None], image, sample.window)
    sigma = fit.noise_sigma(physics.noise, expected, sample.window)
    residual = fit.residual(image, expected, sigma, sample.inpainted[None])
    if (misfit := fit.misfit(residual, expected, sigma, PLAIN_TOLERANCE)) <= PLAIN_MISFIT:
        return []
    return [
        f"The result does not fit the input (misfit {misfit:.1f} x noise). Check the pixel size, NA, wavelength and "
        "modality, and restore raw data, not resampled or compressed. --report shows where it fails."
    ]


def unlike_training(problem: Problem) -> list[str]:
    """A line for each way in which the image lies well outside what the model was trained on."""
    lines = []
    for name, (value, low, high) in _against_training(problem).items():
        slack, below, above = TOLERATED.get(name, (np.inf, "", ""))
        if not low / slack <= value <= high * slack:
            advice = above if value > high else below
            lines.append(f"The image is outside the model's training: {_phrase(name, value, low, high)}. {advice}")
    return lines


def outside_training(problem: Problem) -> tuple[str, ...]:
    """A phrase for each value that lies outside its trained range at all."""
    found = _against_training(problem).items()
    return tuple(_phrase(name, value, low, high) for name, (value, low, high) in found if not low <= value <= high)


def _phrase(name: str, value: float, low: float, high: float) -> str:
    return f"{name} {value:.3g} (trained on {low:.3g} to {high:g})"


def _against_training(problem: Problem) -> dict[str, tuple[float, ...]]:
    """Each value, with the lowest and the highest of training."""
    if not problem.method.trained_for:
        return {}
    ranges, found, noise = dict(problem.method.trained_for), {}, problem.survey.noise
    if "microscope" in ranges:
        cutoff = Microscope(**ranges["microscope"]).cutoff
        ranges["cutoff"] = (cutoff / 1.1, cutoff * 1.1)
    if noise.gain:
        # The light that the noise stands for. An even field does not fix the gain, so its own contrast bounds it.
        signal = problem.survey.brightest - noise.floor
        variance = noise.variance(signal)
        found["photons"] = min(variance / noise.gain**2, max(signal**2 / variance, 100))
    if isinstance(scope := problem.optics, Microscope):
        if not problem.estimated:
            found |= {"cutoff": scope.cutoff, "na": scope.na, "emission_nm": scope.emission_nm}
        if problem.slices and scope.z_step_um:
            found["z_step"] = scope.z_step_um / scope.depth_of_field_um
    return {name: (value, *ranges[name]) for name, value in found.items() if name in ranges}
