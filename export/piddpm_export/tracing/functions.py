"""numpy's functions, in ONNX operators that both the CUDA and the DirectML providers have."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from piddpm_export.tracing.traced import RULES, Traced, broadcast, together, traced, vector


def rule(*functions: Any) -> Callable[[Callable], Callable]:
    """Register how these numpy functions are recorded."""

    def register(recorder: Callable) -> Callable:
        RULES.update(dict.fromkeys(functions, recorder))
        return recorder

    return register


def _each(operator: str, *values: Any, dtype: Any = None) -> Traced:
    first, *others = arrays = together(*values)
    return first.then(operator, *others, dtype=dtype, lengths=broadcast(*(array.lengths for array in arrays)))


def _single(value: Any) -> Any:
    return value.astype(np.float32) if isinstance(value, Traced) else np.asarray(value, np.float32)


def _in_floats(operator: str, *values: Any) -> Traced:
    return _each(operator, *map(_single, values))


PLAIN = {np.multiply: "Mul", np.maximum: "Max", np.minimum: "Min", np.negative: "Neg", np.abs: "Abs", np.sign: "Sign"}
LOGIC = {np.bitwise_and: "And", np.bitwise_or: "Or", np.invert: "Not"}
FLOATS = {
    np.divide: "Div",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.tanh: "Tanh",
    np.cos: "Cos",
    np.sin: "Sin",
}
TESTS = {np.equal: "Equal", np.less: "Less", np.less_equal: "LessOrEqual", np.isnan: "IsNaN"}
TESTS |= {np.greater: "Greater", np.greater_equal: "GreaterOrEqual"}

RULES.update({function: partial(_each, operator) for function, operator in (PLAIN | LOGIC).items()})
RULES.update({function: partial(_in_floats, operator) for function, operator in FLOATS.items()})
RULES.update({function: partial(_each, operator, dtype=bool) for function, operator in TESTS.items()})
RULES.update(
    {
        np.not_equal: lambda a, b: ~(a == b),
        np.conj: Traced.copy,
        np.square: lambda x: x * x,
        np.hypot: lambda a, b: np.sqrt(a * a + b * b),
        np.remainder: lambda a, b: a - a // b * b,  # DirectML has no Mod for 64 bits.
        np.ndim: lambda x: x.ndim,
        np.reshape: Traced.reshape,
        np.matrix_transpose: lambda x: x.mT,
        np.flip: lambda x, axis: x[_along(x, axis, slice(None, None, -1))],
        np.repeat: lambda x, count, axis: np.take(x, _arange(x.shape[axis] * count, like=x) // count, axis),
        np.stack: lambda arrays, axis=0: np.concat([x[_along(x, axis % (x.ndim + 1), None)] for x in arrays], axis),
        np.asarray: lambda values, like: traced(values, like.graph),
        np.zeros_like: lambda x, dtype=None: _expanded(traced(np.zeros((), dtype or x.dtype), x.graph), x.shape),
        np.ones_like: lambda x, dtype=None: _expanded(traced(np.ones((), dtype or x.dtype), x.graph), x.shape),
        np.count_nonzero: lambda mask: mask.sum(),
        np.any: lambda mask, axis=None, keepdims=False: _single(mask).max(axis, keepdims=keepdims) > 0,
        np.all: lambda mask, axis=None: _single(mask).min(axis) > 0,
        np.sort: lambda x, axis=-1: _sorted(x, axis)[0],
        np.argmax: lambda x: _sorted(-x.reshape(-1), 0)[1][0],
        np.argsort: lambda x, axis=-1, kind=None: _sorted(x, axis)[1],
    }
)


@rule(np.add)
def _add(first: Any, second: Any) -> Traced:
    first, second = together(first, second)
    total = _each("Add", first, second)
    total.terms = first, second
    return total


@rule(np.subtract)
def _subtract(first: Any, second: Any) -> Traced:
    # A window's length is (start + length) − start, and must not come to depend on where the window lies.
    first, second = together(first, second)
    if first.terms and first.dtype.kind == "i" and not second.ndim and first.terms[0].name == second.name:
        return first.terms[1]
    return _each("Sub", first, second)


@rule(np.floor_divide)
def _floor_divide(first: Any, second: Any) -> Traced:
    """For integers that are not negative: ONNX rounds toward zero."""
    return _each("Div", first, second)


@rule(np.power)
def _power(base: Any, exponent: Any) -> Traced:
    if isinstance(exponent, int) and exponent >= 1:  # Products are faster, and right for a negative base on any GPU.
        return base.copy() if exponent == 1 else base * _power(base, exponent - 1)
    return np.sqrt(base) if isinstance(exponent, float) and exponent == 0.5 else _in_floats("Pow", base, exponent)


@rule(np.clip)
def _clip(x: Traced, min: Any = None, max: Any = None) -> Any:
    above = x if min is None else np.maximum(x, min)
    return above if max is None else np.minimum(above, max)


@rule(np.where)
def _where(condition: Any, value: Any, otherwise: Any) -> Traced:
    graph = next(x.graph for x in (condition, value, otherwise) if isinstance(x, Traced))
    condition, (value, otherwise) = traced(condition, graph), together(traced(value, graph), otherwise)
    lengths = broadcast(condition.lengths, value.lengths, otherwise.lengths)
    return condition.then("Where", value, otherwise, dtype=value.dtype, lengths=lengths)


@rule(np.copyto)
def _copy_to(target: Traced, source: Any, where: Any) -> None:
    target[...] = _where(where, source, target)


@rule(np.matmul)
def _matmul(first: Any, second: Any) -> Traced:
    first, second = together(_single(first), _single(second))
    outer = [*first.lengths[-2:-1], *(second.lengths[-1:] if second.ndim > 1 else [])]
    return first.then("MatMul", second, lengths=broadcast(first.lengths[:-2], second.lengths[:-2]) + outer)


def _reduced(operator: str, x: Traced, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Traced:
    axes = list(range(x.ndim)) if axis is None else [int(each) % x.ndim for each in np.atleast_1d(axis)]
    lengths = [1 if each in axes else n for each, n in enumerate(x.lengths) if keepdims or each not in axes]
    if x.dtype == bool:  # A count, for which floats are the fastest.
        return _reduced(operator, _single(x), axis, keepdims=keepdims).astype(int)
    return x.then(operator, axes, lengths=lengths, keepdims=int(keepdims))


REDUCTIONS = {np.sum: "ReduceSum", np.mean: "ReduceMean", np.min: "ReduceMin", np.max: "ReduceMax"}
RULES.update({function: partial(_reduced, operator) for function, operator in REDUCTIONS.items()})


@rule(np.concat)
def _concat(arrays: Sequence[Any], axis: int = 0) -> Traced:
    first, *others = arrays = together(*arrays)
    lengths, along = broadcast(*(x.lengths for x in arrays)), [x.lengths[axis] for x in arrays]
    lengths[axis] = sum(along) if all(isinstance(n, int) for n in along) else None
    return first.then("Concat", *others, lengths=lengths, axis=axis) if others else first


@rule(np.take)
def _take(table: Traced, places: Any, axis: int) -> Traced:
    places, axis = traced(places, table.graph), axis % table.ndim
    lengths = (*table.lengths[:axis], *places.lengths, *table.lengths[axis + 1 :])
    return table.then("Gather", places, lengths=lengths, axis=axis)


@rule(np.moveaxis)
def _moveaxis(x: Traced, source: int, destination: int) -> Traced:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.then("Transpose", lengths=[x.lengths[axis] for axis in order], perm=order)


@rule(np.diff)
def _diff(x: Traced, n: int = 1, axis: int = -1) -> Traced:
    for _ in range(n):
        x = x[_along(x, axis, slice(1, None))] - x[_along(x, axis, slice(None, -1))]
    return x


@rule(np.arange)
def _arange(length: Any, like: Traced) -> Traced:
    return traced(0, like.graph).then("Range", length, 1, lengths=[length])


@rule(np.broadcast_to)
def _expanded(x: Traced, shape: Sequence[Any]) -> Traced:
    return x.then("Expand", vector(shape), lengths=shape)


def _sorted(x: Traced, axis: int) -> tuple[Traced, Traced]:
    """The values and their places. Equal values keep their order."""
    count = traced(vector([x.shape[axis]]), x.graph)
    values, places = x.graph.node("TopK", x.name, count.name, outputs=2, axis=axis, largest=0)
    return Traced(x.graph, values, x.dtype, x.lengths), Traced(x.graph, places, np.int64, x.lengths)


def _along(x: Traced, axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis if axis >= 0 else axis + x.ndim), item)
