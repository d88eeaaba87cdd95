"""Complex arithmetic, which ONNX lacks, on pairs of real arrays. The transfer function of a lopsided PSF needs it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from piddpm_export.tracing.traced import COMPLEX_RULES, Recording


class Complex(Recording):
    """A traced array as its real and imaginary parts, since ONNX computes in real numbers."""

    is_complex = True

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    T = property(lambda self: Complex(self.real.T, self.imag.T))

    def __getitem__(self, key: Any) -> "Complex":
        return Complex(self.real[key], self.imag[key])


def _is_complex(value: Any) -> bool:
    return isinstance(value, Complex | complex)


def _add(a: Any, b: Any) -> Complex:
    return Complex(
        a.real + b.real, a.imag + b.imag if _is_complex(a) and _is_complex(b) else (a if _is_complex(a) else b).imag
    )


def _product(times: Callable) -> Callable:
    def product(a: Any, b: Any) -> Complex:
        if not _is_complex(a):
            return Complex(times(a, b.real), times(a, b.imag))
        if not _is_complex(b):
            return Complex(times(a.real, b), times(a.imag, b))
        return Complex(times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real))

    return product


COMPLEX_RULES.update(
    {
        np.add: _add,
        np.subtract: lambda a, b: _add(a, -b),
        np.negative: lambda a: Complex(-a.real, -a.imag),
        np.multiply: _product(np.multiply),
        np.matmul: _product(np.matmul),
        np.divide: lambda a, b: a * np.conj(b) / abs(b) ** 2 if _is_complex(b) else Complex(a.real / b, a.imag / b),
        np.conj: lambda a: Complex(a.real, -a.imag),
        np.abs: lambda a: np.hypot(a.real, a.imag),
    }
)
