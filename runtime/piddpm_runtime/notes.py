"""The lines that tell a user what was found, and how they reach a program's log."""

import logging
from collections.abc import Iterable

log = logging.getLogger("piddpm")

KEPT_KINDS = 64  # The text of a note may differ with every frame.


class Remark(str):
    """A note that says what was done, where nothing is amiss. Any other note is a warning."""


class NoteLog:
    """Logs each kind of note once, even if its numbers change from frame to frame."""

    def __init__(self, remarks: int = logging.INFO) -> None:
        """`remarks` is their level."""
        self._remarks, self._kinds = remarks, set[str]()

    def __call__(self, notes: Iterable[str], about: str = "") -> None:
        for note in notes:
            kind = about + "".join(filter(str.isalpha, note))
            if kind not in self._kinds and len(self._kinds) < KEPT_KINDS:
                self._kinds.add(kind)
                level = self._remarks if isinstance(note, Remark) else logging.WARNING
                log.log(level, f"{about}: {note}" if about else note)
