"""Running tiles on all cores, with only a few in memory at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeVar

from piddpm_runtime.errors import InputError
from piddpm_runtime.options import SMALLEST_TILE
from piddpm_runtime.plan import Plan
from piddpm_runtime.tiling import Region, Tile

WHOLE_FRAME_PIXELS = 2**27  # Up to here a frame is read once, because a compressed plane cannot be read in part.

Result = TypeVar("Result")


class Frame(NamedTuple):
    """One plane or stack: an array to read it from, and an array for each layer to write it to."""

    source: Any
    sinks: Mapping[str, Any]


def restore_frames(plan: Plan, frames: Sequence[Frame], progress: Callable[[int], object] | None = None) -> list[str]:
    """Restore frames of one shape, calling `progress` with each tile's count of pixels. Returns notes for the user."""
    largest, done, notes = plan.options.tile, 0, []

    def advance(pixels: int) -> None:
        nonlocal done
        done += pixels
        if progress:
            progress(pixels)

    while True:
        try:
            _restore_tiles(plan, frames, plan.tiles(frames[0].source.shape, largest), advance)
            return notes
        except MemoryError:
            largest = min(largest, max(frames[0].source.shape[-2:])) // 2
            if largest < SMALLEST_TILE:
                raise InputError(
                    "There is not enough memory for even the smallest tile. Close other programs."
                ) from None
            notes = [f"Memory ran out, so tiles were made smaller: {largest} pixels."]
            advance(-done)


def in_order(tasks: Iterable[Callable[[], Result]], workers: int) -> Iterator[Result]:
    """Each task's result. Tasks are drawn only a little ahead, and an error or Ctrl-C drops those that wait."""
    if workers == 1:
        yield from (task() for task in tasks)
        return
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(task))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def pixel_count(region: Region) -> int:
    return prod(side.stop - side.start for side in region)


def _restore_tiles(plan: Plan, frames: Sequence[Frame], tiles: list[Tile], progress: Callable[[int], None]) -> None:
    # A tile on each core is faster than all cores on each tile. Cores that are left over share the network.
    workers = min(plan.options.cores, len(frames) * len(tiles))
    threads = plan.options.cores // workers

    def tasks() -> Iterator[Callable]:
        for frame in frames:
            shape = frame.source.shape
            source = frame.source[tuple(map(slice, shape))] if prod(shape) <= WHOLE_FRAME_PIXELS else frame.source
            for tile in tiles:
                yield partial(restore, frame, source[tile.window], tile)

    def restore(frame: Frame, pixels: Any, tile: Tile) -> tuple:
        return frame, tile, plan.restore(pixels, tile, threads)

    for frame, tile, layers in in_order(tasks(), workers):
        for name, layer in layers.items():
            frame.sinks[name][tile.core] = layer
        progress(pixel_count(tile.core))
