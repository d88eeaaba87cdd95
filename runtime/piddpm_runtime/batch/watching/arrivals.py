"""Which images a folder holds, and when each is next worth a try."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from threading import Event
from time import monotonic

import watchfiles

from piddpm_runtime.batch.inputs import LeftOut, images_below
from piddpm_runtime.batch.outputs.names import is_store
from piddpm_runtime.batch.watching.settling import State, state_of
from piddpm_runtime.io.readers import is_image
from piddpm_runtime.notes import log

TICK_MS = 100
LISTING_SHARE = 0.02  # Of the time, at most, goes to listing the folder.


@dataclass
class Arrival:
    """What is known of one image in the folder."""

    state: State
    changed: float  # When it was last seen to change. A file's own time may come from another computer's clock.
    quiet: float  # The seconds that it must stay unchanged.
    restored: bool = False
    said: str | None = None  # The last line about it, which is not repeated.


class Arrivals:
    """The images below `folder`, but not below `output`. Whatever else might be one is logged once.

    Events only speed this up: the folder is also listed now and then, because a network share may send none.
    """

    def __init__(self, folder: Path, output: Path, settle: float) -> None:
        self.folder, self.output, self.settle = folder, output, settle
        self.left_out = LeftOut()  # By the last listing.
        self._named: set[Path] = set()  # Those of its unknown files that have been named.
        self.known: dict[Path, Arrival] = {}
        self.waiting: dict[Path, float] = {}  # When each is due.

    def due(self, stop: Event) -> Iterator[list[Path]]:
        """The images whose turn has come, until `stop` is set. They are no longer `waiting`."""
        next_listing = 0.0
        for changed in self._events(stop):
            for image in {image for path in changed if (image := self._image_at(path))}:
                self.look_at(image)
            if (start := monotonic()) >= next_listing:
                for image in dict.fromkeys([*self._list(), *self.known]):
                    self.look_at(image)
                next_listing = monotonic() + max(self.settle, (monotonic() - start) / LISTING_SHARE)
            now = monotonic()
            if due := [image for image, time in self.waiting.items() if time <= now]:
                self.waiting = {image: time for image, time in self.waiting.items() if time > now}
                yield [image for image in due if image in self.known]

    def look_at(self, image: Path) -> Arrival | None:
        """Bring what is known of an image up to date. One that has changed waits anew."""
        state, arrival = state_of(image), self.known.get(image)
        if state is None:
            self.known.pop(image, None)
            self.waiting.pop(image, None)
            return None
        if arrival is None or arrival.state != state:
            arrival = self.known.setdefault(image, Arrival(state, 0, self.settle))
            if arrival.restored:  # Its writer pauses. Without longer waits, every pause would cost a whole run.
                arrival.quiet, arrival.restored = min(2 * arrival.quiet, 32 * self.settle), False
            arrival.state, arrival.changed = state, monotonic()
            self.waiting[image] = arrival.changed + arrival.quiet
        return arrival

    def put_off(self, image: Path, seconds: float) -> None:
        """Give an image a turn in so many seconds, unless it has one already."""
        self.waiting.setdefault(image, monotonic() + seconds)

    def _list(self) -> list[Path]:
        """A file of unknown format is named at its second listing, for it may only be a writer's temporary one."""
        listed_before, now = set(self.left_out.unknown), LeftOut()
        images = images_below(self.folder, self.output, now)
        news = LeftOut(
            [path for path in now.unknown if path in listed_before and path not in self._named],
            [path for path in now.outward if path not in self.left_out.outward],
            {path: cause for path, cause in now.unreadable.items() if path not in self.left_out.unreadable},
        )
        self.left_out, self._named = now, listed_before.intersection(now.unknown)
        for line in (*news.notes(), *news.errors()):
            log.warning(line)
        return images

    def _events(self, stop: Event) -> Iterator[list[Path]]:
        while not stop.is_set():
            # The folder may be gone for a while, or the system may have run out of watches.
            with suppress(OSError, RuntimeError):
                for changes in watchfiles.watch(
                    self.folder,
                    watch_filter=None,
                    debounce=TICK_MS,
                    step=TICK_MS // 4,
                    rust_timeout=TICK_MS,
                    yield_on_timeout=True,
                    stop_event=stop,
                    ignore_permission_denied=True,
                ):
                    yield [Path(path) for _, path in changes]
            if not stop.wait(self.settle):
                yield []

    def _image_at(self, path: Path) -> Path | None:
        """The image that a changed path is, or lies in."""
        in_results = path.is_relative_to(self.output) and self.output.is_relative_to(self.folder)
        if in_results or not path.is_relative_to(self.folder):
            return None
        for step in list(accumulate(path.relative_to(self.folder).parts, Path.joinpath, initial=self.folder))[1:]:
            # A linked folder may have other names too, so it is left to the listing, which chooses one.
            if step.name.startswith(".") or os.path.islink(step):  # noqa: PTH114 (Path's raises on a dropped share.)
                return None
            if is_store(step):
                return step if step not in self.waiting else None  # Listing a store at each chunk would be quadratic.
        with suppress(OSError):
            return path if is_image(path) and path.is_file() else None
        return None
