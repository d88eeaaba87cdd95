"""Micro-Manager's image stacks and NDTiff datasets, arranged by the coordinates that each plane carries."""

import math
import re
from collections import defaultdict
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPage

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import Index, StoredArray
from piddpm_runtime.io.readers.tiff import pages
from piddpm_runtime.io.readers.tiff.files import TiffFiles
from piddpm_runtime.io.scene import Channel

AXES = {"time": "T", "z": "Z", "channel": "C"}
POSITIONS = ("position", "row", "column")
INDEX_MAP = ("channel", "z", "time", "position")

Place = tuple[Path, int]  # A file and a page.
Plane = tuple[dict[str, Any], Place]  # Its coordinates, and where it is.


def holds_dataset(tiff: TiffFile) -> bool:
    """Single frames that Micro-Manager saves have its tag too, but neither an index map nor NDTiff's axes."""
    if not tiff.is_micromanager:
        return False
    return "IndexMap" in (tiff.micromanager_metadata or {}) or "Axes" in _tags(tiff.pages.first)


def read(files: TiffFiles) -> list[StoredArray]:
    """An array for each position, from all the files that the stack continues in."""
    planes = [plane for path in _parts(files.path) for plane in _planes(path, files)]
    found = []
    for position in _split(planes, POSITIONS):
        # A channel may skip slices or time points. It is then a scene of its own.
        groups = [position] if _is_full(position) else _split(position, ("channel",))
        found += [_stored(group, files) for group in groups]
    return found


def _parts(path: Path) -> list[Path]:
    """At 4 GB, NAME.ome.tif continues in NAME_1.ome.tif, and so on."""
    match = re.fullmatch(r"(.*?)(_[1-9]\d*)?((?:\.ome)?\.\w+)", path.name, re.IGNORECASE)
    assert match
    stem, number, suffix = match.groups("")
    if not re.search("MMStack|NDTiffStack", stem):
        return [path]
    if not path.with_name(stem + suffix).is_file():
        stem += number
    later = takewhile(Path.is_file, (path.with_name(f"{stem}_{part}{suffix}") for part in count(1)))
    parts = [path.with_name(stem + suffix), *later]
    return parts if path in parts else [path]


def _tags(page: TiffPage) -> dict[str, Any]:
    tags = page.tags.valueof("MicroManagerMetadata")
    return tags if isinstance(tags, dict) else {}


def _planes(path: Path, files: TiffFiles) -> list[Plane]:
    tiff = files[path]
    numbers = range(len(tiff.pages))
    pages.check_whole(files.page(path, numbers[-1]))
    index_map = (tiff.micromanager_metadata or {}).get("IndexMap")
    if index_map is None:
        planes: list[Any] = [(_tags(files.page(path, number)).get("Axes"), (path, number)) for number in numbers]
        if any(coordinates is None for coordinates, _ in planes):
            raise cut_short("the coordinates of its planes")
        return planes
    rows = sorted((row for row in index_map.tolist() if row[-1]), key=lambda row: row[-1])  # By the page's offset.
    if len(rows) != len(numbers):
        raise cut_short("its planes")
    return [(dict(zip(INDEX_MAP, row[:-1], strict=True)), (path, number)) for number, row in enumerate(rows)]


def _split(planes: list[Plane], axes: tuple[str, ...]) -> list[list[Plane]]:
    groups = defaultdict(list)
    for plane in planes:
        groups[tuple(map(plane[0].get, axes))].append(plane)
    return list(groups.values())


def _steps(planes: list[Plane]) -> dict[str, list[Any]]:
    """The coordinates along each axis: numbers in order, and names as they were acquired."""
    names = dict.fromkeys(name for coordinates, _ in planes for name in coordinates if name not in POSITIONS)
    steps = {}
    for name in [*(name for name in names if name not in AXES), *AXES]:
        seen: list[Any] = list(dict.fromkeys(coordinates.get(name) for coordinates, _ in planes))
        steps[name] = sorted(seen) if all(isinstance(step, int) for step in seen) else seen
    return steps


def _is_full(planes: list[Plane]) -> bool:
    return math.prod(map(len, _steps(planes).values())) == len(planes)


def _stored(planes: list[Plane], files: TiffFiles) -> StoredArray:
    steps = _steps(planes)
    places = {tuple(map(coordinates.get, steps)): place for coordinates, place in planes}
    if not _is_full(planes) or len(places) != len(planes):
        raise InputError("some of its planes are missing or repeated, as when an acquisition is stopped in a stack.")

    def page(**at: int) -> TiffPage:
        return files.page(*places[tuple(found[at.get(name, 0)] for name, found in steps.items())])

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        return pages.read_sample(page(**dict(zip(steps, index[:-1], strict=True))), first, index[-1], rows, columns)

    def mean_step(axis: str, *keys: str) -> float | None:
        intervals = len(steps[axis]) - 1
        start, end = _tags(first), _tags(page(**{axis: intervals}))
        key = next((key for key in keys if intervals and key in start and key in end), None)
        return abs(float(end[key]) - float(start[key])) / intervals if key else None

    first = page()
    tags, samples = _tags(first), pages.samples(first)
    summary = (files.main.micromanager_metadata or {}).get("Summary", {})
    pixel = values.positive(tags.get("PixelSizeUm", summary.get("PixelSize_um")))
    channels = [_channel(step, _tags(page(channel=at)), summary) for at, step in enumerate(steps["channel"])]
    position = " ".join(f"{axis} {planes[0][0][axis]}" for axis in POSITIONS if axis in planes[0][0])
    return StoredArray(
        [*(AXES.get(name, "Q") for name in steps), "S"],
        [*map(len, steps.values()), len(samples)],
        first.shaped[2:4],
        pages.pixel_type(first),
        read_plane,
        {"C": channels, "S": samples},
        name=tags.get("PositionName") or position,
        pixel_um=(pixel, pixel),
        z_step_um=values.positive(str(summary.get("z-step_um")).lstrip("-"))
        or mean_step("z", "ZPosition_um_Intended", "ZPositionUm"),
        time_step_s=values.seconds(mean_step("time", "ElapsedTime-ms"), "ms"),
        files=tuple(dict.fromkeys(path for path, _ in places.values())),
    )


def _channel(step: int | str | None, tags: dict[str, Any], summary: dict[str, Any]) -> Channel:
    # Of the cameras' many "offset" settings, only Hamamatsu's conversion offset is sure to be the count for no light.
    optics = values.optics(offset=tags.get(f"{tags.get('Camera') or tags.get('Core-Camera')}-CONVERSION FACTOR OFFSET"))
    if not isinstance(step, int):
        return Channel(step, optics=optics)
    name, argb = (dict(enumerate(summary.get(key) or [])).get(step) for key in ("ChNames", "ChColors"))
    return Channel(name, values.colour(argb) if isinstance(argb, int) else None, optics=optics)
