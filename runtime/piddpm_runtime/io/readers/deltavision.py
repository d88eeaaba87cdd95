"""DeltaVision files, and the standard MRC files that they grew out of. Both hold plain sections after a header."""

import math
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import mrcfile
import numpy as np
from mrc.lenses import D as LENSES
from mrcfile.utils import data_dtype_from_header

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import objectives, raw, values
from piddpm_runtime.io.readers.stored import Index, StoredArray, check_size
from piddpm_runtime.io.scene import Channel

HEADER_BYTES = 1024
BYTE_ORDERS = {b"\xa0\xc0": "<", b"\xc0\xa0": ">"}  # By DeltaVision's mark, at byte 96.
PIXEL_TYPES = {0: "u1", 1: "i2", 2: "f4", 4: "c8", 5: "i2", 6: "u2", 7: "i4", 8: "f8"}
EXTENDED_TYPE = 100  # Its header also counts panels, and up to 12 wavelengths.
PLAIN_IMAGE_TYPES = (0, EXTENDED_TYPE)  # In the others, the sections are tilts, stereo pairs or positions.
# The order of the sections for each sequence code from 0, slowest axis first. A panel (P) is a stage position.
SEQUENCES = (
    *("PCTZ", "PTZC", "PTCZ", "TCPZ", "TPCZ", "TPZC", "ZTPC", "ZTCP"),
    *("ZCTP", "TCZP", "TZCP", "TZPC", "ZPTC", "ZPCT", "ZCPT"),
)
SECONDS, STAGE_X, STAGE_Y, EXCITATION = 1, 2, 3, 10  # Places among the floats that describe a section.
SECTION_RECORD = (8, 14)  # The integers, and the fewest floats, of softWoRx's record for each section.


class Header(NamedTuple):
    """The first kilobyte of a DeltaVision file."""

    content: bytes
    byte_order: str

    def at(self, offset: int, layout: str) -> tuple[Any, ...]:
        """The values at this byte, by a `struct` layout in the file's byte order."""
        return struct.unpack_from(self.byte_order + layout, self.content, offset)


def read(path: Path, handles: ExitStack) -> list[StoredArray]:
    """The one array of a DeltaVision or standard MRC file, with the top row first."""
    handle = handles.enter_context(path.open("rb"))
    content = raw.read_bytes(handle, 0, HEADER_BYTES)
    byte_order = BYTE_ORDERS.get(content[96:98])
    return [_deltavision(Header(content, byte_order), handle) if byte_order else _standard(path, handle)]


def _sections(
    handle: BinaryIO, start: int, axes: str, sizes: Sequence[int], plane: tuple[int, int], dtype: np.dtype
) -> StoredArray:
    """Both formats store the bottom row first. It is read last, as Bio-Formats and Fiji show it."""
    check_size(plane, math.prod(sizes))
    strides = (plane[1] * dtype.itemsize, dtype.itemsize)
    section_bytes = plane[0] * strides[0]
    raw.check_reaches(handle, start + math.prod(sizes) * section_bytes)

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        section = int(np.ravel_multi_index(index, sizes))
        from_bottom = slice(plane[0] - rows.stop, plane[0] - rows.start)
        return raw.read_window(handle, start + section * section_bytes, dtype, strides, from_bottom, columns)[::-1]

    return StoredArray(axes, sizes, plane, dtype, read_plane)


