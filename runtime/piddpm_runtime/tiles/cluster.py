"""The same tiles, or whole files, on a Dask scheduler's workers. They must see the same paths as this computer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice
from math import prod
from typing import Any

from piddpm_runtime.arrays import shape_of
from piddpm_runtime.errors import InputError
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.findings import Findings
from piddpm_runtime.tiles.geometry import Tile
from piddpm_runtime.tiles.plan import Lighting, Plan
from piddpm_runtime.tiles.threads import Frame

QUEUED = 2048  # Tasks at the scheduler at a time.
CONNECT_SECONDS = 10


@contextmanager
def connect(address: str) -> Iterator["Cluster"]:
    """The cluster of the scheduler at this address."""
    if not find_spec("distributed"):
        raise InputError("--scheduler needs Dask. In the project's folder, run: pip install '.[cluster]'")
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}. Start one with `dask scheduler`.") from error
    with client:
        yield Cluster(client)


class Cluster:
    """A task that a dying worker drops is run again by the scheduler, so each must be safe to repeat."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def run(self, tasks: Iterable[tuple[Callable, ...]], queued: int = QUEUED) -> Iterator[Any]:
        """Each (function, *arguments) task's result, as it finishes. Only `queued` tasks are drawn ahead."""
        from distributed import KilledWorker, as_completed

        futures = (self.client.submit(*task, pure=False) for task in tasks)
        running = as_completed(list(islice(futures, queued)))
        try:
            for future in running:
                yield future.result()
                running.update(list(islice(futures, 1)))
        except (KilledWorker, CancelledError) as error:
            raise ConnectionError("the cluster lost its scheduler or too many workers. Run again to resume.") from error

    @property
    def threads(self) -> int:
        """Of the workers that have joined so far."""
        return sum(self.client.nthreads().values())

    def share(self, value: object) -> Any:
        """What to pass to tasks in place of a large value. It is sent once, and sent again if it is lost."""
        return self.client.submit(partial(_same, value), pure=False)

    def restore_frames(self, plan: Plan, frames: Sequence[Frame], run: Run) -> Findings:
        """As `threads.restore_frames`, with each worker reading and writing its own tiles."""
        shared = self.share(plan)
        tiles, findings = plan.tiles(frames[0].source.shape), Findings()

        def tasks() -> Iterator[tuple]:
            for frame in frames:
                if remaining := frame.remaining(tiles):
                    lighting = self.client.submit(type(plan).lighting, shared, frame.source, pure=False)
                    yield from ((partial(_restore_tile, frame, tile), shared, lighting) for tile in remaining)

        for pixels, found in self.run(tasks()):
            findings += found
            run.advance(pixels)
        return findings


def _same(value: object) -> object:
    return value


def _restore_tile(frame: Frame, tile: Tile, plan: Plan, lighting: Lighting) -> tuple[int, Findings]:
    layers, found = plan.restore(frame.source[tile.window], tile, Run(), lighting, frame.sampled)
    frame.store(tile, layers, plan.method.upscale)
    return prod(shape_of(tile.core)), found
