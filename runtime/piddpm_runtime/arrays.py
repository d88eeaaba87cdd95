"""What code shared between numpy, torch and an export's trace needs beyond the array API."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

from piddpm_runtime.errors import InputError

Array: TypeAlias = Any  # A numpy array, a torch tensor, or a `Symbolic` array.
Region: TypeAlias = tuple[slice, ...]  # A part of an array, with a start and a stop along each axis.

TINY = 1e-20  # Keeps 0/0 finite, and lies far below any measured value.
LAST = np.float32(1e37)  # Sorts after every measured value.


class Symbolic:
    """An array, a number or a length that has no value yet. Export passes these to record what numpy is asked to do.

    Code that they pass through cannot branch on them. It uses `choose`, and `surely` for its short cuts.
    """


def namespace(array: Array) -> Any:
    """The array's own functions. numpy 2 follows the standard itself, and is faster without the wrapper."""
    return np if isinstance(array, Symbolic) or is_numpy_array(array) else array_namespace(array)


def constant(values: Any, like: Array) -> Array:
    """`values` in single precision, in the library and on the device of `like`."""
    if isinstance(values, Symbolic):
        return values
    values = np.asarray(values)
    values = values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)
    return values if isinstance(like, Symbolic) else namespace(like).asarray(values, device=device(like))


def surely(condition: Any) -> bool:
    """Whether a condition is known to hold. What it skips must give the same result, because a trace never skips."""
    return not isinstance(condition, Symbolic) and bool(condition)


def choose(condition: Any, value: Any, otherwise: Any) -> Any:
    """One of two numbers. In a trace, NaN stands for None."""
    if isinstance(condition, Symbolic):
        return np.where(condition, value, np.nan if otherwise is None else otherwise)  # type: ignore[call-overload]
    return value if condition else otherwise


def number(value: Any) -> Any:
    """A Python float, which unlike numpy's own does not widen the arrays that it meets."""
    return value if isinstance(value, Symbolic) else float(value)


def counting(length: Any) -> Array:
    """0, 1, ..., length − 1."""
    return np.arange(length, like=length) if isinstance(length, Symbolic) else np.arange(length)  # type: ignore[call-overload]


def take(table: Array, places: Array, axis: int = 0) -> Array:
    """`np.take`, which by itself would not notice symbolic places in a plain table."""
    return np.take(np.asarray(table, like=places) if isinstance(places, Symbolic) else table, places, axis)  # type: ignore[call-overload]


def region_of(shape: Sequence[Any]) -> Region:
    """The whole of an array of this shape."""
    return tuple(slice(0, length) for length in shape)


def shape_of(region: Region) -> tuple[Any, ...]:
    """Of the array that a region cuts out."""
    return tuple(side.stop - side.start for side in region)


def moved(region: Region, origin: Sequence[Any]) -> Region:
    """The region, shifted by `origin` in Y and X."""
    starts = [shift + side.start for shift, side in zip(origin, region[-2:], strict=True)]
    return *region[:-2], *(slice(start, start + n) for start, n in zip(starts, shape_of(region[-2:]), strict=True))


def single(image: np.ndarray) -> np.ndarray:
    """The image as float32. A value too large for that becomes infinite."""
    if isinstance(image, Symbolic):
        return image
    with np.errstate(over="ignore"):
        return np.asarray(image, np.float32)


def finite(image: np.ndarray) -> np.ndarray:
    """The image as float32, for a job that has no way around a pixel that is not a number."""
    values = single(image)
    if image.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        raise InputError("The image has pixels that are NaN or infinite. Replace them, or crop them away.")
    return values
