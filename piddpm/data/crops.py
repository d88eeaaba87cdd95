"""Square crops, each flipped and turned in one of eight ways."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from piddpm.data.tensors import columns
from piddpm_runtime.arrays import Region


class Crop(NamedTuple):
    """Where a crop starts in a flattened plane, and how far its next row and its next column lie."""

    start: int
    down: int
    across: int

    @classmethod
    def random(cls, shape: tuple[int, ...], size: int, rng: np.random.Generator) -> Self:
        """Anywhere in a plane of this shape, and any way round."""
        height, width = shape
        y, x, way = rng.integers([height - size + 1, width - size + 1, 8]).tolist()
        y, down = (y + size - 1, -width) if way & 1 else (y, width)
        x, across = (x + size - 1, -1) if way & 2 else (x, 1)
        return cls(y * width + x, across, down) if way & 4 else cls(y * width + x, down, across)


def random_crop(plane: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Of a plane on the host. A small one is mirrored to size."""
    plane = at_least(plane, size)
    crop, steps = Crop.random(plane.shape, size, rng), np.arange(size)
    return plane.take(crop.start + crop.down * steps[:, None] + crop.across * steps)


def random_window(shape: tuple[int, ...], size: int, rng: np.random.Generator) -> Region:
    """A square anywhere in a plane of this shape, cut short where the plane is smaller."""
    return tuple(slice(start, start + size) for start in rng.integers([max(n - size, 0) + 1 for n in shape]).tolist())


def at_least(plane: np.ndarray, size: int) -> np.ndarray:
    """The plane, mirrored outward until neither side is shorter than `size`."""
    lacking = [max(size - n, 0) for n in plane.shape]
    return np.pad(plane, [(n // 2, n - n // 2) for n in lacking], "symmetric") if any(lacking) else plane


def cropped(planes: Tensor, crops: Sequence[Crop], size: int) -> Tensor:
    """One crop for each image of (N, C, Y, X), all in a few operations on their device."""
    start, down, across = columns(crops, planes.device)
    steps = torch.arange(size, device=planes.device)
    places = (start + down * steps[:, None] + across * steps).flatten(2).expand(-1, planes.shape[1], -1)
    return planes.flatten(2).gather(2, places).unflatten(2, (size, size))
