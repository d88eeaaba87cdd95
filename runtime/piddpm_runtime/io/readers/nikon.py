"""The channels of a Nikon image, from NIS-Elements' flags and its text about the devices."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from nd2 import structures

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import instruments, objectives, values
from piddpm_runtime.io.scene import Channel, Instrument

# A channel has several flags. The first of these that it has decides.
MODALITIES: dict[str, Instrument] = {
    **dict.fromkeys(["brightfield", "phaseContrast", "diContrast", "transmitDetector"], "transmitted light"),
    "multiphoton": "two-photon",
    "TIRF": "TIRF",
    "VCS": "structured illumination",
    "dsdConfocal": "aperture correlation",
    **dict.fromkeys(["spinningDiskConfocal", "sweptFieldConfocalPinhole", "sora", "liveSR", "iSIM"], "spinning disk"),
    "sweptFieldConfocalSlit": "slit confocal",
    **dict.fromkeys(["laserScanConfocal", "RCM"], "confocal"),
    "camera": "widefield",
}
# A point scanner's pinhole is taken as a hexagon, measured across its corners, behind no magnification but the
# objective's. That gives 1.23 AU for a scan that was set to 1.2.
CIRCLE_OF_EQUAL_AREA = math.sqrt(3 * math.sqrt(3) / (2 * math.pi))

# A Yokogawa scanner (CSU) may appear only in the text. Its mode is given in words, or as a port: the first is confocal.
CSU = re.compile(r"^\s*CSU\b", re.MULTILINE)
CSU_MODE = re.compile(r"CSU.*Observation Mode:(?:\s*(Port \d+): On| *(\w+))")
CSU_PINHOLE = re.compile(r"CSU.*Disk Position: *(\d+) *[µμu]m")
CSU_MAGNIFIER = re.compile(r"SoRa Magnification:\s*(?:Port \d+: On\s*\()?(\d+(?:\.\d+)?)x")


def channels(described: Sequence[structures.Channel], text: str, is_rgb: bool) -> list[Channel]:
    """`text` is the file's description, which has a part for each channel if there are several."""
    parts = re.split(r"(?m)^Plane #\d+:", text)[1:]
    if len(parts) != len(described):
        parts = [text] * len(described)
    found = [_channel(entry, part, is_rgb) for entry, part in zip(described, parts, strict=True)]
    if not any("emission_nm" in channel.optics for channel in found):
        return found
    # NIS-Elements calls a camera's brightfield channel fluorescence too. Only its missing filter gives it away.
    return [
        replace(channel, instrument="transmitted light")
        if _flagged(entry) == "widefield" and "emission_nm" not in channel.optics
        else channel
        for channel, entry in zip(found, described, strict=True)
    ]


def _flagged(described: structures.Channel) -> Instrument | None:
    flags = described.microscope.modalityFlags
    if "SIM" in flags:
        raise InputError("it is from a structured illumination microscope, whose frames are not plain images.")
    return next((kind for flag, kind in MODALITIES.items() if flag in flags), None)


def _channel(described: structures.Channel, text: str, is_rgb: bool) -> Channel:
    channel, scope, instrument = described.channel, described.microscope, _flagged(described)
    if instrument in ("widefield", None) and CSU.search(text):
        instrument = _csu_mode(text)
    optics = objectives.optics(scope.objectiveName, scope.objectiveNumericalAperture, scope.immersionRefractiveIndex)
    optics |= values.optics(
        emission_nm=None if is_rgb else channel.emissionLambdaNm,
        # Behind a camera's multi-band filter, the first band is reported whichever was lit.
        excitation_nm=channel.excitationLambdaNm if instrument in ("confocal", "two-photon") else None,
    )
    if instrument == "confocal":
        instrument = instruments.scanner(channel.excitationLambdaNm, channel.emissionLambdaNm)
        diameter = CIRCLE_OF_EQUAL_AREA * (scope.pinholeDiameterUm or 0)
        optics |= instruments.pinhole(diameter, scope.objectiveMagnification, optics)
    elif instrument == "spinning disk":
        optics |= _disk_pinhole(scope, text, optics)
    return Channel(channel.name, (channel.color.r, channel.color.g, channel.color.b), instrument, optics)


def _csu_mode(text: str) -> Instrument | None:
    """None if the text does not say whether the light went through the disk or past it."""
    stated = CSU_MODE.search(text)
    if stated is None:
        return None
    return "spinning disk" if (stated[1] or stated[2]).lower() in ("port 1", "confocal", "sora") else "widefield"


def _disk_pinhole(scope: structures.Microscope, text: str, optics: dict[str, float]) -> dict[str, float]:
    """The disk lies in an image plane, behind the objective, the stand's zoom and the SoRa's magnifier."""
    diameter, magnifier = CSU_PINHOLE.search(text), CSU_MAGNIFIER.search(text)
    zoom = (scope.zoomMagnification or 1) * (float(magnifier[1]) if magnifier else 1)
    magnification = zoom * (scope.objectiveMagnification or 0)
    return instruments.pinhole(scope.pinholeDiameterUm or (diameter and diameter[1]), magnification, optics)
