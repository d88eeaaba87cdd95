"""Looking at the pixels around each pixel, in arrays (..., Y, X). All of it can be traced."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Array, Symbolic, counting

Places = tuple[Any, ...]


def over_squares(combine: Callable, values: Array, side: int) -> Array:
    """`combine`, such as `np.minimum`, over each whole square. The result is `side − 1` shorter in Y and X."""
    covered = 1
    while covered < side:
        step = min(covered, side - covered)
        values = combine(values[..., step:, :], values[..., :-step, :])
        values, covered = combine(values[..., step:], values[..., :-step]), covered + step
    return values


def extended(values: Array, reach: int) -> Array:
    """With each edge repeated `reach` times."""
    values = np.concat([values[..., :1, :]] * reach + [values] + [values[..., -1:, :]] * reach, axis=-2)
    return np.concat([values[..., :1]] * reach + [values] + [values[..., -1:]] * reach, axis=-1)


def around(combine: Callable, values: Array, reach: int) -> Array:
    """`combine` over the pixels within `reach` of each."""
    return over_squares(combine, extended(values, reach), 2 * reach + 1)


def grown(mask: Array, reach: int = 1) -> Array:
    """The mask, dilated by a square."""
    return around(np.bitwise_or, mask, reach)


def places_of(mask: np.ndarray) -> Places:
    """An index that takes in every masked pixel. A trace, whose shapes cannot depend on values, takes in all."""
    if isinstance(mask, Symbolic):
        return (slice(None),) * mask.ndim
    return np.unravel_index(np.flatnonzero(mask), mask.shape)  # Far faster than `nonzero` in 2D.


def cross(plane: np.ndarray, places: Places, distance: int) -> list[np.ndarray]:
    """The pixels above, below, left and right of each place. Past an edge, the opposite one stands in."""
    (y, x), (up, down), (left, right) = places, *(_either_side(length, distance) for length in plane.shape)
    return [plane[up[y], x], plane[down[y], x], plane[y, left[x]], plane[y, right[x]]]


def mean_of(four: list[np.ndarray]) -> np.ndarray:
    """Of the pixels that `cross` gives."""
    return ((four[0] + four[1]) + (four[2] + four[3])) / 4


@lru_cache(maxsize=64)
def _either_side(length: int, distance: int) -> tuple[Array, Array]:
    before, after = counting(length) - distance, counting(length) + distance
    return (
        np.where(before < 0, np.minimum(after, length - 1), before),
        np.where(after >= length, np.maximum(before, 0), after),
    )
