"""Holding the stated optics against the image, and estimating the blur where they are missing or wrong."""

import numpy as np

from piddpm_runtime.estimation.defects import spill_of
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.notes import Remark
from piddpm_runtime.optics.given import flag_for
from piddpm_runtime.optics.kernels import PsfSource, kernel_for
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.stated import NEEDED, NOT_FROM_OPTICS, StatedOptics

UNKNOWN_SPILL = 0.06  # Before the blur is known, only a pixel that stands all but alone is a defect.
USUAL = {"na": (0.1, 1.5), "emission_nm": (420, 720), "pixel_um": (0.002, 20)}  # Bounds on what is missing.
TOO_SHARP = (
    "The image has finer detail than its optics can pass: the pixel size, NA or wavelength is wrong, "
    "or it is deconvolved already."
)


def resolve_optics(stated: StatedOptics, survey: Survey, stack: bool = False) -> PsfSource:
    """The optics to restore with. What is found on the way is added to `stated`."""
    if "psf" in stated.values:
        return stated.psf_source(3 if stack else 2)
    flagged = [stated.sources.get(name) == "flag" for name in NEEDED]
    if stated.deconvolved:
        stated.notes.append("The file says that it is deconvolved already. Restore the raw image if you have it.")
    if (stated.deconvolved or stated.instrument in NOT_FROM_OPTICS) and not all(flagged):
        return _estimate(stated, survey, _cutoff_bounds(stated)[0])
    if stated.missing:
        advice = f" To use the true optics, give {', '.join(map(flag_for, stated.missing))}."
        return _estimate(stated, survey, *_cutoff_bounds(stated), advice)
    scope = stated.microscope()
    contradiction = _contradiction(survey, scope)
    stated.notes += [contradiction] if contradiction else []
    stated.too_wide = contradiction == TOO_SHARP
    # Sharpening by a blur that cannot be there would ring. What the user typed is still obeyed.
    if stated.too_wide and not any(flagged):
        return _estimate(stated, survey, scope.cutoff)
    stated.note_assumptions(scope)
    return scope


def _estimate(
    stated: StatedOptics, survey: Survey, lowest: float, highest: float = np.inf, advice: str = ""
) -> Microscope:
    spectrum = survey.without_defects(UNKNOWN_SPILL).spectrum
    scope = spectrum.likely_microscope(lowest, highest)
    stated.may_be_undersampled = scope.cutoff >= 0.5 or not spectrum.falls_off
    stated.set({"cutoff": round(scope.cutoff, 4)}, "estimate")
    detail = f"detail down to {1 / scope.cutoff:.1f} pixels"
    stated.notes.append(Remark(f"The blur was estimated from the image: {detail}.{advice}"))
    return scope


def _cutoff_bounds(stated: StatedOptics) -> tuple[float, float]:
    na, emission, pixel = ((stated.values[name],) * 2 if name in stated.values else USUAL[name] for name in NEEDED)
    return 2e3 * na[0] * pixel[0] / emission[1], 2e3 * na[1] * pixel[1] / emission[0]


def _contradiction(survey: Survey, scope: Microscope) -> str | None:
    """The line that says how an image disagrees with its optics, if it does."""
    if not (survey.glance.is_sharper_than(scope) or survey.glance.is_blurrier_than(scope)):
        return None
    # Defects look like fine detail. But if little is left without them, they may be the spots of a sharper image.
    spill = spill_of(kernel_for(scope))
    surely_real, spectrum = (survey.without_defects(each).spectrum for each in (spill**2, spill))
    if surely_real.is_sharper_than(scope) and (
        spectrum.is_sharper_than(scope) or spectrum.signal < surely_real.signal / 2
    ):
        return TOO_SHARP
    if not spectrum.is_blurrier_than(scope):
        return None
    line = "The image is far blurrier than its optics imply: check the pixel size, NA and focus."
    if scope.pixel_um >= 2:
        line += f" Is {scope.pixel_um:g} µm the camera's pitch? Divide it by the magnification."
    return line
