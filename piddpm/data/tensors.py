"""Numbers for the training device: copies of the host's, and random ones."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

CPU = torch.device("cpu")


def on_device(values: ArrayLike, device: torch.device) -> Tensor:
    """A copy as float32, or as int64 if they are integers. The host does not wait for a GPU to take it."""
    array = np.asarray(values)
    tensor = torch.from_numpy(np.ascontiguousarray(array, np.int64 if array.dtype.kind in "iu" else np.float32))
    return tensor.to(device, non_blocking=device.type == "cuda", copy=True)


def columns(rows: ArrayLike, device: torch.device) -> Sequence[Tensor]:
    """A table with a row for each image, in one copy. Each column is (N, 1, 1, 1), so that it broadcasts."""
    return on_device(np.transpose(rows), device)[..., None, None, None].unbind()


class TorchRandom:
    """A `Random` for the tensors on a device, which follows from its seed alone.

    With `portable`, the numbers are drawn on the CPU, so that they do not depend on the device.
    """

    def __init__(self, seed: tuple[int, ...], device: torch.device, portable: bool = False) -> None:
        self._device, self._source = device, device if device.type == "cuda" and not portable else CPU
        self._generator = torch.Generator(self._source)
        self._generator.manual_seed(int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]))

    def poisson(self, mean: Tensor, /) -> Tensor:
        """A count for each mean."""
        return torch.poisson(mean.to(self._source), self._generator).to(self._device)

    def standard_normal(self, shape: tuple[int, ...], dtype: torch.dtype, /) -> Tensor:
        """Independent values."""
        return torch.randn(shape, generator=self._generator, dtype=dtype, device=self._source).to(self._device)
