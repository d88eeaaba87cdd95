"""DeltaVision files, and the standard MRC files that they grew out of. Both hold plain sections after a header."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import mrc
import mrcfile
import numpy as np
from mrc.lenses import D as LENSES
from mrcfile.utils import data_dtype_from_header

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import raw, values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import Index, Stored, check_size
from piddpm_runtime.io.scene import Channel

HEADER_BYTES = 1024
PLAIN_IMAGE_TYPES = (0, 100)  # In the others, the sections are tilts, stereo pairs or positions.
SECTION_RECORD = (8, 14)  # The integers, and the fewest floats, of softWoRx's record for each section.


def read(path: Path, handles: ExitStack) -> list[Stored]:
    handle = handles.enter_context(path.open("rb"))
    raw.check_reaches(handle, HEADER_BYTES)
    return [_deltavision(path, handle) if mrc.DVFile.is_supported_file(str(path)) else _standard(path, handle)]


def _sections(
    handle: BinaryIO, start: int, axes: str, sizes: Sequence[int], plane: tuple[int, int], dtype: np.dtype
) -> Stored:
    check_size(plane, math.prod(sizes))
    strides = (plane[1] * dtype.itemsize, dtype.itemsize)
    section_bytes = plane[0] * strides[0]
    raw.check_reaches(handle, start + math.prod(sizes) * section_bytes)

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        section = int(np.ravel_multi_index(index, sizes))
        return raw.read_window(handle, start + section * section_bytes, dtype, strides, rows, columns)

    return Stored(axes, sizes, plane, dtype, read_plane)


def _standard(path: Path, handle: BinaryIO) -> Stored:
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


def _deltavision(path: Path, handle: BinaryIO) -> Stored:
    try:
        file = mrc.DVFile(path)
    except ValueError as error:  # From mapping more sections than there are.
        raise cut_short() from error
    file.close()
    header = file.hdr
    lengths = {"T": header.nt or 1, "C": header.nc or 1, "Z": header.nz}
    if math.prod(lengths.values()) != header.n_sections:
        raise InputError(f"its {header.n_sections} sections do not divide into its channels and time points.")
    order = header.sequence_order
    sizes = [lengths[axis] for axis in order]

    def recorded(field: str, **at: int) -> float:
        if not file.ext_hdr or header.n_ints != SECTION_RECORD[0] or header.n_floats < SECTION_RECORD[1]:
            return 0
        section = np.ravel_multi_index([at.get(axis, 0) for axis in order], sizes)
        return getattr(file.ext_hdr.frame(int(section)), field)

    lens = LENSES.get(header.lens_num, {})
    objective = values.optics(na=lens.get("lensNA"), immersion_index=values.immersion_index(lens.get("immersion")))
    waves = (header.wave1, header.wave2, header.wave3, header.wave4, header.wave5)[: lengths["C"]]
    channels = [
        Channel(optics=objective | values.optics(emission_nm=wave, excitation_nm=recorded("exWavelen", C=at)))
        for at, wave in enumerate(waves)
    ]
    intervals = lengths["T"] - 1
    axes = order if header.img_type in PLAIN_IMAGE_TYPES else order.replace("Z", "Q")
    stored = _sections(
        handle, HEADER_BYTES + header.ext_hdr_len, axes, sizes, (header.height, header.width), file.dtype
    )
    return replace(
        stored,
        channels={"C": channels},
        pixel_um=(header.dy, header.dx),
        z_step_um=abs(header.dz),
        time_step_s=(recorded("timeStampSeconds", T=intervals) - recorded("timeStampSeconds")) / (intervals or 1),
        deconvolved=b"DECON" in raw.read_bytes(handle, 0, HEADER_BYTES),  # softWoRx adds a title for each process.
    )
