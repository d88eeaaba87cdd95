"""Running tiles on all cores, with only a few in memory at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from piddpm_runtime.arrays import shape_of
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.base import Layers
from piddpm_runtime.options import SMALLEST_TILE
from piddpm_runtime.parallel import in_order
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.findings import Findings
from piddpm_runtime.tiles.geometry import Tile
from piddpm_runtime.tiles.plan import Lighting, Plan

WHOLE_FRAME_PIXELS = 2**27  # Up to here a frame is read once, because a compressed plane cannot be read in part.
SHARED_TILE_VOXELS = 2**22  # All cores work on one tile larger than this, so that memory holds only one.

# glibc hands memory back to the system once twice the largest block yet freed lies unused. After one large block, a
# tile's arrays are reused and not faulted in afresh, which would take a quarter of a live frame's time.
np.empty(30 * 2**20, np.uint8)


class Frame(NamedTuple):
    """One plane or stack: an array to read it from, and an array for each layer to write it to.

    Each finished tile leaves an empty file for each of `ledgers`, whose name starts with it, and is not done again.
    """

    source: Any
    sinks: Mapping[str, Any]
    ledgers: tuple[Path, ...] = ()
    sampled: bool = False  # Whether the fit is checked on this frame.

    def remaining(self, tiles: list[Tile]) -> list[Tile]:
        """Those that no earlier run has finished."""
        return [tile for tile in tiles if not (self.ledgers and all(map(Path.exists, self._entries(tile))))]

    def store(self, tile: Tile, layers: Layers, upscale: int) -> None:
        """Write a tile's core, and then mark it as finished."""
        for name, layer in layers.items():
            self.sinks[name][tile.upscaled(upscale).core] = layer
        for entry in self._entries(tile):
            entry.touch()

    def _entries(self, tile: Tile) -> list[Path]:
        place = "-".join(f"{side.start}_{side.stop}" for side in tile.core)
        return [ledger.with_name(f"{ledger.name}-{place}") for ledger in self.ledgers]


def restore_frames(plan: Plan, frames: Sequence[Frame], run: Run) -> Findings:
    """Restore frames of one shape."""
    largest, findings = plan.largest_tile, Findings()
    while True:
        done = 0
        try:
            for pixels, found in _restore_tiles(plan, frames, plan.tiles(frames[0].source.shape, largest), run):
                done, findings = done + pixels, findings + found
                run.advance(pixels)
            return findings
        except MemoryError:
            largest = min(largest, max(frames[0].source.shape[-2:])) // 2
            if largest < SMALLEST_TILE:
                raise InputError(
                    "There is not enough memory for even the smallest tile. Close other programs."
                ) from None
            findings = Findings((f"Memory ran out, so tiles were made smaller: {largest} pixels.",))
            run.advance(-done)


def restore_array(plan: Plan, image: np.ndarray, run: Run, sampled_frame: int | None = None) -> tuple[Layers, Findings]:
    """The layers of an array whose last axes are a frame."""
    shape = (*image.shape[:-2], *(length * plan.method.upscale for length in image.shape[-2:]))
    layers = {name: np.empty(shape, np.float32) for name in plan.method.layers}
    indices = np.ndindex(image.shape[: -len(plan.physics.axes)])
    frames = [
        Frame(image[index], {name: layer[index] for name, layer in layers.items()}, sampled=number == sampled_frame)
        for number, index in enumerate(indices)
    ]
    return layers, restore_frames(plan, frames, run)


def _restore_tiles(plan: Plan, frames: Sequence[Frame], tiles: list[Tile], run: Run) -> Iterator[tuple[int, Findings]]:
    # A tile on each core is faster than all cores on each tile. Cores that are left over share a tile's work.
    large = len(tiles[0].window) > 2 and prod(shape_of(tiles[0].window)) > SHARED_TILE_VOXELS
    workers = 1 if large else min(run.threads, len(frames) * len(tiles))
    each = replace(run, threads=run.threads // workers)

    def tasks() -> Iterator[Callable]:
        for frame in frames:
            if remaining := frame.remaining(tiles):
                shape = frame.source.shape
                source = frame.source[tuple(map(slice, shape))] if prod(shape) <= WHOLE_FRAME_PIXELS else frame.source
                lighting = plan.lighting(source)
                for tile in remaining:
                    yield partial(restore, frame, source[tile.window], tile, lighting)

    def restore(frame: Frame, pixels: np.ndarray, tile: Tile, lighting: Lighting) -> tuple:
        return frame, tile, *plan.restore(pixels, tile, each, lighting, frame.sampled)

    for frame, tile, layers, found in in_order(tasks(), workers):
        frame.store(tile, layers, plan.method.upscale)
        yield prod(shape_of(tile.core)), found
