"""Nikon ND2."""

import io
import math
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import nikon, raw, values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import RGB, Index, StoredArray

LOOPS = {"TimeLoop": "T", "NETimeLoop": "T", "ZStackLoop": "Z", "XYPosLoop": "P"}


class Unmapped(io.BufferedReader):
    """A file that nd2 has to read. Were it mapped, memory would grow with each frame."""

    def fileno(self) -> int:
        """Refused, so that the file cannot be mapped."""
        raise io.UnsupportedOperation


def read(path: Path, handles: ExitStack) -> list[StoredArray]:
    """The one array of a Nikon file, with an axis for each loop of its experiment."""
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
        StoredArray(
            [*(LOOPS.get(loop.type, "Q") for loop in loops), "C", "S"],
            [*counts, frame_shape[0], depth],
            frame_shape[1:3],
            file.dtype,
            read_plane,
            {"C": nikon.channels(channels, file.text_info.get("description", ""), file.is_rgb), "S": samples},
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


def _time_step(parameters: Any) -> float | None:
    """The measured period, or else the one asked for. A series of several phases has one only if they agree."""
    phases = getattr(parameters, "periods", [parameters])
    if not values.agreed(phase.periodMs for phase in phases) and len(phases) > 1:
        return None
    return values.seconds(phases[0].periodDiff.avg, "ms") or values.seconds(phases[0].periodMs, "ms")
