"""OME-TIFF: which page of which file holds each plane."""

import math
from bisect import bisect_right
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import ome_xml
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import Index, StoredArray, check_size
from piddpm_runtime.io.readers.tiff import pages
from piddpm_runtime.io.readers.tiff.files import TiffFiles


class TiffData(NamedTuple):
    """One element of that name: a block of consecutive planes on consecutive pages."""

    plane: int
    length: int
    path: Path
    page: int


def read(files: TiffFiles) -> list[StoredArray]:
    """The images that have planes in this file. Those of its set that lie wholly in other files belong to them."""
    ome = ome_xml.parse(files.main.pages.first.description)
    own_uuid = ome.get("UUID")
    if (pointer := ome.find("BinaryOnly")) is not None:
        master = _existing(files.path.parent / pointer.attrib["MetadataFile"])
        is_xml = master.suffix.lower() in (".ome", ".xml")
        ome = ome_xml.parse(master.read_bytes() if is_xml else files[master].pages.first.description)
    # A file is found by its UUID, or as the only one that is named, so that it can be renamed.
    names = {uuid.get("FileName"): uuid.text for uuid in ome.iter("UUID")}
    paths = {
        name: files.path if name is None or uuid == own_uuid or len(names) == 1 else files.path.parent / name
        for name, uuid in names.items()
    }
    images = [(image, _blocks(image, paths, files)) for image in ome.findall("Image")]
    _check_all_described(files, [block for _, blocks in images for block in blocks if block.path == files.path])
    return [
        _stored(ome, image, blocks, files)
        for image, blocks in images
        if any(block.path == files.path for block in blocks)
    ]


def _grid(image: Element) -> dict[str, int]:
    """The number of pages along each of Z, C and T, slowest first."""
    pixels = ome_xml.pixels_of(image)
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in pixels.attrib["DimensionOrder"][:1:-1]}
    channel = pixels.find("Channel")
    sizes["C"] //= 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    check_size((int(pixels.attrib["SizeY"]), int(pixels.attrib["SizeX"])), math.prod(sizes.values()))
    return sizes


def _blocks(image: Element, paths: dict[str | None, Path], files: TiffFiles) -> list[TiffData]:
    grid = _grid(image)
    blocks = []
    for data in image.iterfind("Pixels/TiffData"):
        uuid = data.find("UUID")
        path = files.path if uuid is None else paths[uuid.get("FileName")]
        plane = np.ravel_multi_index([int(data.get(f"First{axis}", 0)) for axis in grid], list(grid.values()))
        length = int(data.get("PlaneCount") or data.get("NumPlanes") or "IFD" in data.attrib)
        blocks.append(TiffData(int(plane), length or len(files[_existing(path)].pages), path, int(data.get("IFD", 0))))
    return sorted(blocks)


def _check_all_described(files: TiffFiles, blocks: list[TiffData]) -> None:
    """Every page of this file must be in a block, or be a thumbnail; and every block must be in the file."""
    left = np.ones(len(files.main.pages), bool)
    for block in blocks:
        if block.page + block.length > len(left):
            raise cut_short("its planes")
        left[block.page : block.page + block.length] = False
    if not all(files.page(files.path, int(number)).is_reduced for number in np.flatnonzero(left)):
        raise InputError(f"its OME metadata describes only {np.sum(~left)} of its {len(left)} planes. Export it again.")


def _stored(ome: Element, image: Element, blocks: list[TiffData], files: TiffFiles) -> StoredArray:
    grid = _grid(image)
    _check_covered(blocks, math.prod(grid.values()))
    paths = tuple(_existing(path) for path in dict.fromkeys(block.path for block in blocks))
    own = [block for block in blocks if block.path == files.path]
    first = files.page(files.path, own[0].page)
    pages.check_whole(files.page(files.path, own[-1].page + own[-1].length - 1))
    pixels = ome_xml.pixels_of(image)
    plane = first.shaped[2:4]
    if plane != (int(pixels.attrib["SizeY"]), int(pixels.attrib["SizeX"])) or first.imagedepth > 1:
        raise InputError("its planes are not of the size that its OME metadata gives. Export it again.")
    axes, sizes, spectrum = ome_xml.unfolded(ome, image, grid)
    samples = pages.samples(first)

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        number = int(np.ravel_multi_index(index[:-1], sizes))
        block = blocks[bisect_right(blocks, number, key=lambda block: block.plane) - 1]
        page = files.page(block.path, block.page + number - block.plane)
        return pages.read_sample(page, first, index[-1], rows, columns)

    stored = StoredArray(
        [*axes, "S"],
        [*sizes, len(samples)],
        plane,
        pages.pixel_type(first),
        read_plane,
        {"E": spectrum, "S": samples},
        files=paths,
    )
    return ome_xml.described(stored, ome, image)


def _check_covered(blocks: list[TiffData], count: int) -> None:
    reached = 0
    for block in blocks:
        if block.plane == reached:
            reached += block.length
    if reached < count:
        raise cut_short("its planes")
    if reached > count:
        raise InputError(f"its OME metadata describes only {count} of its {reached} planes. Export it again.")


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"it is one of a set of files, and {path.name} is missing. Put them all in one folder.")
    return path
