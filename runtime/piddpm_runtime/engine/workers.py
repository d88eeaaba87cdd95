"""Running tiles on all cores, with only a few in memory at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from piddpm_runtime.engine.findings import Findings
from piddpm_runtime.engine.methods import Layers
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.errors import Cancelled, InputError
from piddpm_runtime.options import SMALLEST_TILE
from piddpm_runtime.parallel import in_order
from piddpm_runtime.tiling import Region, Tile

WHOLE_FRAME_PIXELS = 2**27  # Up to here a frame is read once, because a compressed plane cannot be read in part.
SHARED_TILE_VOXELS = 2**22  # All cores work on one tile larger than this, so that memory holds only one.

# glibc hands memory back to the system once twice the largest block yet freed lies unused. After one large block, a
# tile's arrays are reused and not faulted in afresh, which would take a quarter of a live frame's time.
np.empty(30 * 2**20, np.uint8)

Progress = Callable[[int], object]  # Takes the count of pixels that has just been finished.


@dataclass
class Tally:
    """Tells a caller the finished share of `total` pixels, and stops the run once `cancel` is set."""

    total: int
    progress: Callable[[float], object] | None
    cancel: Event | None
    done: int = 0

    def pause(self) -> None:
        if self.cancel and self.cancel.is_set():
            raise Cancelled

    def advance(self, pixels: int) -> None:
        self.pause()
        self.done += pixels
        if self.progress:
            self.progress(self.done / self.total)


class Frame(NamedTuple):
    """One plane or stack: an array to read it from, and an array for each layer to write it to.

    Each finished tile leaves an empty file for each of `ledgers`, whose name starts with it, and is not done again.
    """

    source: Any
    sinks: Mapping[str, Any]
    ledgers: tuple[Path, ...] = ()
    sampled: bool = False  # Whether the fit is checked on this frame.

    def remaining(self, tiles: list[Tile]) -> list[Tile]:
        return [tile for tile in tiles if not (self.ledgers and all(map(Path.exists, self._entries(tile))))]

    def store(self, tile: Tile, layers: Layers, upscale: int) -> None:
        for name, layer in layers.items():
            self.sinks[name][tile.upscaled(upscale).core] = layer
        for entry in self._entries(tile):
            entry.touch()

    def _entries(self, tile: Tile) -> list[Path]:
        place = "-".join(f"{side.start}_{side.stop}" for side in tile.core)
        return [ledger.with_name(f"{ledger.name}-{place}") for ledger in self.ledgers]


def restore_frames(plan: Plan, frames: Sequence[Frame], progress: Progress = lambda pixels: None) -> Findings:
    """Restore frames of one shape."""
    largest, findings = plan.options.tile, Findings()
    while True:
        done = 0
        try:
            for pixels, found in _restore_tiles(plan, frames, plan.layout.tiles(frames[0].source.shape, largest)):
                done, findings = done + pixels, findings + found
                progress(pixels)
            return findings
        except MemoryError:
            largest = min(largest, max(frames[0].source.shape[-2:])) // 2
            if largest < SMALLEST_TILE:
                raise InputError(
                    "There is not enough memory for even the smallest tile. Close other programs."
                ) from None
            findings = Findings((f"Memory ran out, so tiles were made smaller: {largest} pixels.",))
            progress(-done)


def restore_array(
    plan: Plan, image: np.ndarray, progress: Progress = lambda pixels: None, sampled_frame: int | None = None
) -> tuple[Layers, Findings]:
    """The layers of an array whose last axes are a frame."""
    shape = (*image.shape[:-2], *(length * plan.options.upscale for length in image.shape[-2:]))
    layers = {name: np.empty(shape, np.float32) for name in plan.options.layers}
    indices = np.ndindex(image.shape[: -3 if plan.layout.slices else -2])
    frames = [
        Frame(image[index], {name: layer[index] for name, layer in layers.items()}, sampled=number == sampled_frame)
        for number, index in enumerate(indices)
    ]
    return layers, restore_frames(plan, frames, progress)


def pixel_count(region: Region) -> int:
    return prod(side.stop - side.start for side in region)


def _restore_tiles(plan: Plan, frames: Sequence[Frame], tiles: list[Tile]) -> Iterator[tuple[int, Findings]]:
    # A tile on each core is faster than all cores on each tile. Cores that are left over share a tile's work.
    large = plan.layout.slices and pixel_count(tiles[0].window) > SHARED_TILE_VOXELS
    workers = 1 if large else min(plan.options.cores, len(frames) * len(tiles))
    threads = plan.options.cores // workers

    def tasks() -> Iterator[Callable]:
        for frame in frames:
            if remaining := frame.remaining(tiles):
                shape = frame.source.shape
                source = frame.source[tuple(map(slice, shape))] if prod(shape) <= WHOLE_FRAME_PIXELS else frame.source
                lighting = plan.lighting(source)
                for tile in remaining:
                    yield partial(restore, frame, source[tile.window], tile, *lighting)

    def restore(frame: Frame, pixels: np.ndarray, tile: Tile, gains: np.ndarray | None, lit: Findings) -> tuple:
        layers, found = plan.restore(pixels, tile, threads, gains, frame.sampled)
        return frame, tile, layers, lit + found

    for frame, tile, layers, found in in_order(tasks(), workers):
        frame.store(tile, layers, plan.options.upscale)
        yield pixel_count(tile.core), found
