"""Open what a microscope saved, without reading its pixels."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers.access import Access
from piddpm_runtime.io.readers.stored import scenes
from piddpm_runtime.io.scene import Scene

__all__ = ["is_image", "open_image"]

# Each module has `read(path, handles) -> list[StoredArray]`. It is imported on first use, with its format's library.
READERS = {
    **dict.fromkeys([".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm"], "tiff"),
    **dict.fromkeys([".dv", ".r3d", ".mrc"], "deltavision"),
    ".czi": "czi",
    ".nd2": "nd2",
    ".lif": "lif",
    ".zarr": "ome_zarr",
    ".png": "png",
}


def is_image(path: Path) -> bool:
    """Whether the suffix is that of a format with a reader."""
    return path.suffix.lower() in READERS


@contextmanager
def open_image(path: Path) -> Iterator[list[Scene]]:
    """Yield every scene of a file. Its pixels can be read, from any thread, until the block ends.

    A file that cannot be used raises `InputError`, either here or when the damaged plane is read.
    """
    with ExitStack() as handles:
        access = Access(path)
        with access.opening():
            _check(path)
            reader = import_module(f"{__name__}.{READERS[path.suffix.lower()]}")
            found = [scene for stored in reader.read(path, handles) for scene in scenes(stored, access)]
            if not found:
                raise InputError("it holds no image.")
        handles.callback(access.close)
        yield found


def _check(path: Path) -> None:
    if not path.exists():
        raise InputError("there is no such file.")
    if not is_image(path):
        raise InputError(f"its format is not known. Give one of {', '.join(READERS)}.")
    if path.is_dir() != (path.suffix.lower() == ".zarr"):
        raise InputError("it is a folder." if path.is_dir() else "a Zarr store must be a folder.")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError("it is empty.")
