"""Nikon ND2."""

import io
import math
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import raw, values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import RGB, Index, Stored
from piddpm_runtime.io.scene import Channel, Instrument

LOOPS = {"TimeLoop": "T", "NETimeLoop": "T", "ZStackLoop": "Z", "XYPosLoop": "P"}
# A channel has several flags. The first of these that it has decides.
MODALITIES: dict[str, Instrument] = {
    **dict.fromkeys(["brightfield", "phaseContrast", "diContrast", "transmitDetector"], "transmitted light"),
    "multiphoton": "two-photon",
    "TIRF": "TIRF",
    **dict.fromkeys(["spinningDiskConfocal", "dsdConfocal", "sora", "liveSR", "iSIM"], "spinning disk"),
    **dict.fromkeys(["sweptFieldConfocalPinhole", "sweptFieldConfocalSlit"], "spinning disk"),
    **dict.fromkeys(["laserScanConfocal", "RCM"], "confocal"),
    "camera": "widefield",
}
# The pinhole is taken as a hexagon, measured across its corners, behind no magnification but the objective's.
# That gives 1.23 AU for a scan that was set to 1.2.
CIRCLE_OF_EQUAL_AREA = math.sqrt(3 * math.sqrt(3) / (2 * math.pi))


class Unmapped(io.BufferedReader):
    """A file that nd2 has to read. Were it mapped, memory would grow with each frame."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation


def read(path: Path, handles: ExitStack) -> list[Stored]:
    handle = handles.enter_context(Unmapped(io.FileIO(path)))
    file = handles.enter_context(nd2.ND2File(handle))
    loops: list[Any] = file.experiment
    counts = [loop.count for loop in loops]
    _check_frames(file, handle, math.prod(counts))
    samples = RGB if file.is_rgb else ()
    depth = len(samples) or 1
    frame_shape = (file.attributes.componentCount // depth, file.attributes.heightPx, file.sizes.get("X", 1), depth)

    @lru_cache(maxsize=1)  # A frame interleaves its channels.
    def frame(number: int) -> np.ndarray:
        return file.read_frame(number).reshape(frame_shape)

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        *position, channel, sample = index
        number = int(np.ravel_multi_index(position, counts)) if counts else 0
        return frame(number)[channel, rows, columns, -1 - sample]  # Colour is stored as BGR.

    handles.callback(frame.cache_clear)
    channels = file.metadata.channels or []
    volume = channels[0].volume if channels else None
    stated = zip(volume.axesCalibration, volume.axesCalibrated, strict=True) if volume else [(0, False)] * 3
    width, height, z_step = (step if is_calibrated else None for step, is_calibrated in stated)
    parameters = {LOOPS.get(loop.type): loop.parameters for loop in loops}
    return [
        Stored(
            [*(LOOPS.get(loop.type, "Q") for loop in loops), "C", "S"],
            [*counts, frame_shape[0], depth],
            frame_shape[1:3],
            file.dtype,
            read_plane,
            {"C": _with_lamp([_channel(channel, file.is_rgb) for channel in channels]), "S": samples},
            position_names=[point.name for point in parameters["P"].points] if "P" in parameters else (),
            pixel_um=(height, width),
            z_step_um=abs(parameters["Z"].stepUm or z_step or 0) if "Z" in parameters else None,
            time_step_s=_time_step(parameters["T"]) if "T" in parameters else None,
        )
    ]


def _check_frames(file: nd2.ND2File, handle: raw.Handle, count: int) -> None:
    """nd2 returns zeros for a frame that is absent, and only its private index tells."""
    if file.is_legacy:
        return
    offsets = file._rdr._frame_offsets  # type: ignore[attr-defined]
    if len(offsets) > count:
        raise InputError(f"its experiment describes only {count} of its {len(offsets)} frames. Export it as OME-TIFF.")
    if len(offsets) < count or max(offsets) >= count:
        raise cut_short("its frames")
    if file.attributes.compressionType != "lossless":
        raw.check_reaches(handle, max(offsets.values()) + file.attributes.heightPx * (file.attributes.widthBytes or 0))


def _with_lamp(channels: list[Channel]) -> list[Channel]:
    """NIS-Elements calls a camera's brightfield channel fluorescence too. Only its missing filter gives it away."""
    if not any("emission_nm" in channel.optics for channel in channels):
        return channels
    lit = (channel.instrument == "widefield" and "emission_nm" not in channel.optics for channel in channels)
    return [replace(c, instrument="transmitted light") if lamp else c for c, lamp in zip(channels, lit, strict=True)]


def _channel(described: nd2.structures.Channel, is_rgb: bool) -> Channel:
    channel, scope = described.channel, described.microscope
    if "SIM" in scope.modalityFlags:
        raise InputError("it is from a structured illumination microscope, whose frames are not plain images.")
    instrument = next((kind for flag, kind in MODALITIES.items() if flag in scope.modalityFlags), None)
    optics = values.optics(
        na=scope.objectiveNumericalAperture,
        immersion_index=scope.immersionRefractiveIndex,
        emission_nm=None if is_rgb else channel.emissionLambdaNm,
        # Behind a camera's multi-band filter, the first band is reported whichever was lit.
        excitation_nm=channel.excitationLambdaNm if instrument in ("confocal", "two-photon") else None,
    )
    if instrument == "confocal" and scope.pinholeDiameterUm and scope.objectiveMagnification:
        in_sample_um = CIRCLE_OF_EQUAL_AREA * scope.pinholeDiameterUm / scope.objectiveMagnification
        if "na" in optics and "emission_nm" in optics:
            optics |= values.optics(pinhole_au=in_sample_um * optics["na"] / (1.22e-3 * optics["emission_nm"]))
    return Channel(channel.name, (channel.color.r, channel.color.g, channel.color.b), instrument, optics)


def _time_step(parameters: Any) -> float | None:
    """The measured period, or else the one asked for. A series of several phases has one only if they agree."""
    phases = getattr(parameters, "periods", [parameters])
    if not values.agreed(phase.periodMs for phase in phases) and len(phases) > 1:
        return None
    return values.seconds(phases[0].periodDiff.avg, "ms") or values.seconds(phases[0].periodMs, "ms")
