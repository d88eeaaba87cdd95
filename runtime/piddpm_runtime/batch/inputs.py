"""The images below a folder, and an account of whatever else might be one."""

import os
import stat
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from piddpm_runtime.batch.outputs.names import TIFF_SUFFIXES, is_store
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import is_image, open_image
from piddpm_runtime.notes import log

# Notes, tables, scripts, sidecars and unfinished copies. A file of any other suffix may be an image.
NOT_IMAGES = {
    *(".txt", ".md", ".rtf", ".log", ".pdf", ".html", ".htm", ".doc", ".docx", ".ppt", ".pptx"),
    *(".csv", ".tsv", ".xls", ".xlsx", ".py", ".ipynb", ".ijm", ".m", ".sh", ".roi", ".lut"),
    *(".yaml", ".yml", ".json", ".xml", ".toml", ".ini", ".cfg", ".db", ".ome", ".index", ".lifext", ".md5"),
    *(".part", ".partial", ".tmp", ".crdownload", ".lock"),
}
SYSTEM_FOLDERS = ("System Volume Information", "$RECYCLE.BIN", "lost+found")  # At a drive's top, and never readable.
MOST_NAMED = 12


@dataclass
class LeftOut:
    """What a search could not take."""

    unknown: list[Path] = field(default_factory=list)  # Files of a format that has no reader.
    outward: list[Path] = field(default_factory=list)  # Links to a folder that holds the searched one.
    unreadable: dict[Path, str] = field(default_factory=dict)  # Each with its cause.

    def notes(self) -> list[str]:
        """Lines about what was passed over, where that is no error."""
        notes = [f"{link} was not followed: it leads to a folder above the inputs." for link in self.outward]
        if self.unknown:
            notes.append(f"Left out, because piddpm does not read their format: {_listed(self.unknown)}.")
        return notes

    def errors(self) -> list[str]:
        """One line for each cause."""
        by_cause: dict[str, list[Path]] = {}
        for path, cause in self.unreadable.items():
            by_cause.setdefault(cause, []).append(path)
        return [f"Cannot read {_listed(paths)}: {cause}." for cause, paths in by_cause.items()]


def distinct_images(paths: Sequence[Path], skip: Path, left_out: LeftOut | None = None) -> list[tuple[Path, Path]]:
    """As `images_in` for several paths. An image comes once, however many links and files of its set there are."""
    found: dict[Path, tuple[Path, Path]] = {}
    for file, folder in (image for path in paths for image in images_in(path, skip, left_out)):
        if (real := file.resolve()) not in found or not file.is_symlink():
            found[real] = file, folder
    return [found[real] for real in one_of_each_set(list(found))]


def one_of_each_set(files: list[Path]) -> Iterator[Path]:
    """Micro-Manager and OME-TIFF spread one image over several files, any of which opens it all. One is enough."""
    seen: set[tuple] = set()
    for file in files:
        shown: set[tuple] = {(None, file)}
        if len(files) > 1 and file.suffix.lower() in TIFF_SUFFIXES:
            with suppress(InputError), open_image(file) as scenes:  # A bad file is reported in its turn.
                shown = {(scene.name, *sorted(map(Path.resolve, scene.files or [file]))) for scene in scenes}
        if not shown <= seen:
            yield file
        seen |= shown


def images_in(path: Path, skip: Path | None = None, left_out: LeftOut | None = None) -> list[tuple[Path, Path]]:
    """The image itself, or each image below a folder, with the subfolder that it lies in.

    What is left out is added to `left_out`. Without one, notes go to the log, and an unreadable folder is an error.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir() or is_image(path):
        return [(path, Path())]
    if skip:
        refuse_same_folder(path, skip)
    missed = left_out or LeftOut()
    found = images_below(path, skip, missed)
    if not found:
        causes = [*missed.errors(), *missed.notes()]
        raise InputError(" ".join([f"{path} holds no image in a format that piddpm reads.", *causes]))
    if left_out is None:
        if missed.unreadable:
            raise InputError(" ".join(missed.errors()))
        for note in missed.notes():
            log.warning(note)
    return [(image, image.parent.relative_to(path)) for image in found]


def refuse_same_folder(inputs: Path, output: Path) -> None:
    """Results among the inputs would be taken for inputs by the next search."""
    if output.resolve() == inputs.resolve():
        raise InputError(
            f"{inputs} holds the inputs. Give another folder for the results, such as {inputs / 'restored'}."
        )


def images_below(root: Path, skip: Path | None, left_out: LeftOut) -> list[Path]:
    """Each image in a folder and its subfolders, but for `skip` and what is hidden.

    Links are followed last, so a folder that is reached in several ways is searched once, under its own name.
    """
    top, results = root.resolve(), skip and skip.resolve()
    images, folders, seen = [], deque([root]), {results}
    while folders:
        folder = folders.popleft()
        real = folder.resolve()
        if real in seen or (results in real.parents and results not in top.parents):
            continue
        if real in top.parents:
            left_out.outward.append(folder)
            continue
        seen.add(real)
        if is_store(folder):
            images.append(folder)
            continue
        for path, mode in _entries(folder, left_out):
            if stat.S_ISDIR(mode):
                (folders.append if path.is_symlink() else folders.appendleft)(path)
            elif is_image(path):
                images.append(path)
            elif stat.S_ISREG(mode) and _may_be_image(path):
                left_out.unknown.append(path)
    left_out.unknown.sort()
    return sorted(images, key=lambda image: (image.parent.parts, image.name))


def _entries(folder: Path, left_out: LeftOut) -> Iterator[tuple[Path, int]]:
    """Each path in a folder, with the mode of what it is or leads to."""
    try:
        paths = sorted(folder.iterdir(), key=str)
    except OSError as error:
        left_out.unreadable[folder] = error.strerror or str(error)
        return
    for path in paths:
        if path.name.startswith(".") or path.name in SYSTEM_FOLDERS:
            continue
        try:
            yield path, path.stat().st_mode
        except OSError as error:
            gone = isinstance(error, FileNotFoundError)
            if _may_be_image(path) and (not gone or os.path.lexists(path)):  # A writer may just have renamed it.
                left_out.unreadable[path] = "the link leads nowhere" if gone else error.strerror or str(error)


def _may_be_image(path: Path) -> bool:
    return path.suffix.lower() not in NOT_IMAGES


def _listed(paths: Collection[Path]) -> str:
    """All of a few paths. Of many, the first of each suffix comes first, and the rest are counted."""
    first_of_kind = {path.suffix.lower(): path for path in reversed(list(paths))}
    named = list(dict.fromkeys([*first_of_kind.values(), *paths]))[:MOST_NAMED]
    text = ", ".join(map(str, sorted(named)))
    if len(paths) <= MOST_NAMED:
        return text
    kinds = Counter(path.suffix.lower() or "with no suffix" for path in paths).most_common(MOST_NAMED)
    return f"{text} and {len(paths) - MOST_NAMED} more (in all, {', '.join(f'{n} {kind}' for kind, n in kinds)})"
