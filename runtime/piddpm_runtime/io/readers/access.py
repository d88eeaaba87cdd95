"""Calls into a format's library: one thread at a time, quietly, and with any failure as one line."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from piddpm_runtime.errors import InputError
from piddpm_runtime.io import libraries

_inside_reader = ContextVar("inside_reader", default=False)
_warning_filters = threading.RLock()  # `catch_warnings` swaps a global.

for _library in ("tifffile", "liffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(lambda _: not _inside_reader.get())


def cut_short(what: str = "its pixels") -> InputError:
    """The error for a file that holds less than it describes."""
    return InputError(f"it is cut short or damaged: some of {what} are missing. Copy or export it again.")


class Access:
    """Guards one open file. Readers raise `InputError` with the cause alone, and the file's name is added here."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._closed = False

    @contextmanager
    def opening(self) -> Iterator[None]:
        """As `reading`, with the library's warnings silenced too."""
        with _warning_filters, warnings.catch_warnings(action="ignore"), self.reading():
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the file for this thread, and turn any exception into an `InputError` that names it."""
        with self._lock:
            if self._closed:
                raise RuntimeError(f"{self._path} is closed. Read its pixels inside the `with open_image` block.")
            token = _inside_reader.set(True)
            try:
                yield
            except Exception as error:  # Parsers meet damage with every kind of exception.
                raise InputError(" ".join(f"Cannot read {self._path}: {_cause(error)}".splitlines())) from error
            finally:
                _inside_reader.reset(token)

    def close(self) -> None:
        """Wait for a read in progress, and allow no more."""
        with self._lock:
            self._closed = True


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, PermissionError):
        return "permission is denied, or another program has it open."
    if isinstance(error, ImportError):
        return libraries.advice(error)
    if isinstance(error, MemoryError):
        return "it asks for more memory than is free."
    detail = str(error).partition(" b'")[0].rstrip(".:")  # Without the bytes that some parsers quote.
    return f"it is damaged, or not what its suffix says ({type(error).__name__}: {detail:.160})."
