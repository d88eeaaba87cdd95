"""What a caller controls while a restoration runs: its threads, its progress and its cancelling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Event
from typing import Self

from piddpm_runtime.errors import Cancelled


@dataclass(frozen=True)
class Run:
    """It is passed down to every step that takes time.

    Attributes:
        threads: How many the step may use.
        progress: Is given each count of pixels as they are finished.
        cancel: Once it is set, from any thread, the next step raises `Cancelled`.
    """

    threads: int = 1
    progress: Callable[[int], object] | None = None
    cancel: Event | None = None

    def stop_if_cancelled(self) -> None:
        """Call this between short steps."""
        if self.cancel and self.cancel.is_set():
            raise Cancelled

    def advance(self, pixels: int) -> None:
        """Report finished pixels."""
        self.stop_if_cancelled()
        if self.progress:
            self.progress(pixels)

    def telling(self, listener: Callable[[float], object] | None, total: int) -> Self:
        """The same run, which gives `listener` the share of `total` pixels that is finished so far."""
        done = 0

        def progress(pixels: int) -> None:
            nonlocal done
            done += pixels
            if listener:
                listener(done / total)

        return replace(self, progress=progress)
