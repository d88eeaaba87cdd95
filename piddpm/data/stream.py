"""How a batch is made: the training process orders it, a worker supplies its parts, and the device assembles it.

Objects and PSFs are slow to make, so each is numbered, serves many examples, and stays on the device for as long as
it does. An order names only those that no earlier order has named. So each is made once, by one worker.
"""

import atexit
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from piddpm.data.example import Example
from piddpm_runtime.errors import InputError
from piddpm_runtime.parallel import one_blas_thread

ORDERS_AHEAD = 16  # For each worker. A few orders take a hundred times as long as most, and must not hold up the rest.

Supplies = TypeVar("Supplies")


class Use(IntEnum):
    """What a stream of random numbers is for. It is a part of the stream's seed."""

    OBJECT = 1
    OPTICS = 2
    EXAMPLE = 3
    CHOICE = 4
    NOISE = 5


class Rotation(NamedTuple):
    """Numbered things, of which `size` are in use at a time. A new one replaces the oldest after every `reuse` uses."""

    size: int
    reuse: int

    def choose(self, uses: range, rng: np.random.Generator) -> list[int]:
        """The number of the thing for each of these uses."""
        return (np.array(uses) // self.reuse + rng.integers(self.size, size=len(uses))).tolist()

    def slots(self, uses: int) -> int:
        """Room for all that so many uses in a row may choose. A thing's slot is its number modulo this."""
        return self.size + -(-(uses - 1) // self.reuse)


ONCE_EACH = Rotation(1, 1)


@dataclass(frozen=True)
class Order:
    """For the examples of one batch, with the numbers of the objects and of the optics that are to be made for it."""

    examples: range
    objects: frozenset[int] = frozenset()
    optics: frozenset[int] = frozenset()


class Supplier(ABC, Generic[Supplies]):
    """The workers' part. It keeps no state, and what it makes follows from its seed and the order alone."""

    seed: tuple[int, ...]

    def needs(self, examples: range) -> Order:
        """All that these examples use. It is quick, because the training process asks."""
        return Order(examples)

    @abstractmethod
    def supply(self, order: Order) -> Supplies:
        """The ordered objects and optics, and what is drawn at random for each example."""

    def rng(self, use: Use, number: int) -> np.random.Generator:
        """The random numbers of one object, one example and so on."""
        return np.random.default_rng((*self.seed, use, number))


class Assembler(ABC, Generic[Supplies]):
    """The training device's part. It keeps the objects and optics that are still in use."""

    @abstractmethod
    def assemble(self, examples: range, supplies: Supplies) -> Example:
        """Blur the objects, add the noise, and apply the conditioning."""


class Delivery(NamedTuple, Generic[Supplies]):
    """A worker's answer. An error travels as a value, since a DataLoader would bury its one line in a traceback."""

    order: Order
    supplies: Supplies | InputError


class Stream(Generic[Supplies]):
    """Joins the two parts. Each delivery of its `loader` must be given to `receive`, in order."""

    def __init__(self, supplier: Supplier[Supplies], assembler: Assembler[Supplies]) -> None:
        self._supplier, self._assembler = supplier, assembler
        self._objects, self._optics = set[int](), set[int]()  # Those that have been received.

    def loader(self, batches: Callable[[], Iterable[range]], workers: int) -> DataLoader:
        """The deliveries for some batches of examples. Each pass calls `batches` anew, and must not go back."""
        return DataLoader(
            _Workshop(self._supplier),
            batch_size=None,
            sampler=_Restartable(lambda: self._orders(batches())),
            num_workers=workers,
            collate_fn=unchanged,
            worker_init_fn=partial(_outlast_sigterm, _exiting()) if workers else None,
            prefetch_factor=ORDERS_AHEAD if workers else None,
        )

    @one_blas_thread
    def receive(self, delivery: Delivery[Supplies]) -> Example:
        """The batch that a delivery is for."""
        order, supplies = delivery
        if isinstance(supplies, InputError):
            raise supplies
        self._objects |= order.objects
        self._optics |= order.optics
        return self._assembler.assemble(order.examples, supplies)

    def _orders(self, batches: Iterable[range]) -> Iterator[Order]:
        objects, optics = set(self._objects), set(self._optics)
        for order in map(self._supplier.needs, batches):
            yield replace(order, objects=order.objects - objects, optics=order.optics - optics)
            objects |= order.objects
            optics |= order.optics


def unchanged(batch: Supplies) -> Supplies:
    """A `collate_fn`. The default makes tensors, each of which needs an open file to pass between processes."""
    return batch


class _Workshop(Dataset):
    def __init__(self, supplier: Supplier) -> None:
        self._supplier = supplier

    @one_blas_thread  # More would round differently, and crowd the other workers.
    def __getitem__(self, order: Order) -> Delivery:
        try:
            return Delivery(order, self._supplier.supply(order))
        except InputError as error:
            return Delivery(order, error)


class _Restartable:
    def __init__(self, start: Callable[[], Iterator[Order]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Order]:
        return self._start()


@cache
def _exiting() -> torch.Tensor:
    """A flag that the workers can see, which is set as this process exits."""
    flag = torch.tensor(False).share_memory_()
    atexit.register(flag.fill_, True)
    return flag


def _outlast_sigterm(exiting: torch.Tensor, worker: int) -> None:
    """A scheduler signals every process of a job, and a worker's death would end the run before it has saved.

    Python sends the same signal to the workers that are left as it exits, and then waits for them.
    """
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0) if exiting else None)
