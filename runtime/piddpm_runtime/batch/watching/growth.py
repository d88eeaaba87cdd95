"""Telling a file that has only grown from another image under the same name.

A file has grown if every pixel that it held is still there. Zeros at the end of a plane may be room for later pixels.
"""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from piddpm_runtime.io.scene import Scene

BAND_PIXELS = 2**26  # A larger plane is read in bands of rows.
MOST_RUNS = 64  # Keeps a record small. Past it, zeros are pixels like any other.

Extent = tuple[int, ...]  # Whole rows, then further rows up to a column: (rows, all rows, columns). () is all.


class Contents(NamedTuple):
    """What a file held, in a form for its result's record."""

    shapes: Sequence[Sequence[int]]  # Of its scenes.
    extents: Sequence[Sequence[int]]  # A count of bands in a row, then the extent that was written of each.
    sha256: str  # Of the pixels within those.

    @classmethod
    def of(cls, scenes: Sequence[Scene]) -> "Contents":
        """Read every pixel of the scenes."""
        shapes, digest = [list(scene.pixels.shape) for scene in scenes], hashlib.sha256()
        runs: list[list[int]] = []
        for band in _bands(scenes, shapes):
            extent = list(_written(band)) if len(runs) < MOST_RUNS else []
            _add(digest, band, extent)
            if not runs or runs[-1][1:] != extent:
                runs.append([0, *extent])
            runs[-1][0] += 1
        return cls(shapes, runs, digest.hexdigest())

    @property
    def is_blank(self) -> bool:
        """Whether no pixel had been written yet."""
        return all(extent == [0, 0, 0] for _, *extent in self.extents)

    def is_within(self, scenes: Sequence[Scene]) -> bool:
        """Whether these scenes hold it all, in the same places."""
        pairs = zip(scenes, self.shapes, strict=False)
        if len(scenes) < len(self.shapes) or not all(_has_room(scene.pixels.shape, shape) for scene, shape in pairs):
            return False
        digest = hashlib.sha256()
        extents = chain.from_iterable(repeat(extent, count) for count, *extent in self.extents)
        for band, extent in zip(_bands(scenes, self.shapes), extents, strict=True):
            _add(digest, band, extent)
        return digest.hexdigest() == self.sha256


def _has_room(shape: Sequence[int], earlier: Sequence[int]) -> bool:
    if len(shape) != len(earlier):
        shape, earlier = ((prod(each[:-2]), *each[-2:]) for each in (shape, earlier))
    return all(now >= then for now, then in zip(shape, earlier, strict=True))


def _bands(scenes: Sequence[Scene], shapes: Sequence[Sequence[int]]) -> Iterator[np.ndarray]:
    """The part of each scene that has the given shape. If it has gained an axis, that is its first planes."""
    for scene, (*leading, height, width) in zip(scenes, shapes, strict=False):
        own, step = scene.pixels.shape[:-2], max(BAND_PIXELS // width, 1)
        for index in islice(np.ndindex(tuple(leading) if len(own) == len(leading) else own), prod(leading)):
            for top in range(0, height, step):
                yield np.asarray(scene.pixels[*index, slice(top, min(top + step, height)), slice(0, width)])


def _written(band: np.ndarray) -> Extent:
    """How far a writer of rows or of tiles may have come."""
    if band[-1, -1]:
        return ()
    all_rows = _reach(band.any(axis=1))
    columns = _reach(band[all_rows - 1])
    rows = _reach(band[:, columns:].any(axis=1))
    height, width = band.shape
    unwritten = (height - rows) * width - (all_rows - rows) * columns
    return (rows, all_rows, columns) if unwritten >= width else ()  # A dim image often ends in a few true zeros.


def _reach(values: ArrayLike) -> int:
    """The length without the zeros at the end."""
    return int(np.flatnonzero(values).max(initial=-1)) + 1


def _add(digest: "hashlib._Hash", band: np.ndarray, extent: Sequence[int]) -> None:
    rows, all_rows, columns = extent or (len(band), 0, 0)
    for part in (band[:rows], band[rows:all_rows, :columns]):
        digest.update(np.ascontiguousarray(part).data)
