"""Copies of the raw frames that wait their turn, gathered into stacks, within a limit on memory."""

from collections import Counter, OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

KEPT_SKIPS = 10_000
OVERHEAD_BYTES = 4096  # Counted for each waiting frame besides its pixels, so that tiny frames have a limit too.
NEWER = "a newer frame came before its turn"
FULL = "the backlog was full (see memory_mb)"


class Skipped(NamedTuple):
    """A frame or stack that was not restored. `index` is its event's, such as {"t": 3, "c": 0}."""

    index: dict[str, int]  # type: ignore[assignment]
    reason: str


@dataclass
class Shot:
    """One frame, or one z-stack."""

    acquisition: Any
    number: int  # Of its first frame, from 0.
    index: dict[str, int]
    channel: str
    pixel_um: float | None
    slices: int
    planes: list[np.ndarray] = field(default_factory=list)
    heights_um: list[float | None] = field(default_factory=list)
    size: int = 0  # The bytes that are reserved for it. With none, its planes are dropped.
    arrived: int = 0

    @property
    def z_step_um(self) -> float | None:
        """None unless the slices are evenly spaced."""
        steps = np.diff(np.array(self.heights_um, float))
        return abs(float(steps.mean())) if steps.size and steps[0] and np.allclose(steps, steps[0], rtol=0.02) else None


class Backlog:
    """With `every_frame`, shots wait in order. Otherwise only the newest of each channel does. It has no lock."""

    def __init__(self, limit_bytes: float, every_frame: bool) -> None:
        self.limit_bytes, self.every_frame, self.held_bytes = limit_bytes, every_frame, 0
        self.ready: OrderedDict[Hashable, Shot] = OrderedDict()
        self.skipped: deque[Skipped] = deque(maxlen=KEPT_SKIPS)
        self.reasons: Counter[str] = Counter()
        self._gathering: dict[tuple, Shot] = {}

    def add(self, first: Shot, plane: np.ndarray, height_um: float | None) -> None:
        """`first` is used if this plane begins a shot."""
        key = tuple(first.index.items())
        shot = self._gathering.setdefault(key, first)
        if shot is first:
            self._reserve(shot, shot.slices * (plane.nbytes + OVERHEAD_BYTES))
        shot.arrived += 1
        if shot.size:
            shot.planes.append(plane.copy())  # The camera may fill its buffer again.
            shot.heights_um.append(height_um)
        if shot.arrived >= shot.slices:
            self._queue(self._gathering.pop(key))

    def flush(self) -> None:
        """Stacks that were cut short go as they are."""
        for key in list(self._gathering):
            self._queue(self._gathering.pop(key))

    def take(self) -> Shot | None:
        """Remove and return the shot whose turn it is, if one is ready."""
        if not self.ready:
            return None
        shot = self.ready.popitem(last=False)[1]
        self.held_bytes -= shot.size
        return shot

    def skip(self, index: dict[str, int], reason: str) -> None:
        """Note a shot that will not be restored."""
        self.skipped.append(Skipped(index, reason))
        self.reasons[reason] += 1

    def _reserve(self, shot: Shot, size: int) -> None:
        while self.held_bytes + size > self.limit_bytes >= size and (oldest := self.take()):
            self.skip(oldest.index, FULL)
        if self.held_bytes + size > self.limit_bytes:
            self.skip(shot.index, FULL)
        else:
            shot.size = size
            self.held_bytes += size

    def _queue(self, shot: Shot) -> None:
        if not shot.size:
            return
        # A newer shot takes the older one's place in the queue, so that no channel starves.
        key = id(shot) if self.every_frame else shot.channel
        if older := self.ready.get(key):
            self.held_bytes -= older.size
            self.skip(older.index, NEWER)
        self.ready[key] = shot