def _standard(path: Path, handle: BinaryIO) -> StoredArray:
    with mrcfile.open(path, header_only=True, permissive=True) as file:  # Older files lack the "MAP" mark.
        header = file.header
    sections = int(header.nz)
    depth = int(header.mz) if header.ispg > 400 else sections  # Space groups from 401 are stacks of volumes.
    if depth < 1 or sections % depth:
        raise InputError("its header is not that of an MRC or DeltaVision image.")
    axes, sizes = "QZ" if header.ispg else "QQ", [sections // depth, depth]
    start, plane = HEADER_BYTES + int(header.nsymbt), (int(header.ny), int(header.nx))
    height, width, z_step = (values.micrometres(header.cella[axis] / header[f"m{axis}"], "angstrom") for axis in "yxz")
    stored = _sections(handle, start, axes, sizes, plane, data_dtype_from_header(header))
    return replace(stored, pixel_um=(height, width), z_step_um=z_step)


def _deltavision(header: Header, handle: BinaryIO) -> StoredArray:
    width, height, sections, pixel_type = header.at(0, "4i")
    dx, dy, dz = header.at(40, "3f")
    (record_bytes,), (image_type, lens_number) = header.at(92, "i"), header.at(160, "2h")
    if pixel_type not in PIXEL_TYPES:
        raise InputError(f"its pixels are of type {pixel_type}, not intensities.")
    dtype = np.dtype(header.byte_order + PIXEL_TYPES[pixel_type])
    check_size((height, width), sections)
    raw.check_reaches(handle, HEADER_BYTES + record_bytes + sections * height * width * dtype.itemsize)
    lengths, records = _lengths(header), _records(header, handle)
    if lengths["P"] == 1:
        lengths = _with_visited_points(lengths, records)
    records = _by_axis(records, lengths, "CTPZ")[:, :, 0, 0]  # Of the first panel and slice.

    lens = LENSES.get(lens_number, {})
    objective = objectives.optics(lens.get("name"), lens.get("lensNA"), media=[lens.get("immersion")])
    waves = header.at(198, "5h") + (header.at(676, "7h") if image_type == EXTENDED_TYPE else ())
    channels = [
        Channel(optics=objective | values.optics(emission_nm=wave, excitation_nm=record[EXCITATION]))
        for wave, record in zip(waves, records[:, 0], strict=False)
    ]
    axes = "".join(lengths) if image_type in PLAIN_IMAGE_TYPES else "".join(lengths).replace("Z", "Q")
    return replace(
        _sections(handle, HEADER_BYTES + record_bytes, axes, list(lengths.values()), (height, width), dtype),
        channels={"C": channels},
        pixel_um=(dy, dx),
        z_step_um=abs(dz),
        time_step_s=float(records[0, -1, SECONDS] - records[0, 0, SECONDS]) / max(lengths["T"] - 1, 1),
        deconvolved=b"DECON" in header.content,  # softWoRx adds a title for each process.
    )


def _lengths(header: Header) -> dict[str, int]:
    """The length of each axis, in the order of the sections."""
    (sections,), (image_type,) = header.at(8, "i"), header.at(160, "h")
    (times, sequence), (channels,) = header.at(180, "Hh"), header.at(196, "H")
    (more_times,), (panels,) = header.at(852, "i"), header.at(880, "i")
    if image_type != EXTENDED_TYPE or not 0 <= panels <= sections:  # Other software leaves titles in these bytes.
        more_times, panels = 0, 0
    if more_times > 0 and times in (0, 0xFFFF):
        times = more_times
    lengths = {"T": times or 1, "C": channels or 1, "P": panels or 1}
    lengths["Z"], remainder = divmod(sections, math.prod(lengths.values()))
    if remainder:
        raise InputError(f"its {sections} sections do not divide into its channels, time points and panels.")
    if not 0 <= sequence < len(SEQUENCES):
        if sections not in lengths.values():
            raise InputError(f"the order of its sections (code {sequence}) is not known. Export it as OME-TIFF.")
        sequence = 0
    return {axis: lengths[axis] for axis in SEQUENCES[sequence]}


def _records(header: Header, handle: BinaryIO) -> np.ndarray:
    """The floats that describe each section, or zeros if there are none."""
    (sections,), (record_bytes,), (integers, floats) = header.at(8, "i"), header.at(92, "i"), header.at(128, "2h")
    size = 4 * sections * (integers + floats)
    if integers != SECTION_RECORD[0] or floats < SECTION_RECORD[1] or record_bytes < size:
        return np.broadcast_to(0.0, (sections, SECTION_RECORD[1]))
    content = raw.read_bytes(handle, HEADER_BYTES, size)
    return np.frombuffer(content, header.byte_order + "f4").reshape(sections, -1)[:, integers:]


def _by_axis(records: np.ndarray, lengths: dict[str, int], axes: str) -> np.ndarray:
    return np.moveaxis(records.reshape(*lengths.values(), -1), [list(lengths).index(axis) for axis in axes], range(4))


def _with_visited_points(lengths: dict[str, int], records: np.ndarray) -> dict[str, int]:
    """Older files store the points that the stage visits in turn as time points. Those are taken out as panels.

    A stage that follows a cell is told apart: it does not come round again, and does not move on a grid.
    """
    places = _by_axis(records, lengths, "TPCZ")[:, 0, 0, 0][:, [STAGE_X, STAGE_Y]]
    points = len(np.unique(places, axis=0))
    rounds, remainder = divmod(len(places), points)
    on_grid = points == len(np.unique(places[:, 0])) * len(np.unique(places[:, 1]))
    if remainder or not np.array_equal(places[points:], places[:-points]) or not (rounds > 1 or on_grid):
        return lengths
    order = "".join(lengths).replace("P", "").replace("T", "TP")
    return {axis: (lengths | {"T": rounds, "P": points})[axis] for axis in order}
