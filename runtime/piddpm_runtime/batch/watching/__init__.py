"""Restoring the images that appear in a folder, each once its writer has finished."""

from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from threading import Event
from typing import Any

from piddpm_runtime.batch.inputs import refuse_same_folder
from piddpm_runtime.batch.keywords import path_from, request_from
from piddpm_runtime.batch.outputs.names import names_a_file
from piddpm_runtime.batch.restoring import Outcome
from piddpm_runtime.batch.watching.arrivals import Arrivals
from piddpm_runtime.batch.watching.loop import LONGEST_RETRY_SECONDS, restore_arrivals
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import is_image

SETTLE_SECONDS = 2.0  # The step of a FAT disk's clock, so that no write can go unseen.


class Watch(Iterator[Outcome]):
    """The iterator that `watch` returns. The folder is watched only while its next outcome is being asked for."""

    def __init__(self, arrivals: Arrivals, outcomes: Iterator[Outcome]) -> None:
        self._arrivals, self._outcomes = arrivals, outcomes

    def __next__(self) -> Outcome:
        return next(self._outcomes)

    @property
    def unreadable(self) -> list[Path]:
        """The folders and links that could not be searched, when the folder was last listed."""
        return list(self._arrivals.left_out.unreadable)


def watch(
    folder: str | Path, output: str | Path, *, settle: float = SETTLE_SECONDS, stop: Event | None = None, **options: Any
) -> Watch:
    """Restore each image below `folder` into `output`, as `piddpm watch` does, and yield each outcome.

    Arguments that would fail for every file raise `InputError` here. A file that fails raises nothing: it is tried
    again, ever more rarely. The logger `piddpm` is told of files that wait (INFO) or cannot be taken (WARNING).

    Args:
        folder: The images that are there already are restored too.
        output: The folder for the results. It may lie inside `folder`.
        settle: The seconds for which a file must be unchanged.
        stop: Once it is set, from any thread, the file in hand is dropped and the iteration ends.
        **options: The command's flags: the fields of `Options`; the optics, named as the flags or as `Microscope`'s
            fields, or as the YAML file `optics`; and axes, channels, dtype, check, report and overwrite.

    Returns:
        An iterator of outcomes. Each has the absolute paths `source` and `result`; `error`, a line if it failed;
        `skipped`, if its result was there already; `stale`, why that result is out of date; and its `notes`.
    """
    folder, output = path_from("folder", folder), path_from("output", output)
    request = request_from(options)
    _check_folders(folder, output)
    if not (isinstance(settle, Real) and 0 < float(settle) <= LONGEST_RETRY_SECONDS):
        raise InputError(f"settle must be above 0 and at most {LONGEST_RETRY_SECONDS} seconds, not {settle!r}.")
    if stop is not None and not isinstance(stop, Event):
        raise InputError(f"stop must be a threading.Event, not {stop!r}.")
    request.validate()
    output.mkdir(parents=True, exist_ok=True)
    arrivals = Arrivals(folder.resolve(), output.resolve(), settle)
    return Watch(arrivals, restore_arrivals(arrivals, request, stop or Event()))


def _check_folders(folder: Path, output: Path) -> None:
    if not folder.is_dir() or is_image(folder):
        raise InputError(f"{folder} is not a folder of images." if folder.exists() else f"{folder} does not exist.")
    if names_a_file(output) or output.is_file():
        raise InputError(f"{output} names one file. Give a folder for the results.")
    refuse_same_folder(folder, output)
