"""From an array as its file lays it out to scenes: positions split, colours gathered, sizes checked."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers.access import Access, cut_short
from piddpm_runtime.io.readers.values import agreed, optics, positive, possible
from piddpm_runtime.io.scene import Channel, Scene

MAX_PLANE_PIXELS = 2**30
MAX_SCENE_PIXELS = 2**40
MAX_CHANNELS = 2**14  # Some writers label any stack as channels.
MAX_POSITIONS = 2**16
SQUARE_TOLERANCE = 0.02

CHANNEL_AXES = ("C", "E", "S")
KNOWN_AXES = ("P", "T", "Z", "Q", *CHANNEL_AXES)
RGB = (Channel("red", (255, 0, 0)), Channel("green", (0, 255, 0)), Channel("blue", (0, 0, 255)))

Index = tuple[int, ...]
Read = Callable[[Index, slice, slice], np.ndarray]


@dataclass(frozen=True)
class StoredArray:
    """What a reader returns: planes of `plane` = (height, width), along `axes` of lengths `sizes`, still on disk.

    An axis is T, Z, Q, P (positions or tiles), C, E (a spectrum) or S (the samples of a pixel). Any other label
    says in words what the axis is, and is refused if the axis is longer than 1. `channels` describes the indices
    along C, E and S. `read` takes an index along each axis, then the rows and columns, in bounds and with no step.
    It is called by one thread at a time, while the file is open. What the file does not state is left None.
    """

    axes: Sequence[str]
    sizes: Sequence[int]
    plane: Sequence[int]
    dtype: np.dtype
    read: Read
    channels: Mapping[str, Sequence[Channel]] = field(default_factory=dict)
    name: str | None = None
    position_names: Sequence[str | None] = ()
    pixel_um: tuple[float | None, float | None] = (None, None)  # Along Y and X.
    z_step_um: float | None = None
    time_step_s: float | None = None
    deconvolved: bool = False
    record: dict[str, Any] | None = None
    files: tuple[Path, ...] = ()

    def along(self, *labels: str) -> list[int]:
        """Where the axes with these labels are."""
        return [at for at, axis in enumerate(self.axes) if axis in labels]

    def length(self, places: Sequence[int]) -> int:
        """The number of index combinations along the axes at these places."""
        return math.prod(int(self.sizes[at]) for at in places)


class Planes:
    """The pixels of one position. Each of its axes runs over one group of the stored axes."""

    def __init__(self, stored: StoredArray, access: Access, groups: list[list[int]], position: int) -> None:
        self._stored, self._access, self._groups, self._position = stored, access, groups, position
        self.shape = (*(stored.length(group) for group in groups), *map(int, stored.plane))
        self.dtype = stored.dtype.newbyteorder("=")

    def __getitem__(self, key: Any, /) -> np.ndarray:
        picked = [range(size)[part] for size, part in zip(self.shape, key, strict=True)]
        *leading, rows, columns = picked
        if not (rows and columns):
            return np.empty((len(rows), len(columns)), self.dtype)
        index = [0] * len(self._stored.axes)
        for group, flat in zip([self._stored.along("P"), *self._groups], [self._position, *leading], strict=True):
            for at in reversed(group):
                flat, index[at] = divmod(flat, int(self._stored.sizes[at]))
        y, x = (slice(min(part[0], part[-1]), max(part[0], part[-1]) + 1) for part in (rows, columns))
        with self._access.reading():
            window = self._stored.read(tuple(index), y, x)
            if window.shape != (y.stop - y.start, x.stop - x.start):
                raise cut_short()
            # A copy, since a view would keep a whole frame alive, or the file mapped.
            return np.array(window[:: rows.step, :: columns.step], self.dtype, order="C")


def scenes(stored: StoredArray, access: Access) -> list[Scene]:
    """One scene for each position."""
    _check(stored)
    groups = _groups(stored)
    axes = "".join("C" if (axis := stored.axes[group[0]]) in CHANNEL_AXES else axis for group in groups) + "YX"
    if any(axes.count(axis) > 1 for axis in "TZ"):
        raise InputError(f"its axes {axes} name time or depth twice.")
    pixel_um, z_step_um = _spacing(stored)
    channels = _with_recorded_optics(_channels(stored), stored.record)
    count = stored.length(stored.along("P"))
    return [
        Scene(
            Planes(stored, access, groups, position),
            axes,
            channels,
            name=_name(stored, position, count),
            pixel_um=pixel_um,
            z_step_um=z_step_um if "Z" in axes or "Q" in axes else None,
            time_step_s=positive(stored.time_step_s) if "T" in axes else None,
            deconvolved=stored.deconvolved or (stored.record or {}).get("command") == "restore",
            record=stored.record,
            files=stored.files if len(stored.files) > 1 else (),
        )
        for position in range(count)
    ]


def check_size(plane: Sequence[int], planes: int = 1) -> None:
    """Refuse an empty scene, or one that is too large, before anything of its size is built."""
    height, width = map(int, plane)
    if min(height, width, planes) < 1:
        raise InputError("it holds an image with no pixels.")
    if height * width > MAX_PLANE_PIXELS:
        raise InputError(f"it claims planes of {width} x {height} pixels. The limit is {MAX_PLANE_PIXELS:,} pixels.")
    if height * width * planes > MAX_SCENE_PIXELS:
        raise InputError(
            f"it claims {planes:,} planes of {width} x {height}. The limit is {MAX_SCENE_PIXELS:,} pixels."
        )


def _check(stored: StoredArray) -> None:
    for axis, size in zip(stored.axes, stored.sizes, strict=True):
        if axis not in KNOWN_AXES and size > 1:
            raise InputError(
                f"its {axis} axis ({size} steps) is not time, depth or channels. Export an intensity image."
            )
    if stored.dtype.kind not in "uif":
        kind = {"c": "complex numbers", "b": "a 1-bit mask"}.get(stored.dtype.kind, f"of type {stored.dtype}")
        raise InputError(f"its pixels are {kind}, not intensities.")
    if min(stored.sizes, default=1) < 1:
        raise InputError("it holds an image with no planes.")
    check_size(stored.plane, stored.length(stored.along("T", "Z", "Q", *CHANNEL_AXES)))
    for what, labels, limit in (("channels", CHANNEL_AXES, MAX_CHANNELS), ("positions", ("P",), MAX_POSITIONS)):
        if (count := stored.length(stored.along(*labels))) > limit:
            raise InputError(f"it claims {count:,} {what}. The limit is {limit:,}.")


def _groups(stored: StoredArray) -> list[list[int]]:
    """The stored axes behind each leading axis of a scene. All kinds of channel share one."""
    groups = [[at] for at in stored.along("T", "Z", "Q")]
    groups.append([at for at in stored.along(*CHANNEL_AXES) if stored.sizes[at] > 1])
    return sorted(group for group in groups if stored.length(group) > 1)


def _channels(stored: StoredArray) -> list[Channel]:
    """Every combination of channel, wavelength and sample, in the order of the scene's C axis."""
    lengths = [(stored.axes[at], stored.sizes[at]) for at in stored.along(*CHANNEL_AXES)]
    if "C" not in stored.axes:
        lengths.insert(0, ("C", 1))
    described = ([*stored.channels.get(axis, ()), *[Channel()] * size][:size] for axis, size in lengths)
    rank = sorted(range(len(lengths)), key=lambda at: CHANNEL_AXES.index(lengths[at][0]))
    return [_combined([parts[at] for at in rank]) for parts in itertools.product(*described)]


