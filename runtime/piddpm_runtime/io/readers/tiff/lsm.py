"""Zeiss LSM."""

from dataclasses import replace
from typing import Any

from tifffile import TiffFile

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import instruments, objectives, values
from piddpm_runtime.io.readers.stored import StoredArray
from piddpm_runtime.io.readers.tiff import plain
from piddpm_runtime.io.scene import Channel

IMAGE_SCANS = (0, 3, 6)  # xyz, and time series of xy and of xyz. The others scan lines, points or regions.


def read(tiff: TiffFile) -> StoredArray:
    """The scan, with its spacing and channels."""
    stated = tiff.lsm_metadata or {}
    if stated["ScanType"] not in IMAGE_SCANS:
        raise InputError("it is a line or point scan, not an image in X and Y.")
    stored = plain.from_series(tiff.series[0], plain.AXES | {"P": "P"})  # The second series holds thumbnails.
    return replace(
        stored,
        channels={"C": _channels(stated)},
        pixel_um=(values.micrometres(stated["VoxelSizeY"], "m"), values.micrometres(stated["VoxelSizeX"], "m")),
        z_step_um=values.micrometres(abs(stated["VoxelSizeZ"]), "m"),
        time_step_s=stated.get("TimeIntervall"),
    )


def _channels(stated: dict[str, Any]) -> list[Channel]:
    scan = stated.get("ScanInformation", {})
    objective = objectives.optics(scan.get("Objective"))
    count = stated["DimensionChannels"]
    shown = stated.get("ChannelColors", {})
    detectors = [
        (track, detector)
        for track in _used(scan, "Tracks")
        if not track.get("IsBleachTrack")
        for detector in _used(track, "DetectionChannels")
    ]
    if len(detectors) != count:  # One detector gives all the channels of a spectral scan.
        detectors = [detectors[0] if len(detectors) == 1 else ({}, {})] * count
    names, colours, bands = (
        found if len(found) == count else [None] * count
        for found in (shown.get("ColorNames", []), shown.get("Colors", []), stated.get("ChannelWavelength", []))
    )
    channels = []
    for (track, detector), name, rgba, band in zip(detectors, names, colours, bands, strict=True):
        laser = values.agreed(line.get("Wavelength") for line in _used(track, "IlluminationChannels"))
        emission = None if band is None else values.nanometres(sum(band) / 2, "m")
        optics = objective | values.optics(emission_nm=emission, excitation_nm=laser)
        is_lamp = detector.get("ChannelName") == "ChD"
        instrument = "transmitted light" if is_lamp else instruments.scanner(laser, emission)
        channels.append(Channel(name, rgba and (rgba[0], rgba[1], rgba[2]), instrument, optics))
    return channels


def _used(parent: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    """tifffile spells the flag of a laser line "Aquire"."""
    return [entry for entry in parent.get(kind, []) if entry.get("Acquire", entry.get("Aquire", True))]
