"""A channel's optics: flags beat the file's metadata, and metadata beats an estimate from the image."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.engine.layout import kernel_for
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.errors import InputError
from piddpm_runtime.files.given import Given, flag_for
from piddpm_runtime.files.psf_files import read_psf
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.notes import Remark
from piddpm_runtime.optics.camera import Camera
from piddpm_runtime.optics.defects import spill_of
from piddpm_runtime.optics.microscope import AIR, GLYCEROL, OIL, WATER, Microscope
from piddpm_runtime.options import Options

MEDIA = {AIR: "air", WATER: "water", GLYCEROL: "glycerol", OIL: "oil"}
UNKNOWN_SPILL = 0.06  # Before the blur is known, only a pixel that stands all but alone is a defect.
NEEDED = ("na", "emission_nm", "pixel_um")
USUAL = {"na": (0.1, 1.5), "emission_nm": (420, 720), "pixel_um": (0.002, 20)}  # Bounds on what is missing.

# How each other kind of microscope is modelled: the values that this implies, and the line that says so.
APPROXIMATIONS: dict[str, tuple[dict[str, Any], str]] = {
    "spinning disk": ({"modality": "confocal", "pinhole_au": 2.0}, "A spinning disk is modelled as a confocal."),
    "slit confocal": (
        {"modality": "confocal", "pinhole_au": 2.0},
        "A slit-scanning confocal is modelled as a confocal with a round pinhole.",
    ),
    "aperture correlation": (
        {"modality": "confocal", "pinhole_au": 2.0},
        "Aperture correlation is modelled as a confocal.",
    ),
    "TIRF": ({"modality": "widefield"}, "TIRF is modelled as a widefield in focus."),
    "light sheet": ({"modality": "widefield"}, "A light sheet is modelled as a widefield in focus."),
    "raw Airyscan": (
        {"modality": "confocal", "pinhole_au": 1.25},
        "Raw Airyscan is modelled as a confocal, with its detectors summed and not reassigned.",
    ),
    "two-photon": ({"modality": "confocal"}, "Two-photon is modelled as the square of the excitation focus."),
    "STED": ({}, "A STED PSF does not follow from the optics."),
    "Airyscan": ({}, "Processed Airyscan has been sharpened already, so its PSF does not follow from the optics."),
    "structured illumination": ({}, "Structured illumination is computed, so its PSF does not follow from the optics."),
    "single molecule": ({}, "PALM or STORM data may be rendered, so its PSF need not follow from the optics."),
    "other": ({}, "The file names a kind of microscope that is not modelled. If one fits, give --modality."),
}
NOT_FROM_OPTICS = ("STED", "Airyscan", "structured illumination", "single molecule", "other")

PROCESSED = ("Airyscan", "structured illumination", "single molecule")
TOO_SHARP = (
    "The image has finer detail than its optics can pass: the pixel size, NA or wavelength is wrong, "
    "or it is deconvolved already."
)


@dataclass
class ChannelOptics:
    """The values known for one channel, where each came from, and the lines that the user should see."""

    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    instrument: str | None = None
    deconvolved: bool = False
    too_wide: bool = False  # The image has detail that the stated optics cannot pass.
    may_be_undersampled: bool = False  # The blur is a guess, and the image does not show where its band ends.
    assumed: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, scene: Scene, index: int, given: Given) -> "ChannelOptics":
        """`given` holds this channel's values alone."""
        channel = scene.channels[index]
        optics = cls(instrument=None if "modality" in given else channel.instrument, deconvolved=scene.deconvolved)
        stated = {"pixel_um": scene.pixel_um, "z_step_um": scene.z_step_um, **channel.optics}
        likely = stated.pop("likely_immersion_index", None)
        optics.set(stated, "metadata")
        if likely and "immersion_index" not in given and given.get("na", (0,))[0] < likely:
            optics.assumed["immersion_index"] = likely
        if optics.instrument in APPROXIMATIONS:
            implied, note = APPROXIMATIONS[optics.instrument]
            # An Airyscan's detector array is its pinhole, whatever the one in front of it is set to.
            stated = {} if optics.instrument == "raw Airyscan" else optics.values
            optics.set({name: value for name, value in implied.items() if name not in stated}, "approximation")
            optics.notes.append(note)
        elif optics.instrument in ("widefield", "confocal"):
            optics.set({"modality": optics.instrument}, "metadata")
        optics.set({name: values[0] for name, values in given.items()}, "flag")
        if optics.instrument == "two-photon":
            # A closed pinhole at the excitation's own wavelength multiplies the focus by itself.
            optics.set({"emission_nm": optics.values.get("excitation_nm"), "pinhole_au": 0.05}, "approximation")
        return optics

    @classmethod
    def from_program(cls, stated: Microscope | np.ndarray | None, options: Options) -> "ChannelOptics":
        """What a program passes counts as typed. A `Microscope` always states its modality."""
        optics = cls()
        if isinstance(stated, Microscope):
            values = {item.name: (getattr(stated, item.name), item.default) for item in fields(stated)}
            chosen = {name: value for name, (value, usual) in values.items() if value != usual or name == "modality"}
            optics.set(chosen, "flag")
        else:
            optics.set({"psf": stated}, "flag")
        optics.set({item.name: getattr(options, item.name) for item in fields(Camera)}, "flag")
        return optics

    def set(self, values: dict[str, Any], source: str) -> None:
        known = {name: value for name, value in values.items() if value is not None}
        self.values |= known
        self.sources |= dict.fromkeys(known, source)

    @property
    def missing(self) -> list[str]:
        unusable = ["excitation_nm"] if self.instrument == "two-photon" and "excitation_nm" not in self.values else []
        return [] if "psf" in self.values else [name for name in NEEDED if name not in self.values] + unusable

    @property
    def estimated(self) -> bool:
        return "cutoff" in self.values

    @property
    def sharpened(self) -> bool:
        return self.too_wide or self.deconvolved or self.instrument in PROCESSED

    def microscope(self) -> Microscope:
        """The stated optics, which must be complete."""
        if self.missing:
            raise InputError(f"The optics are incomplete. Give {', '.join(map(flag_for, self.missing))}.")
        values = self.assumed | self.values
        return Microscope(**{item.name: values[item.name] for item in fields(Microscope) if item.name in values})

    def stated(self, ndim: int = 2) -> Microscope | np.ndarray:
        """The measured PSF if there is one, and otherwise the microscope."""
        if "psf" not in self.values:
            return self.microscope()
        if isinstance(self.values["psf"], np.ndarray):
            return self.values["psf"]
        spacing = (self.values.get("z_step_um"), self.values.get("pixel_um"))
        return read_psf(Path(self.values["psf"]), *spacing, ndim)

    def claimed(self, built_in: Microscope | np.ndarray) -> Microscope | np.ndarray:
        """The stated optics, with a whole sampler's own filling any gaps. A plan refuses any that differ from those."""
        if isinstance(built_in, Microscope):
            self.set({name: value for name, value in asdict(built_in).items() if name not in self.values}, "model")
            return self.stated()
        # A measured PSF beats metadata here too.
        typed = any(self.sources.get(name) == "flag" for name in ("psf", "na", "emission_nm"))
        return self.stated() if typed else built_in

    def resolve(self, survey: Survey, stack: bool = False) -> Microscope | np.ndarray:
        """The optics to restore with, once they have been held against the image."""
        if "psf" in self.values:
            return self.stated(3 if stack else 2)
        flagged = all(self.sources.get(name) == "flag" for name in NEEDED)
        if self.deconvolved:
            self.notes.append("The file says that it is deconvolved already. Restore the raw image if you have it.")
        if (self.deconvolved or self.instrument in NOT_FROM_OPTICS) and not flagged:
            return self._estimate(survey, self._cutoff_bounds()[0])
        if self.missing:
            advice = f" To use the true optics, give {', '.join(map(flag_for, self.missing))}."
            return self._estimate(survey, *self._cutoff_bounds(), advice)
        scope = self.microscope()
        doubt = _contradiction(survey, scope)
        self.notes += [doubt] if doubt else []
        self.too_wide = doubt == TOO_SHARP
        # Sharpening by a blur that cannot be there would ring. What the user typed is still obeyed.
        if self.too_wide and "flag" not in map(self.sources.get, NEEDED):
            return self._estimate(survey, scope.cutoff)
        self._note_assumptions(scope)
        return scope

    def record(self) -> dict[str, dict[str, Any]]:
        found = {name: {"value": _plain(value), "source": self.sources[name]} for name, value in self.values.items()}
        return found | {name: {"value": value, "source": "assumed"} for name, value in self.assumed.items()}

    def _note_assumptions(self, scope: Microscope) -> None:
        usual = {
            "modality": (scope.modality, f"the modality is {scope.modality}"),
            "immersion_index": (scope.immersion, f"the immersion is {MEDIA.get(scope.immersion, scope.immersion)}"),
        }
        if scope.modality == "confocal":
            usual["pinhole_au"] = (scope.pinhole_au, f"the pinhole is {scope.pinhole_au:g} AU")
        usual = {name: pair for name, pair in usual.items() if name not in self.values}
        self.assumed = {name: value for name, (value, _) in usual.items()}
        if usual:
            phrases = (f"{phrase} ({flag_for(name)})" for name, (_, phrase) in usual.items())
            self.notes.append(Remark(f"Not stated, so assumed: {'; '.join(phrases)}."))

    def _estimate(self, survey: Survey, lowest: float, highest: float = np.inf, advice: str = "") -> Microscope:
        spectrum = survey.without_defects(UNKNOWN_SPILL).spectrum
        scope = spectrum.likely_microscope(lowest, highest)
        self.may_be_undersampled = scope.cutoff >= 0.5 or not spectrum.falls_off
        self.set({"cutoff": round(scope.cutoff, 4)}, "estimate")
        detail = f"detail down to {1 / scope.cutoff:.1f} pixels"
        self.notes.append(Remark(f"The blur was estimated from the image: {detail}.{advice}"))
        return scope

    def _cutoff_bounds(self) -> tuple[float, float]:
        na, emission, pixel = ((self.values[name],) * 2 if name in self.values else USUAL[name] for name in NEEDED)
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


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, Path) else "an array" if isinstance(value, np.ndarray) else value


def channel_optics(scene: Scene, given: Given, chosen: list[int] | None = None) -> list[ChannelOptics]:
    """The optics of each chosen channel, or of all."""
    count = len(scene.channels)
    chosen = chosen or list(range(count))
    return [ChannelOptics.of(scene, index, _for_channel(given, index, count, chosen)) for index in chosen]


def _for_channel(given: Given, index: int, count: int, chosen: list[int]) -> Given:
    """One channel's share of the flags. A list has a value for each of the file's channels, or each chosen one."""
    for name, values in given.items():
        if len(values) not in (1, count, len(chosen)):
            raise InputError(f"{flag_for(name)} has {len(values)} values, but the image has {count} channel(s).")
    places = {len(chosen): chosen.index(index), count: index, 1: 0}
    return {name: (values[places[len(values)]],) for name, values in given.items()}
