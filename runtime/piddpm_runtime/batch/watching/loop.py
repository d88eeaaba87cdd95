"""The loop that takes each settled image to its result."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from time import monotonic

from piddpm_runtime.batch.inputs import one_of_each_set
from piddpm_runtime.batch.request import Request
from piddpm_runtime.batch.restoring import Outcome
from piddpm_runtime.batch.running import SMALL_FILE_BYTES, attempt, side_by_side
from piddpm_runtime.batch.watching.arrivals import Arrivals
from piddpm_runtime.batch.watching.results import Origin, finished, make_way, result_for
from piddpm_runtime.batch.watching.settling import State, digest, ends_blank, open_for_writing, state_of
from piddpm_runtime.errors import Cancelled, InputError
from piddpm_runtime.io.files import remove_partials
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.notes import log
from piddpm_runtime.parallel import in_order

BLANK_PATIENCE = 10  # Times as long a wait for an image that ends in zeros.
LONGEST_RETRY_SECONDS = 3600


@dataclass(frozen=True)
class Job:
    """An image that is ready to be restored, with the name that its result gets."""

    source: Path
    result: Path
    origin: Origin
    states: dict[Path, State | None]  # Of each of its files, from before any was opened.


def restore_arrivals(arrivals: Arrivals, request: Request, stop: Event) -> Iterator[Outcome]:
    """Each outcome as it comes, until `stop` is set. An image that fails is tried again, ever more rarely."""
    return _Loop(arrivals, request).run(stop)


class _Loop:
    def __init__(self, arrivals: Arrivals, request: Request) -> None:
        self.folder, self.output, self.settle = arrivals.folder, arrivals.output, arrivals.settle
        self.request, self._arrivals, self._options = request, arrivals, request.fingerprint([])
        self._littered = {partial.parent for partial in self.output.rglob(".piddpm-*.partial")}
        self._busy: dict[Path, list[Path]] = {}

    def run(self, stop: Event) -> Iterator[Outcome]:
        known = self._arrivals.known
        for due in self._arrivals.due(stop):
            held = open_for_writing([*due, *self._arrivals.waiting])
            small = {path for path in due if known[path].state.size <= SMALL_FILE_BYTES}
            for sources, workers, request in side_by_side(due, small.__contains__, self.request):
                tasks = (self._task(source, held, request, stop) for source in sources if not stop.is_set())
                for outcome in in_order(tasks, workers):
                    if outcome and self._is_news(outcome):
                        yield outcome
            self._busy.clear()

    def _task(self, source: Path, held: set[Path], request: Request, stop: Event) -> Callable[[], Outcome | None]:
        """Names are given out here, on one thread. The task may run on another."""
        try:
            job = self._job(source, held)
        except Exception as error:
            return partial(_failure, source, self.output, error)
        if job is None:
            return lambda: None
        self._busy[source] = request.paths(job.result)
        return partial(self._restore, job, request, stop)

    def _job(self, source: Path, held: set[Path]) -> Job | None:
        arrivals = self._arrivals
        if not self._is_settled(source, source, held):
            return None
        with open_image(source) as scenes:
            if (scenes[0].record or {}).get("command") == "restore":
                self._tell(source, "It is a result of piddpm, so it is left out.")
                return None
            files = sorted({source, *(Path(os.path.normpath(file)) for scene in scenes for file in scene.files)})
            blank = ends_blank(scenes[-1])
        members = [file for file in files if file in arrivals.known]
        if not all(self._is_settled(file, source, held) for file in members):
            return None
        if source != members[0] and source not in one_of_each_set([members[0], source]):
            arrivals.put_off(members[0], 0)  # The first file of a set stands for all of it.
            return None

        states = {file: arrivals.known[file].state if file in members else state_of(file) for file in files}
        origin = Origin(digest(str(self.folder)), self._options, digest(list(states.values())))
        folder = self.output / source.parent.relative_to(self.folder)
        if folder.is_relative_to(self.folder) and not self.output.is_relative_to(self.folder):
            raise InputError("its result would lie among the inputs. Give another folder for the results.")
        busy = {str(path).casefold() for paths in self._busy.values() for path in paths}
        result = result_for(source, folder, origin, self.request, busy)
        patience = BLANK_PATIENCE * self.settle if blank else 0
        left = arrivals.known[source].changed + patience - monotonic()
        if left > 0 and not finished(source, result, origin, self.request):
            arrivals.put_off(source, left)
            self._tell(source, f"It ends in zeros, so it gets {patience:g} s for its writer to go on.")
            return None
        return Job(source, result, origin, states)

    def _is_settled(self, file: Path, source: Path, held: set[Path]) -> bool:
        """If `file` is not, `source` is put off."""
        arrival = self._arrivals.look_at(file)
        if arrival and file not in held and monotonic() >= arrival.changed + arrival.quiet:
            return True
        self._arrivals.put_off(source, self.settle)
        if arrival and file in held:
            self._tell(file, "A program has it open for writing, so it waits.")
        return False

    def _restore(self, job: Job, request: Request, stop: Event) -> Outcome | None:
        done, next_look = 0.0, monotonic() + self.settle

        def progress(share: float) -> None:
            """The look at the end matters most: pixels from before a write must not get the fingerprint from after."""
            nonlocal done, next_look
            done += share
            if done > 1 - 1e-6 or monotonic() > next_look:
                start = monotonic()
                if any(state_of(file) != state for file, state in job.states.items()):
                    raise Cancelled
                next_look = monotonic() + max(self.settle, 50 * (monotonic() - start))
            if stop.is_set():
                raise Cancelled

        try:
            if job.result.parent in self._littered:
                remove_partials(request.paths(job.result))
            if kept := finished(job.source, job.result, job.origin, request):
                return kept
            overwrite, notes = make_way(job.source, job.result, job.origin, request)
            request = replace(request, overwrite=overwrite)
            outcome = attempt(job.source, job.result, request, progress, origin=job.origin.record(job.source))
            return replace(outcome, notes=notes + outcome.notes)
        except Cancelled:
            self._arrivals.put_off(job.source, self.settle)
            return None
        except Exception as error:
            return _failure(job.source, job.result, error)

    def _is_news(self, outcome: Outcome) -> bool:
        self._busy.pop(outcome.source, None)
        arrival = self._arrivals.known.get(outcome.source)
        if arrival is None:
            return not outcome.error
        repeated = arrival.said == outcome.error if outcome.error else outcome.skipped and arrival.restored
        arrival.said, arrival.restored = outcome.error, not outcome.error
        if outcome.error:
            self._arrivals.put_off(outcome.source, min(monotonic() - arrival.changed, LONGEST_RETRY_SECONDS))
        return not repeated

    def _tell(self, source: Path, line: str) -> None:
        arrival = self._arrivals.known[source]
        if arrival.said != line:
            arrival.said = line
            log.info(f"{source}: {line}")


def _failure(source: Path, result: Path, error: Exception) -> Outcome:
    """No fault in one file may end a watch that runs unattended."""
    cause = str(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}"
    return Outcome(source, result, error=cause if str(source) in cause else f"{source}: {cause}")
