"""Cutting slices into overlapping patches, their gradient features, and putting patches back together."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg


@dataclass(frozen=True)
class Patches:
    """Squares of `side` voxels, `stride` apart. The features also see `neighbours` slices above and below."""

    side: int = 8
    stride: int = 2
    neighbours: int = 2

    def cut(self, volumes: np.ndarray, neighbours: int) -> np.ndarray:
        """A view of (..., Z, Y, X) as (..., Z, row, column, slice, y, x). Edges are mirrored, so all are covered."""
        margin, leading = self.side - self.stride, [(0, 0)] * (volumes.ndim - 3)
        lateral = [(margin, margin + -length % self.stride) for length in volumes.shape[-2:]]
        padded = np.pad(volumes, [*leading, (0, 0), *lateral], "symmetric")
        padded = np.pad(padded, [*leading, (neighbours, neighbours), (0, 0), (0, 0)], "edge")
        windows = sliding_window_view(padded, (2 * neighbours + 1, self.side, self.side), (-3, -2, -1))
        return windows[..., :: self.stride, :: self.stride, :, :, :]

    def blend(self, patches: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """A slice from its (row, column, y, x) patches: their mean where they overlap, centres counting most."""
        taper = np.sin(np.pi * (np.arange(self.side) + 0.5) / self.side) ** 2 * 2 * self.stride / self.side
        rows, columns, margin = *(self.stride * count for count in patches.shape[:2]), self.side - self.stride
        plane = np.zeros((rows + margin, columns + margin), np.float32)
        for y, x in np.ndindex(self.side, self.side):
            share = float(taper[y] * taper[x])
            plane[y : y + rows : self.stride, x : x + columns : self.stride] += share * patches[:, :, y, x]
        return plane[margin : margin + shape[0], margin : margin + shape[1]]

    def gradients(self) -> np.ndarray:
        """The matrix from a flattened patch to its first and second differences along y and x, and first along z.

        Differences far from the patch's middle count less. An even patch has none, and so gets no detail.
        """
        shape = (2 * self.neighbours + 1, self.side, self.side)
        voxels, features = np.eye(prod(shape)).reshape(-1, *shape), []
        for axis, order in ((1, 1), (2, 1), (3, 1), (2, 2), (3, 2)):
            differences = np.diff(voxels, order, axis) / order
            places = np.indices(differences.shape[1:]).T - (np.array(differences.shape[1:]) - 1) / 2
            nearness = np.exp(-0.5 * ((places / shape * 3) ** 2).sum(axis=-1)).T
            features.append((differences * nearness).reshape(len(voxels), -1))
        # A rotation of the features keeps their lengths and angles, and takes a fifth of the numbers.
        return linalg.qr(np.concatenate(features, axis=1).T, mode="economic")[1].T.astype(np.float32)
