"""Where a watched image's result goes, and what may be replaced there. All of it is read from the results' records."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from piddpm_runtime.errors import InputError
from piddpm_runtime.files.records import Record, companions, is_made_by, record_of
from piddpm_runtime.files.request import Request, layer_path, report_path
from piddpm_runtime.io.files import image_name

FORMAT = 1


@dataclass(frozen=True)
class Origin:
    """What a result records, under "watched", of how it came about. Each value is a digest."""

    folder: str
    options: str
    state: str  # Of the input's files, so that a restart need not read them.
    beginning: str | None
    format: int = FORMAT

    @classmethod
    def of(cls, record: Record) -> "Origin | None":
        watched = record.get("watched", {})
        return cls(**watched) if watched.get("format") == FORMAT else None

    def record(self) -> Record:
        return {"watched": asdict(self)}


def result_for(source: Path, folder: Path, origin: Origin, request: Request, busy: set[str]) -> Path:
    """The result that this input has already, or else the first name that no other input has.

    `busy` has the files, in lower case, that are being written for other inputs.
    """
    free = None
    for number, result in enumerate(_names(source, folder)):
        if all(str(path).casefold() not in busy for path in request.paths(result)):
            records = [record_of(layer_path(result, layer)) for layer in request.options.layers]
            if all(_is_for(source, origin, record) for record in records if record):
                if records[0]:
                    return result
                free = free or result
        if free and number and not result.exists():
            break
    assert free
    return free


def is_finished(result: Path, origin: Origin, request: Request) -> bool:
    record = record_of(result)
    return Origin.of(record) == origin and all(
        is_made_by(path, record["fingerprint"]) for path in request.paths(result)[1:]
    )


def make_way(result: Path, origin: Origin, request: Request) -> tuple[bool, list[str]]:
    """Whether what lies at this result's paths may be replaced, and notes for the user."""
    earlier, beside = Origin.of(record_of(result)), companions(result)
    if earlier and earlier.beginning not in (None, origin.beginning) and not request.overwrite:
        kept = _set_aside(result, beside)
        return False, [f"Another image had this name before. Its result is now {kept.name}."]
    if earlier and earlier.options != origin.options and not request.overwrite:
        raise InputError(f"{result} was made with other options. Choose another folder, or pass --overwrite.")
    # A kill can fall between the layers and the result.
    own = {result, *beside} if earlier else {path for path, record in beside.items() if Origin.of(record)}
    return request.overwrite or all(path in own for path in (*request.paths(result), *beside) if path.exists()), []


def _names(source: Path, folder: Path) -> Iterator[Path]:
    with_format = source.name.replace(".", "_")
    yield from (folder / f"{name}.ome.tif" for name in (image_name(source), with_format))
    yield from (folder / f"{with_format}_{number}.ome.tif" for number in count(2))


def _is_for(source: Path, origin: Origin, record: Record) -> bool:
    """Two watched folders may share an output, and a folder may have been moved."""
    earlier = Origin.of(record) or origin
    same_image = origin.beginning is not None and earlier.beginning == origin.beginning
    return record.get("input") == source.name and (earlier.folder == origin.folder or same_image)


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
