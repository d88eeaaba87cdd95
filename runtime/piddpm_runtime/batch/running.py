"""Many files: naming their results, and going on past a bad one."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from piddpm_runtime.batch.inputs import LeftOut, images_in
from piddpm_runtime.batch.records import Record, companions
from piddpm_runtime.batch.request import TIFF_SUFFIXES, Request, is_store
from piddpm_runtime.batch.restoring import Outcome, Progress, restore_file
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import image_name, remove_partials
from piddpm_runtime.io.readers import is_image, open_image
from piddpm_runtime.parallel import in_order
from piddpm_runtime.tiles.cluster import Cluster

SMALL_FILE_BYTES = 2**20  # Files up to this size have too few tiles to share out, so each core takes its own.
OTHER_PICTURES = (".jpg", ".jpeg", ".bmp", ".gif", ".h5", ".npy")

Item = TypeVar("Item")


def pair_with_results(inputs: Sequence[Path], output: Path, left_out: LeftOut | None = None) -> list[tuple[Path, Path]]:
    """Each image with its own result file. Folders are searched with their subfolders, which the results keep.

    `left_out` is as for `images_in`.
    """
    found: dict[Path, tuple[Path, Path]] = {}
    for file, folder in (image for path in inputs for image in images_in(path, output, left_out)):
        if (real := file.resolve()) not in found or not file.is_symlink():
            found[real] = file, folder
    found = {path: found[path] for path in one_of_each_set(list(found))}
    if names_a_file(output):
        if output.suffix.lower() not in TIFF_SUFFIXES and not is_store(output):
            raise InputError(
                f"Results are OME-TIFF or OME-Zarr, so {output} must end in .tif or .zarr, or be a folder."
            )
        if len(found) > 1:
            raise InputError(f"There are {len(found)} images, but {output} is one file. Give a folder.")
        return [(file, output) for file, _ in found.values()]
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give a folder, or a name that ends in .tif.")

    # Where plain names clash, the format is added to them, and then the folder.
    names = {file: folder / image_name(file) for file, folder in found.values()}
    for longer in (lambda file: file.name.replace(".", "_"), lambda file: f"{file.resolve().parent.name}_{file.name}"):
        counts = Counter(str(name).casefold() for name in names.values())
        names |= {
            file: name.with_name(longer(file)) for file, name in names.items() if counts[str(name).casefold()] > 1
        }
    return [(file, output / name.with_name(f"{name.name}.ome.tif")) for file, name in names.items()]


def names_a_file(output: Path) -> bool:
    return is_image(output) or output.suffix.lower() in OTHER_PICTURES


def restore_files(
    pairs: Sequence[tuple[Path, Path]],
    request: Request,
    progress: Progress = lambda share: None,
    cluster: Cluster | None = None,
) -> Iterator[Outcome]:
    """Restore each (input, result) pair. A file's failure is its outcome's `error`."""
    written = [path for _, result in pairs for path in request.paths(result)]
    removed = {path for _, result in pairs if request.overwrite for path in companions(result)} - set(written)
    _refuse_clashes([*(source for source, _ in pairs), *request.given.get("psf", ())], [*written, *removed])
    remove_partials(written)
    if cluster and not is_store(pairs[0][1]):  # One process writes a TIFF, so there a worker takes a whole file.
        each = replace(request, options=replace(request.options, threads=1))
        yield from cluster.run(
            (partial(attempt, source.absolute(), result.absolute(), each),) for source, result in pairs
        )
        return
    for members, workers, each in side_by_side(pairs, lambda pair: _is_small(pair[0]), request):
        yield from in_order([partial(attempt, *pair, each, progress, cluster) for pair in members], workers)


def side_by_side(
    items: Iterable[Item], is_small: Callable[[Item], bool], request: Request
) -> Iterator[tuple[list[Item], int, Request]]:
    """Runs of files, how many of them to restore at once, and the request with each one's share of the cores."""
    cores = request.options.cores
    for small, group in groupby(items, is_small):
        members = list(group)
        workers = min(cores, len(members)) if small else 1
        yield members, workers, replace(request, options=replace(request.options, threads=cores // workers))


def attempt(
    source: Path,
    result: Path,
    request: Request,
    progress: Progress = lambda share: None,
    cluster: Cluster | None = None,
    origin: Record | None = None,
) -> Outcome:
    try:
        return restore_file(source, result, request, progress, cluster, origin)
    except InputError as error:
        return Outcome(source, result, error=str(error))
    except OSError as error:
        return Outcome(source, result, error=f"{source}: {result} could not be written: {error}")
    except MemoryError:
        return Outcome(source, result, error=f"{source}: there is not enough memory. Try a smaller --tile.")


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


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= SMALL_FILE_BYTES


def _refuse_clashes(sources: list[Path], written: list[Path]) -> None:
    inputs = {str(source.resolve()).casefold() for source in sources}
    counts = Counter(str(path.resolve()).casefold() for path in written)
    for path in written:
        key = str(path.resolve()).casefold()
        if path.exists() and key in inputs:
            raise InputError(f"The result {path} would replace an input. Give another folder or name.")
        if any(is_store(folder) and str(folder).casefold() in inputs for folder in path.resolve().parents):
            raise InputError(f"The result {path} would lie inside an input. Give another folder.")
        if counts[key] > 1:
            raise InputError(f"Two inputs would share the result {path}. Restore them into separate folders.")
