"""A channel as ZEN describes it, both in a CZI file and in what Bio-Formats copies out of one."""

from collections.abc import Mapping

from piddpm_runtime.io.readers import values
from piddpm_runtime.io.scene import Channel


def zen_channel(fields: Mapping[str, str], objective: Mapping[str, float]) -> Channel:
    """`fields` holds the text of the channel's elements, at any depth, by their names."""
    instrument = values.instrument(*map(fields.get, ("AcquisitionMode", "ContrastMethod", "IlluminationType")))
    kind = fields.get("ChannelType", "").lower()  # Such as AiryScanRawSr or AiryScanFast3D.
    if "airyscan" in kind:
        instrument = "raw Airyscan" if "raw" in kind else "Airyscan"
    has_pinhole = instrument in ("confocal", "Airyscan", "raw Airyscan")  # A camera's channel is given 1 AU too.
    stated = values.optics(
        emission_nm=fields.get("EmissionWavelength"),
        excitation_nm=fields.get("ExcitationWavelength"),
        pinhole_au=fields.get("PinholeSizeAiry") if has_pinhole else None,
    )
    return Channel(fields.get("Name"), values.hex_colour(fields.get("Color")), instrument, {**objective, **stated})
