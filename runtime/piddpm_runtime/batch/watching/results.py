"""Where a watched image's result goes, and what may be replaced there. All of it is read from the results' records."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from piddpm_runtime.batch.fingerprints import Fingerprint
from piddpm_runtime.batch.outputs.names import layer_path, report_path
from piddpm_runtime.batch.outputs.records import Record, companions, record_of
from piddpm_runtime.batch.request import Request
from piddpm_runtime.batch.restoring import Outcome, files_of, kept_result
from piddpm_runtime.batch.watching.growth import Contents
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import image_name
from piddpm_runtime.io.readers import open_image

FORMAT = 2
KNOWN_FORMATS = (1, 2)  # Format 1 has no "contents", so it cannot show that a file has only grown.


@dataclass(frozen=True)
class Origin:
    """How a result comes about. It is recorded under "watched"."""

    folder: str  # A digest of its path.
    options: Fingerprint  # With no input.
    state: str  # A digest of the sizes and times of the input's files, so that a restart need not read them.

    def record(self, source: Path) -> Record:
        """What the result's record gains. This reads all of the input."""
        with open_image(source) as scenes:
            contents = Contents.of(scenes)._asdict()
        digests = {"folder": self.folder, "options": self.options.request[:16], "state": self.state}
        return {"watched": {**digests, "contents": contents, "format": FORMAT}}

    def has_options_of(self, watched: Record) -> bool:
        """Whether a result with this "watched" entry was made with the same options."""
        return watched["options"] in (self.options.request[:16], self.options.request_in_0_2[:16])


def result_for(source: Path, folder: Path, origin: Origin, request: Request, busy: set[str]) -> Path:
    """The result that this input has already, or else the first name that no other input has.

    `busy` has the files, in lower case, that are being written for other inputs.
    """
    free = None
    for number, result in enumerate(_names(source, folder)):
        if all(str(path).casefold() not in busy for path in request.paths(result)):
            records = [record_of(layer_path(result, layer)) for layer in request.options.layers]
            if all(_is_for(source, origin, record, request) for record in records if record):
                if records[0]:
                    return result
                free = free or result
        if free and number and not result.exists():
            break
    assert free
    return free


def finished(source: Path, result: Path, origin: Origin, request: Request) -> Outcome | None:
    """The outcome, if the input has not been touched since its result, and there is no work to do."""
    record = record_of(result)
    watched = _watched(record)
    if watched and (watched["folder"], watched["state"]) == (origin.folder, origin.state):
        return kept_result(source, result, record, request) if origin.has_options_of(watched) else None
    return None


def make_way(source: Path, result: Path, origin: Origin, request: Request) -> tuple[bool, list[str]]:
    """Whether what lies at this result's paths may be replaced, and notes for the user.

    A result that may be of another image is moved aside, and never replaced.
    """
    record, beside = record_of(result), companions(result)
    watched, own = _watched(record), set()
    if not record:  # A kill can fall between the layers and the result.
        own = {path for path, layer in beside.items() if _watched(layer)}
    elif not (watched or request.overwrite) or _is_unchanged(source, record, request):
        return request.overwrite, []
    elif watched.get("state") != origin.state and not _has_grown(source, watched):
        cause = "Another image had" if "contents" in watched else "Another image may have had"
        return request.overwrite, [f"{cause} this name before. Its result is now {_set_aside(result, beside).name}."]
    elif origin.has_options_of(watched) or request.overwrite:
        own = {result, *beside}
    else:
        raise InputError(f"{result} was made with other options. Choose another folder, or pass --overwrite.")
    return request.overwrite or all(path in own for path in (*request.paths(result), *beside) if path.exists()), []


def _watched(record: Record) -> Record:
    watched = record.get("watched", {})
    return watched if watched.get("format") in KNOWN_FORMATS else {}


def _is_unchanged(source: Path, record: Record, request: Request) -> bool:
    """Whether the result is of these very bytes and options. The file may have been copied or touched since."""
    with open_image(source) as scenes:
        return request.fingerprint(files_of(source, scenes)).matches(record)


def _has_grown(source: Path, watched: Record) -> bool:
    """Or has stayed as it was."""
    if "contents" not in watched:
        return False
    with open_image(source) as scenes:
        return Contents(**watched["contents"]).is_within(scenes)


def _names(source: Path, folder: Path) -> Iterator[Path]:
    with_format = source.name.replace(".", "_")
    yield from (folder / f"{name}.ome.tif" for name in (image_name(source), with_format))
    yield from (folder / f"{with_format}_{number}.ome.tif" for number in count(2))


def _is_for(source: Path, origin: Origin, record: Record, request: Request) -> bool:
    """Two watched folders may share an output, and a folder may have been moved."""
    watched = _watched(record)
    if record.get("input") != source.name:
        return False
    if not watched or watched["folder"] == origin.folder or _is_unchanged(source, record, request):
        return True
    return _has_grown(source, watched) and not Contents(**watched["contents"]).is_blank


def _set_aside(result: Path, beside: dict[Path, Record]) -> Path:
    def new_paths(kept: Path) -> dict[Path, Path]:
        layers = {path: record["layer"] for path, record in beside.items()} | {result: "image"}
        return {
            path: report_path(kept) if layer == "report" else layer_path(kept, layer) for path, layer in layers.items()
        }

    names = (result.with_name(f"{image_name(result)}_earlier{number}.ome.tif") for number in count(1))
    kept = next(name for name in names if not any(map(Path.exists, new_paths(name).values())))
    for old, new in new_paths(kept).items():
        old.rename(new)
    return kept
