"""An array that records what is done to it."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper

from piddpm_export.tracing.graph import Graph
from piddpm_runtime.arrays import Symbolic

# The only types that every provider computes in. Wider floats become single, and narrower integers wide.
TYPES = {"b": np.dtype(bool), "i": np.dtype(np.int64), "u": np.dtype(np.int64), "f": np.dtype(np.float32)}
FAR = 2**31 - 1  # Past the end of any axis.

RULES: dict[Any, Callable] = {}  # How each numpy function is recorded.
COMPLEX_RULES: dict[Any, Callable] = {}


class Recording(Symbolic, NDArrayOperatorsMixin):
    """Takes over numpy's functions and operators."""

    __hash__ = object.__hash__
    is_complex = False

    def __array_function__(self, function: Any, types: Any, arguments: Sequence, keywords: dict) -> Any:
        in_parts = any(x.is_complex if isinstance(x, Recording) else isinstance(x, complex) for x in arguments)
        rules = COMPLEX_RULES if in_parts else RULES
        if function not in rules:
            raise NotImplementedError(f"numpy.{function.__name__} cannot be traced. Add a rule for it.")
        # The functions that make an array from nothing are told of the trace only by `like`.
        return rules[function](
            *arguments, **keywords, **({"like": self} if function in (np.arange, np.asarray) else {})
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **keywords: Any) -> Any:
        if method != "__call__":
            raise NotImplementedError(f"numpy.{ufunc.__name__}.{method} cannot be traced.")
        result = self.__array_function__(ufunc, (), inputs, keywords)
        if out is None or not isinstance(out[0], Traced) or not out[0].ndim:  # `+=` makes a new number, as in Python.
            return result
        out[0][...] = result
        return out[0]

    def __bool__(self) -> bool:
        raise TypeError("Traced code cannot branch on a value or a length. Use `choose` or `surely`.")

    def __array__(self, *arguments: Any, **keywords: Any) -> np.ndarray:
        raise TypeError("A traced array has no values, so only numpy's own functions can take it.")


def _method(function: Any) -> Callable:
    return lambda self, *arguments, **keywords: function(self, *arguments, **keywords)


class Traced(Recording):
    """A value in a graph. Each of its `lengths` is an int, a traced number, or None for the graph to look up.

    A slice is a copy, and not a view.
    """

    def __init__(self, graph: Graph, name: str, dtype: Any, lengths: Iterable[Any]) -> None:
        self.graph, self.name, self.dtype, self.lengths = graph, name, np.dtype(dtype), tuple(lengths)
        self.terms: tuple[Traced, Traced] | None = None  # If it is a sum.

    sum, mean, min, max = map(_method, (np.sum, np.mean, np.min, np.max))
    any, all, clip = map(_method, (np.any, np.all, np.clip))
    T = mT = property(lambda self: np.moveaxis(self, -1, -2))
    real, imag = property(copy), property(np.zeros_like)
    ndim = property(lambda self: len(self.lengths))
    size = property(lambda self: prod(self.shape))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(
            self.then("Shape", dtype=np.int64, lengths=[self.ndim])[axis] if length is None else length
            for axis, length in enumerate(self.lengths)
        )

    def then(self, operator: str, *others: Any, dtype: Any = None, lengths: Any = None, **attributes: Any) -> "Traced":
        """The result of an operator whose first input is this. Its type and shape are the same unless given."""
        names = [traced(value, self.graph).name for value in (self, *others)]
        name = self.graph.node(operator, *names, **attributes)[0]
        return Traced(self.graph, name, dtype or self.dtype, self.lengths if lengths is None else lengths)

    def copy(self) -> "Traced":
        return copy(self)

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        dtype = TYPES[np.dtype(dtype).kind]
        if dtype == self.dtype:
            return self.copy()
        return self.then("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, *shape: Any) -> "Traced":
        shape = tuple(shape[0]) if isinstance(shape[0], tuple | list) else shape
        lengths = [n if isinstance(n, Traced) else int(n) if n >= 0 else None for n in shape]
        return self.then("Reshape", vector(shape), lengths=lengths)

    def __getitem__(self, key: Any) -> "Traced":
        key, result, axis = key if isinstance(key, tuple) else (key,), self.copy(), 0
        if sum(np.ndim(item) > 0 for item in key) > 1:
            raise NotImplementedError("Only one axis at a time can be indexed by an array.")
        for item in key:
            if item is Ellipsis:
                axis += self.ndim - sum(other is not None for other in key) + 1
            elif item is None:
                lengths = (*result.lengths[:axis], 1, *result.lengths[axis:])
                result, axis = result.then("Unsqueeze", [axis], lengths=lengths), axis + 1
            elif isinstance(item, slice):
                result, axis = result._sliced(item, axis), axis + 1
            else:
                result, axis = np.take(result, item, axis), axis + np.ndim(item)
        return result

    def __setitem__(self, key: Any, values: "Traced") -> None:
        if not all(item is Ellipsis or _takes_all(item) for item in (key if isinstance(key, tuple) else (key,))):
            raise NotImplementedError("Only a whole traced array can be assigned to. Use numpy.where.")
        self.name, self.terms = values.astype(self.dtype).name, None

    def __iter__(self) -> Any:
        return (self[place] for place in range(self.lengths[0]))

    def _sliced(self, part: slice, axis: int) -> "Traced":
        if _takes_all(part):
            return self
        step, lengths = part.step or 1, list(self.lengths)
        start = part.start if part.start is not None else 0 if step > 0 else -1
        stop = part.stop if part.stop is not None else FAR if step > 0 else -FAR
        known = not any(value is None or isinstance(value, Traced) for value in (start, stop, lengths[axis]))
        lengths[axis] = len(range(lengths[axis])[part]) if known else None
        return self.then("Slice", vector([start]), vector([stop]), [axis], [step], lengths=lengths)


def traced(value: Any, graph: Graph) -> Traced:
    """A plain array or number as a constant of the graph."""
    if isinstance(value, Traced):
        return value
    values = np.asarray(value)
    values = values.astype(TYPES[values.dtype.kind])
    return Traced(graph, graph.constant(values), values.dtype, values.shape)


def together(*values: Any) -> list[Traced]:
    """All as traced arrays, of the widest type among them."""
    graph = next(value.graph for value in values if isinstance(value, Traced))
    kinds = [value.dtype.kind if isinstance(value, Traced) else np.asarray(value).dtype.kind for value in values]
    dtype = TYPES[max(kinds, key="buif".index)]
    return [v.astype(dtype) if isinstance(v, Traced) else traced(np.asarray(v, dtype), graph) for v in values]


def vector(numbers: Sequence[Any]) -> Any:
    """Plain or traced integers as one array."""
    if any(isinstance(number, Traced) for number in numbers):
        return np.concat([n[None] if isinstance(n, Traced) else np.array([n]) for n in numbers])
    return np.array(numbers, np.int64)


def broadcast(*shapes: Sequence[Any]) -> list[Any]:
    """Along each axis, the best known of the lengths that are not 1."""

    def vagueness(length: Any) -> int:
        return 2 if length is None else 1 if isinstance(length, Traced) else 3 if length == 1 else 0

    return [min(lengths, key=vagueness) for lengths in zip_longest(*map(reversed, shapes), fillvalue=1)][::-1]


def _takes_all(item: Any) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step is None
