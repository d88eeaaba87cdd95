"""OME-Zarr: single images, plates, and the collections that bioformats2raw writes."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import ome_xml, values
from piddpm_runtime.io.readers.stored import MAX_PLANE_PIXELS, Index, StoredArray
from piddpm_runtime.io.scene import Channel

# By name or by type. The last two are refused.
AXES = {"t": "T", "time": "T", "c": "C", "channel": "C", "z": "Z", "lifetime": "lifetime", "phase": "phase"}
MAX_BLOCK_BYTES = 2**27

Spans = tuple[tuple[int, int], ...]
ReadBlock = Callable[[str, Spans], np.ndarray]


def read(path: Path, handles: ExitStack) -> list[StoredArray]:
    """The full-size array of each image in a store, a collection or a plate."""
    if not any((path / name).is_file() for name in ("zarr.json", ".zgroup")):
        raise InputError("it is not an OME-Zarr group.")
    root = zarr.open_group(handles.enter_context(LocalStore(path, read_only=True)), mode="r")
    arrays: dict[str, zarr.Array] = {}

    @lru_cache(maxsize=1)
    def read_block(array: str, spans: Spans) -> np.ndarray:
        return np.asarray(arrays[array][tuple(slice(*span) for span in spans)])

    handles.callback(read_block.cache_clear)
    xml = path / "OME" / "METADATA.ome.xml"
    ome = ome_xml.parse(xml.read_bytes()) if xml.is_file() else None
    images = [] if ome is None else ome.findall("Image")
    names = _image_paths(root)
    found = []
    for number, name in enumerate(names):
        group = _member(root, name) if name else root
        for multiscale in _ome(group)["multiscales"]:
            array = _member(group, multiscale["datasets"][0]["path"])
            arrays[array.path] = array
            stored = replace(_stored(array, multiscale, _ome(group), read_block), name=name)
            if ome is not None and len(images) == len(names):
                stored = _completed(stored, ome_xml.described(stored, ome, images[number]))
            record = group.attrs.get("piddpm", root.attrs.get("piddpm"))
            found.append(replace(stored, record=record) if isinstance(record, dict) else stored)
    return found


def _member(group: zarr.Group, name: str) -> Any:
    if name not in group:
        raise InputError(f"its part {f'{group.path}/{name}'.lstrip('/')} is missing. Copy the whole folder again.")
    return group[name]


def _ome(group: zarr.Group) -> dict[str, Any]:
    """Version 0.5 moved the attributes under one key."""
    attributes: Any = group.attrs.asdict()
    return attributes.get("ome", attributes)


def _image_paths(root: zarr.Group) -> list[str]:
    stated = _ome(root)
    if "multiscales" in stated:
        return [""]
    if "OME" in root and (series := _ome(_member(root, "OME")).get("series")):
        return series
    if "plate" in stated:
        wells = [_member(root, well["path"]) for well in stated["plate"]["wells"]]
        return [f"{well.path}/{field}" for well in wells for field in _image_paths(well)]
    if "well" in stated:
        return [image["path"] for image in stated["well"]["images"]]
    if "bioformats2raw.layout" in stated:
        return list(takewhile(root.__contains__, map(str, count())))
    raise InputError("it is a Zarr store with no OME metadata.")


def _stored(
    array: zarr.Array, multiscale: dict[str, Any], stated: dict[str, Any], read_block: ReadBlock
) -> StoredArray:
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    names = [axis["name"].lower() for axis in axes]
    if len(axes) != array.ndim or names[-2:] != ["y", "x"]:
        raise InputError(f"its axes {', '.join(names)} do not end in y and x, or do not match its array.")
    if math.prod(array.chunks) > MAX_PLANE_PIXELS:
        raise InputError(f"it claims chunks of {math.prod(array.chunks):,} pixels. The limit is {MAX_PLANE_PIXELS:,}.")
    labels = [AXES.get(name) or AXES.get(axis.get("type", ""), "Q") for name, axis in zip(names, axes, strict=True)]
    scale = np.ones(len(axes))
    for owner in (multiscale["datasets"][0], multiscale):
        for transformation in owner.get("coordinateTransformations", []):
            scale *= np.abs(transformation.get("scale", 1))
    steps = [(factor, axis.get("unit")) for factor, axis in zip(scale, axes, strict=True)]
    along = dict(zip(labels, steps, strict=True))

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        """Planes that share chunks are read together and kept, so that each chunk is decoded once."""
        window_bytes = (rows.stop - rows.start) * (columns.stop - columns.start) * array.dtype.itemsize
        depths = array.chunks[:-2]
        if math.prod(depths) * window_bytes > MAX_BLOCK_BYTES:
            depths = (1,) * len(depths)
        spans = [(at - at % depth, at - at % depth + depth) for at, depth in zip(index, depths, strict=True)]
        block = read_block(array.path, (*spans, (rows.start, rows.stop), (columns.start, columns.stop)))
        return block[tuple(at % depth for at, depth in zip(index, depths, strict=True))]

    shown = stated.get("omero", {}).get("channels", [])
    return StoredArray(
        labels[:-2],
        array.shape[:-2],
        array.shape[-2:],
        array.dtype,
        read_plane,
        {"C": [Channel(channel.get("label"), values.hex_colour(channel.get("color"))) for channel in shown]},
        pixel_um=(values.micrometres(*steps[-2]), values.micrometres(*steps[-1])),
        z_step_um=values.micrometres(*along["Z"]) if "Z" in along else None,
        time_step_s=values.seconds(*along["T"]) if "T" in along else None,
    )


def _completed(stored: StoredArray, from_xml: StoredArray) -> StoredArray:
    """The XML has the optics, and no placeholder for a missing time step. The arrays' own metadata fills its gaps."""
    shown, acquired = stored.channels["C"], from_xml.channels["C"]
    if len(shown) == len(acquired):
        acquired = [
            replace(channel, name=channel.name or display.name, colour=channel.colour or display.colour)
            for channel, display in zip(acquired, shown, strict=True)
        ]
    return replace(
        from_xml,
        channels={"C": acquired if len(acquired) == stored.length(stored.along("C")) else shown},
        name=from_xml.name or stored.name,
        pixel_um=from_xml.pixel_um if all(from_xml.pixel_um) else stored.pixel_um,
        z_step_um=from_xml.z_step_um or stored.z_step_um,
    )
