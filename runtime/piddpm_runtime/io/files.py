"""File names, and writing so that a result is either whole or absent."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from piddpm_runtime.errors import InputError


def image_name(path: Path) -> str:
    """The file's name without its format: `cell.ome.tif` and `cell.czi` are both `cell`."""
    return re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden file beside `path`, which takes its place only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