def _combined(parts: Sequence[Channel]) -> Channel:
    """A channel, refined by a step of its spectrum and then by a sample."""
    return Channel(
        name=" ".join(part.name for part in parts if part.name).strip() or None,
        colour=next((part.colour for part in reversed(parts) if part.colour), None),
        instrument=agreed(part.instrument for part in parts if part.instrument),
        optics={name: value for part in parts for name, value in part.optics.items()},
    )


def _with_recorded_optics(channels: list[Channel], record: dict[str, Any] | None) -> tuple[Channel, ...]:
    """Add the values that piddpm's output holds only in its record."""
    recorded = (record or {}).get("channels") or []
    if len(recorded) != len(channels):
        return tuple(channels)
    completed = []
    for channel, entry in zip(channels, recorded, strict=True):
        stated = (entry or {}).get("optics") or {}
        values = {name: stated[name]["value"] for name in ("pinhole_au", "sample_index") if name in stated}
        completed.append(replace(channel, optics=channel.optics | optics(**values)))
    return tuple(completed)


def _spacing(stored: StoredArray) -> tuple[float | None, float | None]:
    """The pixel size and the z step."""
    height, width = (possible("pixel_um", side) for side in stored.pixel_um)
    z_step = possible("z_step_um", stored.z_step_um)
    if height and width and abs(height / width - 1) > SQUARE_TOLERANCE:
        raise InputError(f"its pixels are not square ({width:g} x {height:g} µm). Resample it to square pixels.")
    pixel = width or height
    if pixel == 1 and stored.record is None:  # What software writes when it has no calibration.
        return None, None if z_step == 1 else z_step
    return pixel, z_step


def _name(stored: StoredArray, position: int, count: int) -> str | None:
    if count == 1:
        return stored.name or None
    label = stored.position_names[position] if position < len(stored.position_names) else None
    return " ".join(filter(None, [stored.name, label or f"position {position + 1}"]))
