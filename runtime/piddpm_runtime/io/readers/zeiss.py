"""A channel as ZEN describes it, both in a CZI file and in what Bio-Formats copies out of one."""

from collections.abc import Mapping

from piddpm_runtime.io.readers import instruments, values
from piddpm_runtime.io.scene import Channel, Instrument

# What ZEN computes from an acquisition keeps that acquisition's mode, and is told apart by its ChannelType.
COMPUTED: dict[str, Instrument] = {
    **dict.fromkeys(["simwidefield", "palwidefield"], "widefield"),
    **dict.fromkeys(["simhr", "simdwf"], "structured illumination"),
    "palhr": "single molecule",
    "airyscansum": "raw Airyscan",
    "heightmap": "other",
}


def zen_channel(fields: Mapping[str, str], objective: Mapping[str, float], magnification: str | None) -> Channel:
    """`fields` holds the text of the channel's elements, at any depth, by their names."""
    excitation, emission = fields.get("ExcitationWavelength"), fields.get("EmissionWavelength")
    optics = dict(objective) | values.optics(emission_nm=emission, excitation_nm=excitation)
    instrument = instruments.described(fields, excitation, emission)
    kind = fields.get("ChannelType", "").lower()  # Such as AiryScanRawSr or AiryScanFast3D.
    if "airyscan" in kind:
        instrument = "raw Airyscan" if "raw" in kind else "Airyscan"
    instrument = COMPUTED.get(kind, instrument)
    airy_units = values.positive(fields.get("PinholeSizeAiry"))
    is_disk_size = instrument == "spinning disk" and airy_units not in (None, 1)  # Any camera is given 1 AU.
    if is_disk_size or instrument in ("confocal", "Airyscan", "raw Airyscan"):
        optics |= values.optics(pinhole_au=airy_units)
    elif instrument == "spinning disk":
        optics |= instruments.pinhole(fields.get("PinholeSize"), magnification, optics)
    return Channel(fields.get("Name"), values.hex_colour(fields.get("Color")), instrument, optics)
