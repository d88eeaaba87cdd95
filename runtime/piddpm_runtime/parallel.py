"""Work shared among threads. numpy, scipy and onnxruntime all let go of the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cached_property, partial
from threading import Lock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _OneBlasThread(ContextDecorator):
    """Keeps each matrix product on the thread that asks for it, so that a thread limit holds.

    The setting belongs to the whole process, so it is put back only when the last of several callers leaves.
    """

    def __init__(self) -> None:
        self._lock, self._callers = Lock(), 0

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = self._libraries.limit(limits=1)
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def usable_cores() -> int:
    """Those that this process may run on."""
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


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


def for_each(action: Callable[[Item], object], items: Sequence[Item], workers: int) -> None:
    """Do the action to every item, on so many threads."""
    deque(in_order((partial(action, item) for item in items), min(workers, len(items))), maxlen=0)
