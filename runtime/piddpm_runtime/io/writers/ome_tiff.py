"""Writing OME-TIFF window by window, in any order."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import tifffile

from piddpm_runtime import __version__
from piddpm_runtime.io.files import atomic
from piddpm_runtime.io.scene import Channel, Scene

SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
PIXEL_TYPES = {"float32": "float", "uint16": "uint16"}
MODES = {  # The schema has no word for Airyscan or aperture correlation.
    "widefield": "WideField",
    "confocal": "LaserScanningConfocalMicroscopy",
    "spinning disk": "SpinningDiskConfocal",
    "slit confocal": "SlitScanConfocal",
    "TIRF": "TIRF",
    "two-photon": "MultiPhotonMicroscopy",
    "light sheet": "SPIM",
    "STED": "STED",
    "structured illumination": "StructuredIllumination",
    "single molecule": "SingleMoleculeImaging",
}
CLASSIC_BYTES = 2**32 - 2**26  # Larger files are BigTIFF.
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

Finished = Callable[[], Sequence[Scene]]  # The scenes again, with the records that they have once they are filled.


@dataclass(frozen=True)
class Blank:
    """The pixels of a scene that is yet to be written."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key]


@dataclass(frozen=True)
class TiffArray:
    """One uncompressed scene in an open file. It takes an integer for each leading axis, then two slices."""

    file: IO[bytes]
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: tuple) -> np.ndarray:
        *leading, rows, columns = key
        height, width = len(range(self.shape[-2])[rows]), self.shape[-1]
        first = int(np.ravel_multi_index((*leading, rows.start or 0, 0), self.shape))
        self.file.seek(self.start + first * self.dtype.itemsize)
        band = self.file.read(height * width * self.dtype.itemsize)
        return np.frombuffer(band, self.dtype).reshape(height, width)[:, columns]

    def __setitem__(self, key: tuple, block: np.ndarray) -> None:
        *leading, rows, columns = key
        first = int(np.ravel_multi_index((*leading, rows.start or 0, columns.start or 0), self.shape))
        block, width = np.ascontiguousarray(block, self.dtype), self.shape[-1]
        for row, run in enumerate([block] if block.shape[1] == width else block):
            self.file.seek(self.start + (first + row * width) * self.dtype.itemsize)
            self.file.write(run.data)


@contextmanager
def create(path: Path, scenes: Sequence[Scene], finished: Finished | None = None) -> Iterator[list[TiffArray]]:
    """Yield an array to fill for each scene. The file appears at `path` only if the block succeeds."""
    layouts = [(scene.pixels.shape, scene.pixels.dtype) for scene in scenes]
    size = sum(prod(shape[:-2]) * (prod(shape[-2:]) * dtype.itemsize + 512) for shape, dtype in layouts)
    description = ome_xml(scenes)
    with atomic(path) as partial, partial.open("w+b") as file:
        starts: list[int] = []
        with tifffile.TiffWriter(file, bigtiff=size > CLASSIC_BYTES, ome=False, shaped=False) as tiff:
            for (shape, dtype), scene in zip(layouts, scenes, strict=True):
                placed = tiff.write(
                    shape=(prod(shape[:-2]), *shape[-2:]),
                    dtype=dtype,
                    photometric="minisblack",
                    description=None if starts else description,
                    resolution=(1e4 / scene.pixel_um,) * 2 if scene.pixel_um else None,
                    resolutionunit="centimeter" if scene.pixel_um else None,
                    metadata=None,
                    returnoffset=True,
                )
                assert placed is not None
                starts.append(placed[0])
        yield [TiffArray(file, start, *layout) for start, layout in zip(starts, layouts, strict=True)]
        if finished and (final := ome_xml(finished())) != description:
            file.seek(0)
            tifffile.tiffcomment(file, final)


