"""What code shared between numpy and torch needs beyond the array API."""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_array

Array: TypeAlias = Any  # A numpy array or a torch tensor.

TINY = 1e-20  # Keeps 0/0 finite, and lies far below any measured value.


def namespace(array: Array) -> Any:
    """The array's own functions. numpy 2 follows the standard itself, and is faster without the wrapper."""
    return np if is_numpy_array(array) else array_namespace(array)


def constant(values: Any, like: Array) -> Array:
    """`values` in single precision, in the library and on the device of `like`."""
    values = np.asarray(values)
    single = values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)
    return namespace(like).asarray(single, device=device(like))
