"""TIFF as ImageJ and Fiji save it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import TiffFile

from piddpm_runtime.io.readers import values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import StoredArray, check_size
from piddpm_runtime.io.readers.tiff import imagej_info, plain


def read(tiff: TiffFile) -> StoredArray:
    """The hyperstack, with ImageJ's calibration and any optics that it kept from the original file."""
    stated = tiff.imagej_metadata or {}
    page = tiff.pages.first
    check_size(page.shaped[2:4], math.prod(stated.get(axis, 1) for axis in ("frames", "slices", "channels")))
    series = tiff.series[0]
    # When planes are missing, tifffile falls back on the pages that it can find.
    if series.kind != "imagej" or series.size < stated.get("images", 1) * page.imagelength * page.imagewidth:
        raise cut_short("its planes")
    stored = plain.from_series(series)
    count = stored.length(stored.along("C"))
    labels = stated.get("Labels", [])
    channels = imagej_info.channels(str(stated.get("Info", "")), [labels] if isinstance(labels, str) else labels, count)
    if len(colours := _colours(stated, page.colormap)) == count:
        channels = [replace(channel, colour=colour) for channel, colour in zip(channels, colours, strict=True)]
    unit = stated.get("unit")
    return replace(
        stored,
        channels={**stored.channels, "C": channels},
        pixel_um=plain.pixel_size(page, (stated.get("yunit", unit), unit) if unit else None),
        z_step_um=values.micrometres(str(stated.get("spacing")).lstrip("-"), stated.get("zunit", unit)),
        time_step_s=values.seconds(stated.get("finterval"), stated.get("tunit", "s")),
    )


def _colours(stated: dict[str, Any], palette: np.ndarray | None) -> list[tuple[int, int, int]]:
    """The brightest entry of each look-up table. A TIFF palette has 16 bits."""
    tables = np.reshape(stated.get("LUTs", [] if palette is None else palette[:, -256:] >> 8), (-1, 3, 256))
    return [(red, green, blue) for red, green, blue in tables[..., -1].tolist()]