@contextmanager
def scratch(path: Path, scenes: Sequence[Scene]) -> Iterator[list[TiffArray]]:
    """Arrays as from `create`, on the disk that `path` will be on. They are gone after the block, or after a kill."""
    layouts = [(scene.pixels.shape, scene.pixels.dtype) for scene in scenes]
    starts = accumulate((prod(shape) * dtype.itemsize for shape, dtype in layouts), initial=0)
    with TemporaryFile(prefix=".piddpm-", dir=next(filter(Path.exists, path.absolute().parents))) as file:
        yield [TiffArray(file, start, *layout) for start, layout in zip(starts, layouts, strict=False)]


def write(path: Path, scenes: Sequence[Scene]) -> None:
    """Write scenes whose pixels are at hand, as float32."""
    blanks = [replace(scene, pixels=Blank(scene.pixels.shape, np.dtype("float32"))) for scene in scenes]
    with create(path, blanks) as arrays:
        for scene, array in zip(scenes, arrays, strict=True):
            for leading in np.ndindex(array.shape[:-2]):
                key = (*leading, slice(None), slice(None))
                array[key] = scene.pixels[key]


def ome_xml(scenes: Sequence[Scene], in_tiff: bool = True) -> bytes:
    """The scenes' description. Without `in_tiff` it points to no pages, as a Zarr store needs."""
    root, first_page = Element("OME", xmlns=SCHEMA, Creator=f"piddpm {__version__}"), 0
    instrument = _add(root, "Instrument", ID="Instrument:0")
    for number, scene in enumerate(scenes):
        optics, pages = scene.channels[0].optics, prod(scene.pixels.shape[:-2])
        _add(instrument, "Objective", ID=f"Objective:{number}", LensNA=optics.get("na"))
        image = _add(root, "Image", ID=f"Image:{number}", Name=scene.name)
        _add(image, "Description").text = json.dumps({"piddpm": scene.record})
        _add(image, "InstrumentRef", ID="Instrument:0")
        _add(image, "ObjectiveSettings", ID=f"Objective:{number}", RefractiveIndex=optics.get("immersion_index"))
        pixels = _add(
            image,
            "Pixels",
            ID=f"Pixels:{number}",
            DimensionOrder=scene.axes[::-1] + "".join(axis for axis in "ZCT" if axis not in scene.axes),
            Type=PIXEL_TYPES[scene.pixels.dtype.name],
            **{f"Size{axis}": scene.size(axis) for axis in "XYZCT"},
            PhysicalSizeX=scene.pixel_um,  # Micrometres, nanometres and seconds are the schema's default units.
            PhysicalSizeY=scene.pixel_um,
            PhysicalSizeZ=scene.z_step_um,
            TimeIncrement=scene.time_step_s,
        )
        for index, channel in enumerate(scene.channels):
            _add_channel(pixels, f"Channel:{number}:{index}", channel)
        if in_tiff:
            _add(pixels, "TiffData", IFD=first_page, PlaneCount=pages)
        else:
            _add(pixels, "MetadataOnly")
        first_page += pages
    return b'<?xml version="1.0" encoding="UTF-8"?>' + tostring(root)


def _add_channel(pixels: Element, identifier: str, channel: Channel) -> None:
    _add(
        pixels,
        "Channel",
        ID=identifier,
        Name=channel.name,
        SamplesPerPixel=1,
        AcquisitionMode=MODES.get(channel.instrument or ""),
        ContrastMethod="Brightfield" if channel.instrument == "transmitted light" else None,
        EmissionWavelength=channel.optics.get("emission_nm"),
        ExcitationWavelength=channel.optics.get("excitation_nm"),
        Color=int.from_bytes([*channel.colour, 255], signed=True) if channel.colour else None,
    )


def _add(parent: Element, tag: str, **attributes: Any) -> Element:
    known = {name: NOT_XML.sub(" ", str(value)) for name, value in attributes.items() if value is not None}
    return SubElement(parent, tag, known)
