"""Leica LIF. Its XML gives the byte step of every axis and the byte offset of every channel."""

import re
from contextlib import ExitStack
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from liffile import LifFile

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import leica, raw, values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import MAX_CHANNELS, Index, StoredArray
from piddpm_runtime.io.scene import Channel

X, Y, Z, T, EMISSION, ROTATION, EXCITATION, MOSAIC = "1", "2", "3", "4", "5", "6", "9", "10"
AXES = {Z: "Z", T: "T", EMISSION: "E", EXCITATION: "E", ROTATION: "P", MOSAIC: "P"}
DECONVOLVED = re.compile(r"_(Lng|[SL]VCC)(_|$)")  # What Lightning and Thunder add to the name of their result.


def read(path: Path, handles: ExitStack) -> list[StoredArray]:
    """An array for each image of a Leica project."""
    file = handles.enter_context(LifFile(path))
    if file.xml_element.find(".//Data/SingleMoleculeDetection[@IsImage='true']") is not None:
        raise InputError("it holds photon arrival times (FLIM). Export the intensity images on their own.")
    # liffile's own list of images keeps only one of those that share a name.
    return [
        _stored(file, element, image, memory.attrib["MemoryBlockID"])
        for element in file.xml_element.iter("Element")
        for image in element.iterfind("Data/Image")
        for memory in element.iterfind("Memory[@Size!='0']")
    ]


def _stored(file: LifFile, element: Element, image: Element, block_id: str) -> StoredArray:
    name = element.get("Name", "")
    described = sorted(image.iter("DimensionDescription"), key=lambda axis: -int(axis.attrib["BytesInc"]))
    axes = {axis.attrib["DimID"]: axis for axis in described}
    if len(axes) < len(described) or any(key not in axes or _length(axes[key]) < 2 for key in (X, Y)):
        raise InputError(f"its series {name} is a line or depth scan, not an image in X and Y.")
    y, x = axes.pop(Y), axes.pop(X)
    samples = sorted(image.iterfind("ImageDescription/Channels/ChannelDescription"), key=leica.colour_order)
    dtype = values.agreed(map(_dtype, samples))
    if dtype is None:
        raise InputError(f"the channels of its series {name} differ in pixel type. Export them one by one.")
    starts = [int(sample.attrib["BytesInc"]) for sample in samples]
    *strides, down, across = (int(axis.attrib["BytesInc"]) for axis in (*axes.values(), y, x))
    extent = (
        sum((_length(axis) - 1) * int(axis.attrib["BytesInc"]) for axis in described) + max(starts) + dtype.itemsize
    )
    block = file.memory_blocks.get(block_id)
    if block is None or block.size < extent:
        raise cut_short(f"the pixels of its series {name}")
    raw.check_reaches(file.filehandle, block.offset + extent)

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        start = block.offset + starts[index[-1]] + sum(at * step for at, step in zip(index[:-1], strides, strict=True))
        return raw.read_window(file.filehandle, start, dtype, (down, across), rows, columns)

    spectra = {key: _spectrum(image, axes[key]) for key in (EMISSION, EXCITATION) if key in axes}
    if len(spectra) > 1:
        raise InputError(f"its series {name} sweeps both emission and excitation. Export one sweep of it.")
    return StoredArray(
        [*(AXES.get(key, "Q") for key in axes), "C"],
        [*map(_length, axes.values()), len(samples)],
        (_length(y), _length(x)),
        dtype,
        read_plane,
        {"C": leica.channels(image, samples), "E": next(iter(spectra.values()), [])},
        name=name,
        pixel_um=(values.micrometres(*_step(y)), values.micrometres(*_step(x))),
        z_step_um=values.micrometres(*_step(axes[Z])) if Z in axes else None,
        time_step_s=values.seconds(*_step(axes[T])) if T in axes else None,
        deconvolved=bool(DECONVOLVED.search(name)),
    )


def _dtype(sample: Element) -> np.dtype:
    size = next(size for size in (1, 2, 4, 8) if int(sample.attrib["Resolution"]) <= 8 * size)
    return np.dtype(f"<{'f' if sample.get('DataType') == '1' else 'u'}{size}")


def _length(axis: Element) -> int:
    return int(axis.attrib["NumberOfElements"])


def _step(axis: Element) -> tuple[float, str | None]:
    """The step and its unit. Length runs from the centre of the first element to that of the last."""
    intervals = _length(axis) - 1
    return abs(float(axis.get("Length", 0))) / intervals if intervals else 0, axis.get("Unit")


def _spectrum(image: Element, axis: Element) -> list[Channel]:
    """The steps of a wavelength sweep. An emission sweep is listed by the lower edge of each band."""
    is_emission = axis.get("DimID") == EMISSION
    sweep = image.find(".//LambdaDefinition")
    half_band = float(sweep.get("LambdaDetectionBandWidth", 0)) / 2 if is_emission and sweep is not None else 0
    origin, length = float(axis.get("Origin", 0)), float(axis.get("Length", 0))
    steps = np.linspace(origin, origin + length, min(_length(axis), MAX_CHANNELS))
    wavelengths = [start + half_band for step in steps if (start := values.nanometres(step, axis.get("Unit")))]
    if not is_emission:
        return [Channel(f"{nm:g} nm", optics=values.optics(excitation_nm=nm)) for nm in wavelengths]
    return [
        Channel(f"{nm:g} nm", optics=values.optics(emission_nm=nm) | leica.sweep_pinhole(image, nm))
        for nm in wavelengths
    ]
