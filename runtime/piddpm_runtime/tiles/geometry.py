"""Cutting an image into tiles that overlap enough to leave no seams."""

from collections.abc import Sequence
from itertools import product
from math import ceil, isqrt, prod
from typing import NamedTuple, Self

from scipy.fft import next_fast_len

from piddpm_runtime.arrays import Region

HALVED_PIXELS = 360**2  # Below this, the overlap would cost about as much as the second core saves.


class Tile(NamedTuple):
    """A `core` of the image to restore, and the `window` around it that is read to do so."""

    core: Region
    window: Region

    @property
    def inner(self) -> Region:
        """The core's place in the window."""
        return tuple(slice(c.start - w.start, c.stop - w.start) for c, w in zip(self.core, self.window, strict=True))

    def upscaled(self, factor: int) -> Self:
        """The same tile on a grid that is finer in Y and X."""
        return type(self)(
            *((*part[:-2], *(slice(s.start * factor, s.stop * factor) for s in part[-2:])) for part in self)
        )


def holds(region: Region, point: Sequence[int]) -> bool:
    """Whether a y and an x lie in a region."""
    return all(side.start <= place < side.stop for side, place in zip(region[-2:], point, strict=True))


def core_sizes(shape: Sequence[int], largest: int, stride: int, halve: bool = True) -> list[int]:
    """For a plane. With `halve`, one that would be a single large tile becomes two, so that two cores can share it."""
    sizes = [core_size(length, largest, stride) for length in shape]
    if halve and sizes == list(shape) and prod(shape) >= HALVED_PIXELS:
        axis = int(shape[1] > shape[0])
        sizes[axis] = core_size(shape[axis], shape[axis] - 1, stride)
    return sizes


def core_size(length: int, largest: int, stride: int) -> int:
    """The size of the fewest equal cores that cover an axis, as a multiple of `stride`."""
    # A whole axis cannot be stretched to a length that transforms quickly, but its two halves can.
    if 256 < length <= largest and _largest_factor(length) > 64:
        largest = length - 1
    return min(ceil(length / ceil(length / largest) / stride) * stride, length)


def tiles(shape: Sequence[int], cores: Sequence[int], halos: Sequence[int], strides: Sequence[int]) -> list[Tile]:
    """Cores on a regular grid. Windows reach at least a halo further, and start at a multiple of the stride."""
    axes = [_spans(*axis) for axis in zip(shape, cores, halos, strides, strict=True)]
    return [Tile(*zip(*spans, strict=True)) for spans in product(*axes)]


def _spans(length: int, size: int, halo: int, stride: int) -> list[tuple[slice, slice]]:
    spans = []
    for start in range(0, length, size):
        stop, reach = min(start + size, length), ceil(halo / stride) * stride
        margins = range(reach, reach + 3 * stride, stride)
        windows = [slice(max(start - before, 0), min(stop + after, length)) for before in margins for after in margins]
        spans.append((slice(start, stop), min(windows, key=_cost)))
    return spans


def _cost(window: slice) -> float:
    """A length with a large prime factor is slower to transform."""
    length = window.stop - window.start
    return length * (1 if next_fast_len(length) == length else 1.15)


def _largest_factor(number: int) -> int:
    """Of its prime factors."""
    smallest = next((n for n in range(2, isqrt(number) + 1) if number % n == 0), None)
    return _largest_factor(number // smallest) if smallest else number
