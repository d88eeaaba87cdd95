"""One pass over all the planes of an image or series, which keeps only what a survey needs of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import isqrt, prod
from typing import Any, NamedTuple, Self

import numpy as np

from piddpm_runtime.arrays import LAST, Array, Region, Symbolic, single
from piddpm_runtime.estimation.gaps import find_gaps
from piddpm_runtime.estimation.inpainting import bridged
from piddpm_runtime.estimation.noise import BLOCK, NoiseLevels, block_means, darkest_level, lowest, noise_levels
from piddpm_runtime.estimation.signal import CELL, detail_around, side_around
from piddpm_runtime.parallel import in_order
from piddpm_runtime.run import Run

PIECE_PIXELS = 2**20  # Small planes are taken together, up to this many pixels.
LARGEST_PIECE, LONGEST_SIDE = 2**26, 2**14  # A larger plane is taken in parts.
EXCERPTS, EXCERPT_SIDE = 4, 448
WIDE_BLOCK = 32  # Pixels over which the background is averaged.


class Excerpt(NamedTuple):
    """The part of a plane around its densest detail, with NaN for what was not measured."""

    counts: Array
    detail: float
    plane: int
    region: Region
    centre: tuple[int, ...]  # Of the detail, in the plane.


class Totals(NamedTuple):
    """For each pixel, over the planes in which it was measured."""

    sum: np.ndarray
    highest: np.ndarray
    planes: np.ndarray | int


class Piece(NamedTuple):
    """The planes, and the part of each, that are swept together."""

    planes: range
    region: Region


@dataclass(frozen=True)
class Sweep:
    """What some planes hold. Those of different planes add up, in any order."""

    floor: Array  # The darkest mean of a small square.
    background: Array  # That of a wide one, which noise hardly lowers.
    levels: NoiseLevels
    excerpts: tuple[Excerpt, ...]
    pixels: int
    missing: Array  # Counts of pixels.
    saturated: Array
    totals: Totals | None

    @classmethod
    def of(cls, planes: Sequence[Any], run: Run = Run()) -> "Sweep":
        """Each plane is an array that takes two slices. Only this thread reads them."""
        parts, totalled = pieces(len(planes), planes[0].shape), has_totals(len(planes), planes[0].shape)

        def tasks() -> Iterator[Callable]:
            for piece in parts:
                run.stop_if_cancelled()
                read = [np.asarray(planes[number][piece.region]) for number in piece.planes]
                yield partial(cls.of_piece, np.stack(read) if len(read) > 1 else read[0][None], piece, totalled)

        large = prod(planes[0].shape) > 8 * PIECE_PIXELS
        return reduce(cls.__add__, in_order(tasks(), 1 if large else min(run.threads, len(parts), 4)))

    @classmethod
    def of_piece(cls, pixels: np.ndarray, piece: Piece, totalled: bool = False) -> Self:
        """From a piece's pixels, (N, Y, X). For one plane, it can be traced."""
        counts, missing, saturated = single(pixels), np.intp(0), np.intp(0)
        measured = counts
        if gaps := find_gaps(counts):
            missing, saturated = map(np.count_nonzero, gaps)
            # Scattered gaps would otherwise spoil every square.
            measured, counts = np.where(gaps.either, np.float32("nan"), counts), bridged(counts, gaps.either)
        means = block_means(counts)
        floor, wide = darkest_level(counts, means), lowest(block_means(means, WIDE_BLOCK // BLOCK))
        levels, excerpts = noise_levels(counts, means), _excerpts(measured, detail_around(counts), piece)
        totals = _totals(single(pixels), gaps.missing if gaps else None) if totalled else None
        return cls(floor, wide, levels, excerpts, pixels.size, missing, saturated, totals)

    def __add__(self, other: "Sweep") -> "Sweep":
        # A repeated plane has the same detail, and would only crowd out others.
        excerpts = {excerpt.detail: excerpt for excerpt in reversed(self.excerpts + other.excerpts)}
        first, second = self.totals, other.totals
        return Sweep(
            min(self.floor, other.floor),
            min(self.background, other.background),
            self.levels.joined(other.levels),
            tuple(excerpts[detail] for detail in sorted(excerpts, reverse=True)[:EXCERPTS]),
            self.pixels + other.pixels,
            self.missing + other.missing,
            self.saturated + other.saturated,
            Totals(first.sum + second.sum, np.maximum(first.highest, second.highest), first.planes + second.planes)
            if first and second
            else None,
        )


def pieces(count: int, shape: tuple[int, ...]) -> list[Piece]:
    """The parts in which `count` planes are swept."""
    splits = [-(-length // isqrt(LARGEST_PIECE)) if _is_huge(shape) else 1 for length in shape]
    sides = [
        [slice(n * length // parts, (n + 1) * length // parts) for n in range(parts)]
        for length, parts in zip(shape, splits, strict=True)
    ]
    step = max(PIECE_PIXELS // prod(shape), 1)
    groups = (range(start, min(start + step, count)) for start in range(0, count, step))
    return [Piece(planes, region) for planes in groups for region in product(*sides)]


def has_totals(count: int, shape: tuple[int, ...]) -> bool:
    """Whether there are enough planes to show which pixels always read high, and memory for their totals."""
    return count > 2 and not _is_huge(shape)


def _is_huge(shape: tuple[int, ...]) -> bool:
    return prod(shape) > LARGEST_PIECE or max(shape) > LONGEST_SIDE


def _totals(counts: np.ndarray, missing: np.ndarray | None) -> Totals:
    if missing is None:
        return Totals(counts.sum(axis=0), counts.max(axis=0), len(counts))
    measured = ~missing
    highest = counts.max(axis=0, where=measured, initial=-LAST)
    return Totals(counts.sum(axis=0, where=measured), highest, measured.sum(axis=0, dtype=np.int32))


def _excerpts(counts: np.ndarray, detail: np.ndarray, piece: Piece) -> tuple[Excerpt, ...]:
    excerpts = []
    columns, detail = detail.shape[2], detail.reshape(detail.shape[0], -1)
    most = detail.max(axis=1)
    distinct = [0] if isinstance(counts, Symbolic) else np.unique(-most, return_index=True)[1].tolist()
    for plane in distinct[:EXCERPTS]:
        cell = np.argmax(detail[plane])
        centre = (cell // columns * CELL + CELL // 2, cell % columns * CELL + CELL // 2)
        part = [side_around(*axis, EXCERPT_SIDE) for axis in zip(centre, counts.shape[1:], strict=True)]
        region = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(piece.region, part, strict=True))
        place = tuple(side.start + offset for side, offset in zip(piece.region, centre, strict=True))
        excerpts.append(Excerpt(counts[plane][*part].copy(), most[plane], piece.planes[plane], region, place))
    return tuple(excerpts)
