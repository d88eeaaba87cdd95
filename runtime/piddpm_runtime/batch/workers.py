"""Running a command's tasks on this computer's threads, or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from piddpm_runtime.parallel import in_order
from piddpm_runtime.tiles.cluster import QUEUED, Cluster

Shared = TypeVar("Shared")
Result = TypeVar("Result")


def run_tasks(
    tasks: Iterable[Callable[[Shared], Result]], shared: Shared, workers: int | Cluster, queued: int = QUEUED
) -> Iterator[Result]:
    """Call each task with `shared`, and yield the results: from so many threads in order, or from a cluster in any.

    A cluster is sent `shared` once, and holds up to `queued` tasks at a time.
    """
    if isinstance(workers, Cluster):
        sent = workers.share(shared)
        return workers.run(((task, sent) for task in tasks), queued)
    return in_order((partial(task, shared) for task in tasks), workers)
