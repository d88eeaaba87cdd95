"""File names, and writing so that a result is either whole or absent."""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

from piddpm_runtime.errors import InputError


def image_name(path: Path) -> str:
    """The file's name without its format: `cell.ome.tif` and `cell.czi` are both `cell`."""
    return re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Raise unless `path` is free or may be replaced. No folder but a Zarr store ever may."""
    if path.is_dir() and not (
        path.suffix.lower() == ".zarr" and any((path / name).exists() for name in (".zgroup", "zarr.json"))
    ):
        raise InputError(f"{path} is a folder, which is never replaced. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden file beside `path`, which takes its place only if the block succeeds."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{partial_prefix(path)}{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        with suppress(OSError):  # Another result may be in them by now.
            for folder in new_folders:
                folder.rmdir()
        raise


def partial_prefix(path: Path) -> str:
    """How the hidden name of any unfinished copy of `path` begins."""
    return f".piddpm-{crc32(bytes(Path(path.name))):08x}-"


def remove_partials(paths: Iterable[Path]) -> None:
    """Delete what a killed run left of these files. An unfinished store is kept, to be resumed."""
    wanted = {(path.parent, partial_prefix(path)) for path in paths}
    for folder in {folder for folder, _ in wanted}:
        for partial in folder.glob(".piddpm-*.partial"):
            if partial.is_file() and (folder, partial.name.rpartition("-")[0] + "-") in wanted:
                partial.unlink(missing_ok=True)
