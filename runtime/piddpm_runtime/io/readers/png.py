"""PNG. Pillow reads the header, and imagecodecs the pixels, since Pillow cuts 16-bit colour to 8 bits."""

from contextlib import ExitStack
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import raw, values
from piddpm_runtime.io.readers.stored import RGB, Index, StoredArray

DEPTH_AND_TYPE = 24  # Where the header gives the bits of a sample, then the colour type.
HAS_COLOUR = 2  # A bit of the colour type.


def read(path: Path, handles: ExitStack) -> list[StoredArray]:
    """The one plane, with its colours as samples and without alpha."""
    handle = handles.enter_context(path.open("rb"))
    header = PngImageFile(handle)
    if header.is_animated:
        raise InputError("it is an animation. Export its frames as a TIFF stack.")
    bits, colour_type = raw.read_bytes(handle, DEPTH_AND_TYPE, 2)
    samples = RGB if colour_type & HAS_COLOUR else ()
    dtype = np.dtype(bool if header.mode == "1" else np.uint16 if bits == 16 else np.uint8)
    width, height = (values.pixel_from_resolution(dpi, "inch") for dpi in header.info.get("dpi", (0, 0)))

    @cache
    def decoded() -> np.ndarray:
        handle.seek(0)
        return np.atleast_3d(imagecodecs.png_decode(handle.read()))

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        return decoded()[rows, columns, index[0]]

    handles.callback(decoded.cache_clear)
    return [
        StoredArray(
            "S", [len(samples) or 1], header.size[::-1], dtype, read_plane, {"S": samples}, pixel_um=(height, width)
        )
    ]
