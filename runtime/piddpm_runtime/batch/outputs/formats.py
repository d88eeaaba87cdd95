"""Making a file in the format that its name asks for. It appears whole, or not at all."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from PIL import Image

from piddpm_runtime.batch.outputs.names import is_store
from piddpm_runtime.io.files import atomic
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.io.writers import ome_tiff

Chunks = Sequence[Sequence[int]]  # For a store, each scene's chunk size in Y and X.


def create_result(
    path: Path,
    scenes: Sequence[Scene],
    chunks: Chunks,
    job: str,
    threads: int,
    finished: ome_tiff.Finished | None = None,
) -> AbstractContextManager[list[Any]]:
    """An array to fill for each scene, in OME-TIFF or OME-Zarr. The same `job` resumes an unfinished store."""
    if not is_store(path):
        return ome_tiff.create(path, scenes, finished)
    from piddpm_runtime.io.writers import ome_zarr

    return ome_zarr.create(path, scenes, chunks, job, threads, finished)


def create_scratch(path: Path, scenes: Sequence[Scene], chunks: Chunks, job: str) -> AbstractContextManager[list[Any]]:
    """Arrays as from `create_result`, which are deleted after the block."""
    if not is_store(path):
        return ome_tiff.scratch(path, scenes)
    from piddpm_runtime.io.writers import ome_zarr

    return ome_zarr.scratch(path, scenes, chunks, job)


def save_picture(path: Path, picture: Image.Image) -> None:
    """As PNG."""
    with atomic(path) as partial:
        picture.save(partial, "PNG")


def remove_results(paths: Iterable[Path]) -> None:
    """Delete files and stores alike."""
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
