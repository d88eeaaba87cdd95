"""Zeiss CZI."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from pylibCZIrw.czi import CziReader, Rectangle, open_czi

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import objectives, values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import RGB, Index, StoredArray
from piddpm_runtime.io.readers.zeiss import zen_channel
from piddpm_runtime.io.scene import Channel

DTYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
FIELDS = {"S": "scene", "B": "block", "V": "view", "I": "illumination", "R": "rotation"}
AIRYSCAN_ELEMENTS = 32

Key = tuple[int, int, int]  # T, Z and C.
Tile = dict[Key, dict[int, Rectangle]]  # Where each plane lies, for each index along H: a phase or detector element.


def read(path: Path, handles: ExitStack) -> list[StoredArray]:
    """An array for each scene of a Zeiss file, split where its tiles or pixel types do not fit together."""
    file = handles.enter_context(open_czi(str(path)))
    metadata = ElementTree.fromstring(file.raw_metadata)
    channels = _channels(metadata, file.total_bounding_box["C"][1])
    spacing = {
        distance.get("Id"): values.micrometres(distance.findtext("Value", "").lstrip("-"), "m")
        for distance in metadata.iterfind("Metadata/Scaling/Items/Distance")
    }
    scene_names = {scene.get("Index"): scene.get("Name") for scene in metadata.iterfind(".//Dimensions/S/Scenes/Scene")}
    deconvolved = any("<Deconvolution" in (trail.text or "") for trail in metadata.iter("AuditTrail"))
    time_step = _time_step(metadata)
    fields = _fields(file)
    varied = [axis for axis in FIELDS if len({dict(field).get(axis) for field in fields}) > 1]
    found = []
    for field, tiles in fields.items():
        at = dict(field)
        words = [(axis == "S" and scene_names.get(str(at["S"]))) or f"{FIELDS[axis]} {at[axis] + 1}" for axis in varied]
        for number, tile in enumerate(tiles, 1):
            name = " ".join([*words, f"tile {number}"] if len(tiles) > 1 else words)
            found += [
                replace(
                    _stored(file, at, part, channels),
                    name=name,
                    pixel_um=(spacing.get("Y"), spacing.get("X")),
                    z_step_um=spacing.get("Z"),
                    time_step_s=time_step,
                    deconvolved=deconvolved,
                )
                for part in _uniform_parts(file, tile)
            ]
    return found


def _fields(file: CziReader) -> dict[tuple[tuple[str, int], ...], list[Tile]]:
    """The full-resolution tiles of each scene, view and so on."""
    found: dict[Any, dict[int, Tile]] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))

    def note(_: int, block: Any) -> bool:
        at, box = block.coordinate.to_dict(), block.logicalRect
        field = tuple((axis, at[axis]) for axis in FIELDS if axis in at)
        key = (at.get("T", 0), at.get("Z", 0), at.get("C", 0))
        found[field][block.mIndex][key][at.get("H", 0)] = Rectangle(box.x, box.y, box.w, box.h)
        return True

    file.enumerate_subblocks_subset(note, only_layer0=True)
    return {field: _joined([tiles[number] for number in sorted(tiles)]) for field, tiles in sorted(found.items())}


def _joined(tiles: list[Tile]) -> list[Tile]:
    """Tiles that fill a rectangle with no gap or overlap are one image, which was only stored in pieces."""
    layouts = [{(key, h): box for key, boxes in tile.items() for h, box in boxes.items()} for tile in tiles]
    pieces = [values.agreed(layout.values()) for layout in layouts]
    if len(tiles) == 1 or None in pieces or any(layout.keys() != layouts[0].keys() for layout in layouts):
        return tiles
    columns, rows = sorted({(box.x, box.w) for box in pieces}), sorted({(box.y, box.h) for box in pieces})
    abut = all(start + size == after for spans in (columns, rows) for (start, size), (after, _) in pairwise(spans))
    if not abut or not len(pieces) == len(set(pieces)) == len(columns) * len(rows):
        return tiles
    whole = Rectangle(columns[0][0], rows[0][0], sum(size for _, size in columns), sum(size for _, size in rows))
    return [{key: dict.fromkeys(boxes, whole) for key, boxes in tiles[0].items()}]


def _uniform_parts(file: CziReader, tile: Tile) -> list[Tile]:
    """The tile, or each channel alone if they differ in pixel type or in their slices and time points."""
    channels = sorted({key[-1] for key in tile})
    if _is_full(tile) and values.agreed(map(file.get_channel_pixel_type, channels)):
        return [tile]
    return [{key: boxes for key, boxes in tile.items() if key[-1] == channel} for channel in channels]


def _steps(tile: Tile) -> list[list[int]]:
    return [sorted(set(along)) for along in zip(*tile, strict=True)]


def _is_full(tile: Tile) -> bool:
    return math.prod(map(len, _steps(tile))) == len(tile)


def _stored(file: CziReader, field: dict[str, int], tile: Tile, described: list[Channel]) -> StoredArray:
    steps = times, slices, numbers = _steps(tile)
    size = values.agreed((box.h, box.w) for boxes in tile.values() for box in boxes.values())
    if size is None:
        raise InputError("its planes differ in size.")
    if not _is_full(tile) or slices[-1] - slices[0] >= len(slices):
        raise cut_short("its planes")
    pixel_type = file.get_channel_pixel_type(numbers[0])
    if pixel_type not in DTYPES:
        raise InputError(f"its pixels are of type {pixel_type}, not intensities.")
    is_summed = _holds_elements(tile, described)
    dtype = np.dtype(DTYPES[pixel_type])
    dtype = np.promote_types(dtype, np.uint32 if dtype.kind == "u" else dtype) if is_summed else dtype
    samples = RGB if pixel_type.startswith("Bgr") else ()

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        t, z, c = key = times[index[0]], slices[index[1]], numbers[index[2]]
        total = np.zeros((rows.stop - rows.start, columns.stop - columns.start), dtype)
        for h, box in tile[key].items():
            window = (box.x + columns.start, box.y + rows.start, *total.shape[::-1])
            bgr = file.read(window, field | {"T": t, "Z": z, "C": c, "H": h}, field.get("S"))
            total += bgr[..., -1 - index[3]]
        return total

    channels = {"C": [described[number] for number in numbers], "S": samples}
    return StoredArray("TZCS", [*map(len, steps), len(samples) or 1], size, dtype, read_plane, channels)


def _holds_elements(tile: Tile, channels: list[Channel]) -> bool:
    """Whether the H axis runs over an Airyscan's detector elements. Any other use of it is refused."""
    counts = {(key[-1], len(boxes)) for key, boxes in tile.items()}
    for number, count in counts:
        if count > 1 and (count != AIRYSCAN_ELEMENTS or channels[number].instrument != "raw Airyscan"):
            raise InputError(
                f"it holds {count} raw phases for each plane (SIM, Apotome or fast Airyscan). Process it in ZEN first."
            )
    if len(counts) > len(dict(counts)):
        raise cut_short("its detector elements")
    return any(count > 1 for _, count in counts)


