"""What the user and the file state of a channel's optics. Flags beat the file's metadata."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.notes import Remark
from piddpm_runtime.optics.camera import CAMERA_FIELDS
from piddpm_runtime.optics.given import flag_for
from piddpm_runtime.optics.kernels import PsfSource
from piddpm_runtime.optics.microscope import AIR, GLYCEROL, OIL, WATER, Microscope

MEDIA = {AIR: "air", WATER: "water", GLYCEROL: "glycerol", OIL: "oil"}
NEEDED = ("na", "emission_nm", "pixel_um")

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


@dataclass
class StatedOptics:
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
    def of(
        cls, instrument: str | None, metadata: Mapping[str, Any], flags: Mapping[str, Any], deconvolved: bool = False
    ) -> "StatedOptics":
        """From what a file says and what the user typed, both under the names of `Microscope`'s fields."""
        optics = cls(instrument=None if "modality" in flags else instrument, deconvolved=deconvolved)
        stated = dict(metadata)
        likely = stated.pop("likely_immersion_index", None)
        optics.set(stated, "metadata")
        if likely and "immersion_index" not in flags and flags.get("na", 0) < likely:
            optics.assumed["immersion_index"] = likely
        if optics.instrument in APPROXIMATIONS:
            implied, note = APPROXIMATIONS[optics.instrument]
            # An Airyscan's detector array is its pinhole, whatever the one in front of it is set to.
            stated = {} if optics.instrument == "raw Airyscan" else optics.values
            optics.set({name: value for name, value in implied.items() if name not in stated}, "approximation")
            optics.notes.append(note)
        elif optics.instrument in ("widefield", "confocal"):
            optics.set({"modality": optics.instrument}, "metadata")
        optics.set(flags, "flag")
        if optics.instrument == "two-photon":
            # A closed pinhole at the excitation's own wavelength multiplies the focus by itself.
            optics.set({"emission_nm": optics.values.get("excitation_nm"), "pinhole_au": 0.05}, "approximation")
        return optics

    @classmethod
    def from_program(cls, stated: PsfSource | None, camera: Mapping[str, float]) -> "StatedOptics":
        """What a program passes counts as typed. A `Microscope` always states its modality."""
        optics = cls()
        if isinstance(stated, Microscope):
            values = {item.name: (getattr(stated, item.name), item.default) for item in fields(stated)}
            chosen = {name: value for name, (value, usual) in values.items() if value != usual or name == "modality"}
            optics.set(chosen, "flag")
        else:
            optics.set({"psf": stated}, "flag")
        optics.set(camera, "flag")
        return optics

    def set(self, values: Mapping[str, Any], source: str) -> None:
        """Take those that are not None."""
        known = {name: value for name, value in values.items() if value is not None}
        self.values |= known
        self.sources |= dict.fromkeys(known, source)

    @property
    def missing(self) -> list[str]:
        """The fields without which no PSF can be computed."""
        unusable = ["excitation_nm"] if self.instrument == "two-photon" and "excitation_nm" not in self.values else []
        return [] if "psf" in self.values else [name for name in NEEDED if name not in self.values] + unusable

    @property
    def estimated(self) -> bool:
        """Whether the blur had to be estimated from the image."""
        return "cutoff" in self.values

    @property
    def camera(self) -> dict[str, float]:
        """What is stated of the fields of `Camera`."""
        return {name: self.values[name] for name in CAMERA_FIELDS if name in self.values}

    @property
    def sharpened(self) -> bool:
        """Whether the image has been sharpened already, or looks it."""
        return self.too_wide or self.deconvolved or self.instrument in PROCESSED

    def microscope(self) -> Microscope:
        """The stated optics, which must be complete."""
        if self.missing:
            raise InputError(f"The optics are incomplete. Give {', '.join(map(flag_for, self.missing))}.")
        values = self.assumed | self.values
        return Microscope(**{item.name: values[item.name] for item in fields(Microscope) if item.name in values})

    def psf_source(self, ndim: int = 2) -> PsfSource:
        """The measured PSF if there is one, and otherwise the microscope."""
        if "psf" not in self.values:
            return self.microscope()
        if isinstance(self.values["psf"], np.ndarray):
            return self.values["psf"]
        return self.values["psf"].kernel(self.values.get("z_step_um"), self.values.get("pixel_um"), ndim)

    def completed_by(self, fixed: PsfSource) -> PsfSource:
        """The stated optics, with those that a model is fixed to filling any gaps."""
        if isinstance(fixed, Microscope):
            self.set({name: value for name, value in asdict(fixed).items() if name not in self.values}, "model")
            return self.psf_source()
        # A measured PSF beats metadata here too.
        typed = any(self.sources.get(name) == "flag" for name in ("psf", "na", "emission_nm"))
        return self.psf_source() if typed else fixed

    def record(self) -> dict[str, dict[str, Any]]:
        """Each value, with where it came from."""
        found = {name: {"value": value, "source": self.sources[name]} for name, value in self.values.items()}
        if (psf := self.values.get("psf")) is not None:
            found["psf"]["value"] = "an array" if isinstance(psf, np.ndarray) else psf.path.name
        return found | {name: {"value": value, "source": "assumed"} for name, value in self.assumed.items()}

    def note_assumptions(self, scope: Microscope) -> None:
        """Say which of the microscope's values are only defaults."""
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
