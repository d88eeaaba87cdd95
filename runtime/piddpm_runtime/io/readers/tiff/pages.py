"""The pixels of one TIFF page, read only as far as a window needs."""

from itertools import product

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFrame, TiffPage

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import raw
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import RGB, check_size
from piddpm_runtime.io.scene import Channel

Page = TiffPage | TiffFrame
GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)


def pixel_type(page: TiffPage) -> np.dtype:
    """The page's type of pixel, which numpy must have."""
    if page.dtype is None:
        raise InputError(f"its {page.bitspersample}-bit pixel type is not supported.")
    return page.dtype


def samples(page: TiffPage) -> tuple[Channel, ...]:
    """The samples of a pixel that hold light: all but a last, interleaved alpha."""
    from_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_rgb = page.photometric == PHOTOMETRIC.RGB or from_jpeg
    if not is_rgb and page.photometric not in GREY:
        raise InputError("its colours are neither grey nor RGB. Export it as one of those.")
    count = page.samplesperpixel
    if page.shaped[-1] > 1 and page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
        count -= 1
    return (*(RGB if is_rgb else ()), *[Channel()] * count)[:count]


def check_whole(page: Page) -> None:
    """Refuse a page whose strips or tiles are absent, or reach past the end of the file."""
    size = page.parent.filehandle.size
    if not all(0 < at < at + count <= size for at, count in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise cut_short()


def read_sample(page: TiffPage, first: TiffPage, sample: int, rows: slice, columns: slice) -> np.ndarray:
    """A window of one sample, interleaved or not, of a page that must be like the `first` of its image."""
    if (page.shaped, page.dtype) != (first.shaped, first.dtype):
        raise InputError("its planes differ in size or type.")
    layer, sample = divmod(sample, page.shaped[-1])
    return read_window(page, layer, rows, columns)[..., sample]


def read_window(page: Page, layer: int, rows: slice, columns: slice) -> np.ndarray:
    """Rows, columns and interleaved samples. `layer` counts separate samples and slices.

    In an uncompressed file it may run on past the page, as ImageJ's large stacks do.
    """
    key = page.keyframe
    assert key is not None
    if not key.is_final:
        return _decode(page, key, layer, rows, columns)
    _, _, height, width, depth = key.shaped
    dtype = np.dtype((pixel_type(key).newbyteorder(page.parent.byteorder), (depth,)))
    if not page.dataoffsets[0]:
        raise cut_short()
    start = page.dataoffsets[0] + layer * height * width * dtype.itemsize
    return raw.read_window(
        page.parent.filehandle, start, dtype, (width * dtype.itemsize, dtype.itemsize), rows, columns
    )


def _decode(page: Page, key: TiffPage, layer: int, rows: slice, columns: slice) -> np.ndarray:
    """Decode the strips or tiles that the window touches."""
    _, slices, height, width, depth = key.shaped
    deep, tall, wide = (key.tiledepth, key.tilelength, key.tilewidth) if key.is_tiled else (1, key.rowsperstrip, width)
    check_size((tall, wide))
    plane, z = divmod(layer, slices)
    first = plane * -(-slices // deep) + z // deep
    down, across = -(-height // tall), -(-width // wide)
    window = np.empty((rows.stop - rows.start, columns.stop - columns.start, depth), pixel_type(key))
    for (row, to_rows, from_rows), (column, to_columns, from_columns) in product(
        _overlaps(rows, tall), _overlaps(columns, wide)
    ):
        number = (first * down + row) * across + column
        if number >= len(page.dataoffsets) or not page.dataoffsets[number] or not page.databytecounts[number]:
            raise cut_short()
        data = raw.read_bytes(page.parent.filehandle, page.dataoffsets[number], page.databytecounts[number])
        segment = key.decode(data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0]
        assert segment is not None
        window[to_rows, to_columns] = segment[z % deep, from_rows, from_columns]
    return window


def _overlaps(wanted: slice, step: int) -> list[tuple[int, slice, slice]]:
    """Each segment that `wanted` touches: its number, and their overlap within `wanted` and within the segment."""
    found = []
    for start in range(wanted.start // step * step, wanted.stop, step):
        low, high = max(start, wanted.start), min(start + step, wanted.stop)
        found.append((start // step, slice(low - wanted.start, high - wanted.start), slice(low - start, high - start)))
    return found
