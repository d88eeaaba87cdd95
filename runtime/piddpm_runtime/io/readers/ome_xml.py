"""The calibration, optics and channels in OME-XML."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import instruments, objectives, values
from piddpm_runtime.io.readers.stored import MAX_CHANNELS, StoredArray
from piddpm_runtime.io.scene import Channel

MODULO_AXES = {"lambda": "E", "tile": "P", "angle": "P", "other": "Q"}


def parse(xml: str | bytes) -> Element:
    """The root, with tags freed of the namespace that each version of the schema changes."""
    root = ElementTree.fromstring(xml)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def pixels_of(image: Element) -> Element:
    """An image's Pixels element, which it must have."""
    pixels = image.find("Pixels")
    if pixels is None:
        raise InputError("its OME metadata describes no pixels.")
    return pixels


def described(stored: StoredArray, ome: Element, image: Element) -> StoredArray:
    """`stored`, with all that the XML says about `image`."""
    pixels = pixels_of(image)
    lens, settings = _objective(ome, image)
    objective, magnification = objectives.described(lens, settings), lens.get("NominalMagnification")
    channels = [_channel(channel, objective, magnification) for channel in pixels.findall("Channel")]
    height, width, z_step = (
        values.micrometres(
            pixels.get(f"PhysicalSize{axis}", "").lstrip("-"), pixels.get(f"PhysicalSize{axis}Unit", "µm")
        )
        for axis in "YXZ"
    )
    return replace(
        stored,
        channels={**stored.channels, "C": channels},
        name=image.get("Name"),
        pixel_um=(height, width),
        z_step_um=z_step,
        time_step_s=_time_step(pixels),
        record=_record(image.findtext("Description", "")),
    )


def unfolded(ome: Element, image: Element, grid: dict[str, int]) -> tuple[list[str], list[int], list[Channel]]:
    """The axes and sizes once Modulo annotations have split Z, C and T, and the steps of a spectral axis."""
    linked = {reference.get("ID") for reference in image.iter("AnnotationRef")}
    notes = [note for note in ome.iterfind("StructuredAnnotations/XMLAnnotation") if note.get("ID") in linked]
    axes, sizes, spectrum = [], [], []
    for axis, size in grid.items():
        axes.append(axis)
        sizes.append(size)
        for along in (along for note in notes for along in note.iter(f"ModuloAlong{axis}")):
            kind = along.get("Type", "other")
            start, step = float(along.get("Start", 0)), float(along.get("Step", 1))
            labels = [label.text for label in along.iter("Label")]
            count = len(labels) or round((float(along.attrib["End"]) - start) / step) + 1
            if sizes[-1] % count:
                raise InputError(f"its {kind} axis does not divide its {axis} axis.")
            sizes[-1] //= count
            axes.append(MODULO_AXES.get(kind, kind))
            sizes.append(count)
            if kind == "lambda":
                steps: list[Any] = labels or [start + step * at for at in range(min(count, MAX_CHANNELS))]
                emissions = (values.nanometres(value, along.get("Unit")) for value in steps)
                spectrum = [Channel(optics=values.optics(emission_nm=emission)) for emission in emissions]
    return axes, sizes, spectrum


def _objective(ome: Element, image: Element) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """The fields of the objective in use, and of its settings."""
    settings = image.find("ObjectiveSettings")
    stated = {} if settings is None else settings.attrib
    lenses = [lens.attrib for lens in ome.iterfind("Instrument/Objective")]
    return values.chosen(lenses, "ID", stated.get("ID")), stated


def _channel(channel: Element, objective: dict[str, float], magnification: str | None) -> Channel:
    emission, excitation = (
        values.nanometres(channel.get(name), channel.get(f"{name}Unit", "nm"))
        for name in ("EmissionWavelength", "ExcitationWavelength")
    )
    optics = objective | values.optics(emission_nm=emission, excitation_nm=excitation)
    instrument = instruments.described(channel.attrib, excitation, emission)
    # A disk lies in the objective's image plane. A point scanner magnifies further, by a factor that is not stated.
    if instrument == "spinning disk":
        diameter = values.micrometres(channel.get("PinholeSize"), channel.get("PinholeSizeUnit", "µm"))
        optics |= instruments.pinhole(diameter, magnification, optics)
    rgba = channel.get("Color")
    colour = values.colour(int(rgba) >> 8) if rgba else None
    return Channel(channel.get("Name") or channel.get("Fluor"), colour, instrument, optics)


def _time_step(pixels: Element) -> float | None:
    """TimeIncrement, or else the mean interval between the time stamps of the first slice and channel."""
    if stated := values.seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")):
        return stated
    planes = pixels.findall("Plane[@TheZ='0'][@TheC='0'][@TheT][@DeltaT]")
    if len(planes) < 2:
        return None
    stamps = sorted((int(plane.attrib["TheT"]), float(plane.attrib["DeltaT"])) for plane in planes)
    (first, start), (last, end) = stamps[0], stamps[-1]
    return values.seconds((end - start) / max(last - first, 1), planes[0].get("DeltaTUnit", "s"))


def _record(description: str) -> dict[str, Any] | None:
    """piddpm's record. Other software puts free text here."""
    try:
        content = json.loads(description)
    except ValueError:
        return None
    record = content.get("piddpm") if isinstance(content, dict) else None
    return record if isinstance(record, dict) else None
