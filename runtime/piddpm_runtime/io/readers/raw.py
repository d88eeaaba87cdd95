"""Uncompressed pixels, read rather than mapped, so that memory does not grow with the file."""

import os
from typing import Protocol

import numpy as np

from piddpm_runtime.io.readers.access import cut_short


class Handle(Protocol):
    """An open binary file, or what a library wraps one in."""

    def seek(self, offset: int, whence: int = ..., /) -> int:
        """Move, and return the new position."""

    def read(self, size: int, /) -> bytes:
        """Up to `size` bytes."""


def check_reaches(handle: Handle, end: int) -> None:
    """Refuse a file of fewer than `end` bytes."""
    if handle.seek(0, os.SEEK_END) < end:
        raise cut_short()


def read_bytes(handle: Handle, start: int, count: int) -> bytes:
    """Exactly `count` bytes, from byte `start`."""
    check_reaches(handle, start + count)
    handle.seek(start)
    return handle.read(count)


def read_window(
    handle: Handle, start: int, dtype: np.dtype, strides: tuple[int, int], rows: slice, columns: slice
) -> np.ndarray:
    """Part of the plane at byte `start`, whose rows and columns lie `strides` bytes apart."""
    down, across = strides
    height, width = rows.stop - rows.start, columns.stop - columns.start
    first = start + rows.start * down + columns.start * across
    data = read_bytes(handle, first, (height - 1) * down + (width - 1) * across + dtype.itemsize)
    return np.ndarray((height, width), dtype, data, strides=strides)