def _leaves(element: Element | None) -> dict[str, str]:
    """The attributes of `element` and the text of all within it. Of two with one name, the first is kept."""
    if element is None:
        return {}
    return {
        leaf.tag: text for leaf in reversed([*element.iter()]) if (text := (leaf.text or "").strip())
    } | element.attrib


def _channels(metadata: Element, count: int) -> list[Channel]:
    lens, settings = _objective(metadata)
    objective, magnification = objectives.described(lens, settings), lens.get("NominalMagnification")
    acquired = dict(enumerate(metadata.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")))
    shown = dict(enumerate(metadata.iterfind("Metadata/DisplaySetting/Channels/Channel")))
    fields = []
    for number in range(count):
        display = {key: text for key, text in _leaves(shown.get(number)).items() if key in ("Name", "Color")}
        fields.append(_leaves(acquired.get(number)) | display)
    # Beside the elements of a raw Airyscan channel, ZEN keeps their scaled sum as a channel NAME#, with no optics.
    by_name = {entry.get("Name", "") + "#": entry for entry in fields}
    return [zen_channel(by_name.get(entry.get("Name", ""), {}) | entry, objective, magnification) for entry in fields]


def _objective(metadata: Element) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """The fields of the objective in use, and of its settings."""
    settings = metadata.find("Metadata/Information/Image/ObjectiveSettings")
    reference = None if settings is None else settings.find("ObjectiveRef")
    lenses = [_leaves(lens) for lens in metadata.iterfind("Metadata/Information/Instrument/Objectives/Objective")]
    lens = values.chosen(lenses, "Id", None if reference is None else reference.get("Id"))
    return lens, _leaves(settings)


def _time_step(metadata: Element) -> float | None:
    positions = "Metadata/Information/Image/Dimensions/T/Positions"
    offsets = metadata.findtext(f"{positions}/List/Offsets", "").split()
    if len(offsets) > 1:
        return (float(offsets[-1]) - float(offsets[0])) / (len(offsets) - 1)
    return values.positive(metadata.findtext(f"{positions}/Interval/Increment"))
