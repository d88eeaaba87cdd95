"""Restoring a dask array, with one task for each tile and nothing computed until the user asks."""

from functools import partial, reduce
from operator import add
from typing import Any

import dask
import dask.array as da
import numpy as np

from piddpm_runtime.estimation.flicker import cell_means
from piddpm_runtime.estimation.sweep import Sweep, has_totals, pieces
from piddpm_runtime.methods.base import Method
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.geometry import Tile
from piddpm_runtime.tiles.plan import EVEN

MERGED = 8  # Sweeps in one task.


def lazy_sweep(image: da.Array) -> Any:
    """The delayed `Sweep` of all the planes."""
    planes = image.rechunk(dict.fromkeys(range(image.ndim - 3), 1)).reshape(-1, *image.shape[-2:])
    count, shape = len(planes), planes.shape[1:]
    parts, totalled = pieces(count, shape), has_totals(count, shape)
    sides = zip(*((slice(piece.planes.start, piece.planes.stop), *piece.region) for piece in parts), strict=True)
    chunks = [tuple(stop - start for start, stop in sorted({(s.start, s.stop) for s in axis})) for axis in sides]
    sweeps = [
        dask.delayed(partial(Sweep.of_piece, piece=piece, totalled=totalled))(block)
        for piece, block in zip(parts, planes.rechunk(tuple(chunks)).to_delayed().ravel(), strict=True)
    ]
    while len(sweeps) > 1:
        sweeps = [dask.delayed(reduce)(add, sweeps[start : start + MERGED]) for start in range(0, len(sweeps), MERGED)]
    return sweeps[0]


def lazy_layers(image: da.Array, tiles: list[Tile], method: Method, plan: Any) -> dict[str, da.Array]:
    """Each layer as a dask array, given a frame's tiles and the delayed `Plan`, whose method this is."""
    ndim = len(tiles[0].core)
    rows, columns = (
        sorted({(tile.core[axis].start, tile.window[axis].start, tile.window[axis].stop) for tile in tiles})
        for axis in (-2, -1)
    )

    # Laying the windows side by side makes each one a block.
    windows = da.concatenate([image[..., start:stop, :] for _, start, stop in rows], axis=-2)
    windows = da.concatenate([windows[..., start:stop] for _, start, stop in columns], axis=-1)
    leading = (*[1] * (image.ndim - ndim), *image.shape[-ndim:-2])
    windows = windows.rechunk(
        (*leading, *(tuple(stop - start for _, start, stop in spans) for spans in (rows, columns)))
    )
    cells = _cells(image).rechunk((*leading, -1, -1)) if ndim > 2 else None

    cores = [
        tuple(method.upscale * np.diff([*(span[0] for span in spans), length]))
        for spans, length in zip((rows, columns), image.shape[-2:], strict=True)
    ]
    layers = da.map_blocks(
        partial(_restore_block, tiles=tiles, columns=len(columns)),
        windows,
        plan,
        cells,
        chunks=((len(method.layers),), *windows.chunks[:-2], *cores),
        new_axis=0,
        meta=np.empty((0,) * (image.ndim + 1), np.float32),
    )
    return dict(zip(method.layers, layers, strict=True))


def _cells(image: da.Array) -> da.Array:
    planes = image.rechunk((*[1] * (image.ndim - 2), -1, -1))
    grid = cell_means(np.broadcast_to(np.float32(0), image.shape[-2:])).shape
    return planes.map_blocks(_cell_block, chunks=(*planes.chunks[:-2], *grid), meta=np.empty((0,) * image.ndim))


def _cell_block(block: np.ndarray) -> np.ndarray:
    cells = cell_means(block.reshape(block.shape[-2:]), has_gaps=True)
    return cells.reshape(*block.shape[:-2], *cells.shape)


def _restore_block(
    block: np.ndarray, plan: Any, cells: Any, tiles: list[Tile], columns: int, block_id: tuple = ()
) -> np.ndarray:
    tile = tiles[block_id[-2] * columns + block_id[-1]]
    lighting = EVEN if cells is None else plan.lighting_from(cells.reshape(-1, *cells.shape[-2:]))
    layers = plan.restore(block.reshape(block.shape[-len(tile.core) :]), tile, Run(), lighting)[0]
    stacked = np.stack([layers[name] for name in plan.method.layers])
    return stacked.reshape(-1, *block.shape[:-2], *stacked.shape[-2:])
