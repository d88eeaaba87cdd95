"""Restoring many files, side by side or on a cluster, and going on past a bad one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from piddpm_runtime.batch.outputs.clashes import refuse_clashes
from piddpm_runtime.batch.outputs.names import is_store
from piddpm_runtime.batch.outputs.records import Record, companions
from piddpm_runtime.batch.request import Request
from piddpm_runtime.batch.restoring import Outcome, Progress, restore_file
from piddpm_runtime.batch.workers import run_tasks
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import remove_partials
from piddpm_runtime.tiles.cluster import Cluster

SMALL_FILE_BYTES = 2**20  # Files up to this size have too few tiles to share out, so each core takes its own.

Item = TypeVar("Item")


def restore_files(
    pairs: Sequence[tuple[Path, Path]],
    request: Request,
    progress: Progress = lambda share: None,
    cluster: Cluster | None = None,
) -> Iterator[Outcome]:
    """Restore each (input, result) pair. A file's failure is its outcome's `error`."""
    written = [path for _, result in pairs for path in request.paths(result)]
    removed = {path for _, result in pairs if request.overwrite for path in companions(result)} - set(written)
    refuse_clashes([*written, *removed], [*(source for source, _ in pairs), *request.given.get("psf", ())])
    remove_partials(written)
    if cluster and not is_store(pairs[0][1]):  # One process writes a TIFF, so there a worker takes a whole file.
        each = replace(request, options=replace(request.options, threads=1))
        tasks = (partial(attempt, source.absolute(), result.absolute()) for source, result in pairs)
        yield from run_tasks(tasks, each, cluster)
        return
    for members, workers, each in side_by_side(pairs, lambda pair: _is_small(pair[0]), request):
        yield from run_tasks(
            (partial(attempt, *pair, progress=progress, cluster=cluster) for pair in members), each, workers
        )


def attempt(
    source: Path,
    result: Path,
    request: Request,
    progress: Progress = lambda share: None,
    cluster: Cluster | None = None,
    origin: Record | None = None,
) -> Outcome:
    """As `restore_file`, but a failure is the outcome's `error`."""
    try:
        return restore_file(source, result, request, progress, cluster, origin)
    except InputError as error:
        return Outcome(source, result, error=str(error))
    except OSError as error:
        return Outcome(source, result, error=f"{source}: {result} could not be written: {error}")
    except MemoryError:
        return Outcome(source, result, error=f"{source}: there is not enough memory. Try a smaller --tile.")


def side_by_side(
    items: Iterable[Item], is_small: Callable[[Item], bool], request: Request
) -> Iterator[tuple[list[Item], int, Request]]:
    """Runs of files, how many of them to restore at once, and the request with each one's share of the cores."""
    cores = request.options.cores
    for small, group in groupby(items, is_small):
        members = list(group)
        workers = min(cores, len(members)) if small else 1
        yield members, workers, replace(request, options=replace(request.options, threads=cores // workers))


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= SMALL_FILE_BYTES
