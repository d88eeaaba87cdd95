"""The kind of microscope behind a channel, and its pinhole."""

from collections.abc import Mapping
from typing import Any

from piddpm_runtime.io.readers import values
from piddpm_runtime.io.scene import Instrument

INFRARED_NM = 690  # Where titanium-sapphire lasers begin.

# The OME data model's names, and Zeiss's additions. Those that map to None say nothing about the light path.
ACQUISITION_MODES: dict[str, Instrument | None] = {
    "widefield": "widefield",
    **dict.fromkeys(["laserscanningconfocalmicroscopy", "laserscanningmicroscopy"], "confocal"),
    "laserscanningconfocal": "confocal",
    **dict.fromkeys(["spinningdiskconfocal", "sweptfieldconfocal"], "spinning disk"),
    "slitscanconfocal": "slit confocal",
    "aperturecorrelation": "aperture correlation",
    **dict.fromkeys(["totalinternalreflection", "tirf"], "TIRF"),
    **dict.fromkeys(["multiphotonmicroscopy", "secondharmonicgenerationimaging"], "two-photon"),
    **dict.fromkeys(["spim", "latticelightsheet"], "light sheet"),
    "sted": "STED",
    "structuredillumination": "structured illumination",
    **dict.fromkeys(["singlemoleculeimaging", "palm", "storm"], "single molecule"),
    "brightfield": "transmitted light",
    **dict.fromkeys(["fluorescencelifetime", "fluorescencecorrelationspectroscopy", "spectralimaging"]),
    **dict.fromkeys(["fsm", "lcm", "other", ""]),
}
TRANSMITTED_CONTRASTS = {
    "Brightfield",
    "Phase",
    "DIC",
    "HoffmanModulation",
    "ObliqueIllumination",
    "PolarizedLight",
    "Darkfield",
}


def described(fields: Mapping[str, str], laser_nm: Any, emission_nm: Any) -> Instrument | None:
    """From the fields of a Channel, in OME's or Zeiss's XML."""
    contrast, illumination = fields.get("ContrastMethod"), fields.get("IlluminationType")
    is_nonlinear = contrast == "MultiPhotonFluorescence" or illumination == "NonLinear"
    is_fluorescent = is_nonlinear or contrast == "Fluorescence"
    if contrast in TRANSMITTED_CONTRASTS or (illumination == "Transmitted" and not is_fluorescent):
        return "transmitted light"
    instrument = ACQUISITION_MODES.get(fields.get("AcquisitionMode", "").lower(), "other")
    if is_nonlinear and instrument in (None, "widefield", "confocal"):
        return "two-photon"
    airy_units = values.positive(fields.get("PinholeSizeAiry"))  # ZEN gives any camera 1 AU.
    has_pinhole = values.positive(fields.get("PinholeSize")) or airy_units not in (None, 1)
    is_scanned = instrument == "confocal" or (instrument is None and has_pinhole)
    return scanner(laser_nm, emission_nm) if is_scanned else instrument


def scanner(laser_nm: Any, emission_nm: Any) -> Instrument:
    """A point scanner is two-photon if an infrared laser gives light of a shorter wavelength than its own."""
    laser, emission = values.positive(laser_nm) or 0, values.positive(emission_nm) or 0
    return "two-photon" if laser >= INFRARED_NM and laser > emission else "confocal"


def pinhole(diameter_um: Any, magnification: Any, optics: Mapping[str, float]) -> dict[str, float]:
    """The `pinhole_au` of a round hole, on which the sample is magnified so much. Empty if anything is unknown."""
    diameter_um, magnification = values.positive(diameter_um), values.positive(magnification)
    if not (diameter_um and magnification and "na" in optics and "emission_nm" in optics):
        return {}
    airy_um = 1.22e-3 * optics["emission_nm"] / optics["na"]
    return values.optics(pinhole_au=diameter_um / magnification / airy_um)
