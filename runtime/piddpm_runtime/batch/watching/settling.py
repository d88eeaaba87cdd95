"""Signs that a file is still being written. None is certain, so a result that came too soon is remade."""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from piddpm_runtime.io.scene import Scene


class State(NamedTuple):
    """Differs once a file, or any file of a store, has been written to.

    Results record a digest of its `repr`, so the names of the class and its fields are part of their format.
    """

    size: int
    digest: str


def state_of(path: Path) -> State | None:
    """None if the image is gone, or is neither a file nor a folder."""
    files: list[str | Path] = [path]
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises if a share has dropped.)
        files = sorted(f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
    found = []
    for file in files:
        with suppress(OSError):  # A store's writer renames its chunks into place.
            status = os.stat(file)  # noqa: PTH116
            if stat.S_ISREG(status.st_mode):
                found.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return State(sum(size for size, *_ in found), digest(found)) if found else None


def digest(value: object) -> str:
    """A short digest of a value's `repr`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def open_for_writing(images: Iterable[Path]) -> set[Path]:
    """The images that a program on this computer holds open to write. Only Linux tells, through /proc."""
    wanted, held = {os.path.realpath(image): image for image in images}, set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError), os.scandir(process / "fd") as handles:
            for handle in handles:
                with suppress(OSError):
                    target = os.readlink(handle)  # noqa: PTH115
                    image = wanted.get(target) or wanted.get("".join(target.partition(".zarr")[:2]))
                    if image and handle.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        held.add(image)
    return held


def ends_blank(scene: Scene) -> bool:
    """Whether the last row is all zeros, as in a file that was given its full size before its pixels."""
    *leading, height, width = scene.pixels.shape
    return not np.any(scene.pixels[*(length - 1 for length in leading), slice(height - 1, height), slice(0, width)])
