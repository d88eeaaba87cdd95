"""From a volume to a light field's rectified frame, and back.

Over the grid of lenslets the projection is a convolution, so at each frequency it is one matrix, from a lenslet's
voxels to its pixels. The PSF's mirror symmetries make that matrix real in the basis of `_waves`, and the same for
±fy and ±fx: an eighth of the numbers that complex spectra would need.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from piddpm_runtime.errors import InputError

USUAL_BYTES = 2**30  # Of the matrices. A frame that would need more is done in tiles.
MOST_BYTES = 2**32


@dataclass(frozen=True)
class TileSpan:
    """Along one axis, the lenslets that a tile reads and those that it writes."""

    read: range
    written: range


class Projector:
    """The linear map from (..., Z, Y, X) volumes to (..., Y, X) frames, and its exact adjoint.

    Args:
        kernels: For each depth, those of one eighth of the views, as `all_views` takes them.
        views: Pixels across a lenslet.
        per_lenslet: Voxels across a lenslet.
        lenslets: Rows and columns of them.
        periodic: Light that leaves one edge enters at the other, as if the volume had no end.
        core: The most lenslets that a tile writes along each axis. Tiles have smaller matrices. None is one tile.
    """

    def __init__(
        self,
        kernels: Sequence[np.ndarray],
        views: int,
        per_lenslet: int,
        lenslets: tuple[int, int],
        *,
        periodic: bool = False,
        core: int | None = None,
    ) -> None:
        self.views, self.per_lenslet, self.lenslets, self.depths = views, per_lenslet, lenslets, len(kernels)
        self.reach = max(kernel.shape[-1] for kernel in kernels) // per_lenslet // 2  # Of the PSF, in lenslets.
        self._periods, self._spans = _tiling(lenslets, 0 if periodic else self.reach, core or max(lenslets))
        frequencies = [period // 2 + 1 for period in self._periods]
        matrices = np.empty((*frequencies, per_lenslet, per_lenslet, self.depths, views**2), np.float32)
        for depth, kernel in enumerate(kernels):
            down, across = (
                _kernel_waves(kernel.shape[-1], per_lenslet, period, np.inf if periodic else count)
                for period, count in zip(self._periods, lenslets, strict=True)
            )
            spectra = down @ all_views(kernel, views).reshape(-1, *kernel.shape[1:]) @ across.T
            spectra = spectra.reshape(views**2, frequencies[0], per_lenslet, frequencies[1], per_lenslet)
            matrices[..., depth, :] = spectra.transpose(1, 3, 2, 4, 0)
        self._matrices = matrices.reshape(*frequencies, -1, views**2)

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        """(Z, Y, X), in voxels."""
        return self.depths, self.lenslets[0] * self.per_lenslet, self.lenslets[1] * self.per_lenslet

    @property
    def frame_shape(self) -> tuple[int, int]:
        """(Y, X), in pixels."""
        return self.lenslets[0] * self.views, self.lenslets[1] * self.views

    def __call__(self, volumes: np.ndarray, /) -> np.ndarray:
        if volumes.shape[-3:] != self.volume_shape:
            raise InputError(f"The volume has the shape {volumes.shape}, not {self.volume_shape}.")
        frames = self._apply(np.moveaxis(volumes, -3, -1), self._matrices, self.per_lenslet, self.views)
        return frames[..., 0]

    def adjoint(self, frames: np.ndarray, /) -> np.ndarray:
        """The back projection."""
        if frames.shape[-2:] != self.frame_shape:
            raise InputError(f"The frame has the shape {frames.shape}, not {self.frame_shape}.")
        volumes = self._apply(frames[..., None], self._matrices.swapaxes(2, 3), self.views, self.per_lenslet)
        return np.ascontiguousarray(np.moveaxis(volumes, -1, -3))

    def _apply(self, source: np.ndarray, matrices: np.ndarray, fine_in: int, fine_out: int) -> np.ndarray:
        """`source` is (..., Y, X, Z), with `fine_in` samples across a lenslet."""
        leading, (rows, columns), (fy, fx) = source.shape[:-3], self.lenslets, matrices.shape[:2]
        source = np.ascontiguousarray(source, np.float32).reshape(-1, rows, fine_in, columns, fine_in, source.shape[-1])
        count, depths = len(source), matrices.shape[-1] // fine_out**2
        result = np.empty((count, rows, fine_out, columns, fine_out, depths), np.float32)
        for y, x in product(*self._spans):
            block = source[:, y.read.start : y.read.stop, :, x.read.start : x.read.stop]
            block = _analyse(block, _waves(y.read, self._periods[0]))
            block = _analyse(
                block.reshape(-1, len(x.read), fine_in, source.shape[-1]), _waves(x.read, self._periods[1])
            )
            block = block.reshape(count, fy, 2, fine_in, fx, 2, -1).transpose(1, 4, 0, 2, 5, 3, 6)
            block = block.reshape(fy, fx, 4 * count, -1) @ matrices
            block = block.reshape(fy, fx, count, 2, 2, fine_out, -1).transpose(2, 0, 3, 5, 1, 4, 6)
            block = _synthesise(
                block.reshape(-1, 2 * fx, fine_out * depths), _waves(x.written, self._periods[1]), fine_out
            )
            block = _synthesise(block.reshape(count, 2 * fy, -1), _waves(y.written, self._periods[0]), fine_out)
            core = result[:, y.written.start : y.written.stop, :, x.written.start : x.written.stop]
            core[...] = block.reshape(core.shape)
        return result.reshape(*leading, rows * fine_out, columns * fine_out, depths)


def largest_core(lenslets: tuple[int, int], reach: int, entries: int) -> int:
    """Of tiles whose matrices, of so many `entries` each, fit `USUAL_BYTES`. It is never under the PSF's `reach`."""
    for core in range(max(lenslets), 0, -1):
        periods, _ = _tiling(lenslets, reach, core)
        size = 4 * entries * (periods[0] // 2 + 1) * (periods[1] // 2 + 1)
        if size <= USUAL_BYTES or core <= reach or not reach:
            break
    if size > MOST_BYTES:
        raise InputError(
            f"These depths need {size / 1e9:.0f} GB for the projector, and {MOST_BYTES / 1e9:.0f} GB is the most. "
            "Take a shorter range, a larger step or fewer voxels a lenslet."
        )
    return core


def all_views(kernels: np.ndarray, views: int) -> np.ndarray:
    """(view y, view x, Y, X): the share of each voxel's light that a pixel of the middle lenslet gets.

    `kernels` are those of the first quadrant's lower triangle of views. The rest are their mirror images.
    """
    half = (views + 1) // 2
    rows, columns = np.tril_indices(half)
    full = np.empty((views, views, *kernels.shape[1:]), np.float32)
    full[columns, rows], full[rows, columns] = kernels.swapaxes(1, 2), kernels
    full[:half, half:] = full[:half, : views // 2][:, ::-1, :, ::-1]
    full[half:] = full[: views // 2][::-1, :, ::-1]
    return full


def _tiling(lenslets: tuple[int, int], reach: int, core: int) -> tuple[list[int], list[list[TileSpan]]]:
    """Each axis's period and spans."""
    periods, spans = zip(*(_split(count, reach, core) for count in lenslets), strict=True)
    return list(periods), list(spans)


def _split(count: int, reach: int, core: int) -> tuple[int, list[TileSpan]]:
    whole = count + min(reach, count - 1)  # Long enough that no light wraps round.
    if whole <= core + 2 * reach:
        return whole, [TileSpan(range(count), range(count))]
    core = -(-count // -(-count // core))
    return core + 2 * reach, [
        TileSpan(range(max(start - reach, 0), min(start + core + reach, count)), range(start, min(start + core, count)))
        for start in range(0, count, core)
    ]


def _cos_sin(places: Sequence[int], period: int) -> tuple[np.ndarray, np.ndarray]:
    angle = 2 * np.pi / period * np.outer(np.arange(period // 2 + 1), places)
    return np.cos(angle).astype(np.float32), np.sin(angle).astype(np.float32)


def _waves(lenslets: range, period: int) -> np.ndarray:
    """The real and imaginary parts of (1 − iJ) F, where F is the DFT over lenslets and J mirrors each lenslet."""
    cos, sin = _cos_sin(lenslets, period)
    return np.block([cos, -sin, -sin, -cos]).reshape(-1, 2 * len(lenslets))


def _kernel_waves(side: int, per_lenslet: int, period: int, farthest: float) -> np.ndarray:
    """Takes one axis of a kernel to the real matrices Re M − Im M·J, weighted as an inverse real DFT asks."""
    offsets = np.arange(side // per_lenslet) - side // per_lenslet // 2
    weights = np.where(2 * np.arange(period // 2 + 1) % period, 1, 0.5)[:, None] / period
    weights = np.where(abs(offsets) < farthest, weights, 0)
    cos, sin = _cos_sin(offsets.tolist(), period)
    same = np.eye(per_lenslet)
    return (np.kron(weights * cos, same) - np.kron(weights * sin, same[::-1])).astype(np.float32)


def _analyse(block: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """`block` is (any, lenslet, place within it, ...)."""
    return waves @ np.concatenate([block, block[:, :, ::-1]], axis=1).reshape(len(block), waves.shape[1], -1)


def _synthesise(spectrum: np.ndarray, waves: np.ndarray, fine: int) -> np.ndarray:
    """The transpose of `_analyse`."""
    halves = (waves.T @ spectrum).reshape(len(spectrum), 2, waves.shape[1] // 2, fine, -1)
    return halves[:, 0] + halves[:, 1, :, ::-1]
