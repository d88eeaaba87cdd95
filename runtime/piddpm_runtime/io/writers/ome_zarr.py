"""Writing OME-Zarr 0.4 with a pyramid, from any number of processes, so that an interrupted job can go on."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.io import libraries
from piddpm_runtime.io.files import partial_prefix
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.io.writers.ome_tiff import Finished, ome_xml
from piddpm_runtime.parallel import in_order
from piddpm_runtime.physics.binning import binned

try:
    import zarr
    from numcodecs import Blosc
except ImportError as error:
    raise InputError(libraries.advice(error)) from error

LEDGER = "finished"
SMALLEST_LEVEL = 256  # The pyramid ends once a plane is no larger.
KINDS = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}  # In the order that the format asks.


@dataclass(frozen=True)
class ZarrArray:
    """One scene's full-size array, indexed in the scene's own order of axes."""

    array: Any
    axes: str
    ledger: Path  # A folder for the caller's notes on what is finished. It goes when the store is.

    @property
    def shape(self) -> tuple[int, ...]:
        """In the scene's order of axes."""
        return tuple(self.array.shape[_ordered(self.axes).index(axis)] for axis in self.axes)

    @property
    def dtype(self) -> np.dtype:
        """The type that is stored."""
        return self.array.dtype

    def __getitem__(self, key: tuple) -> np.ndarray:
        return self.array[self._reordered(key)]

    def __setitem__(self, key: tuple, block: np.ndarray) -> None:
        self.array[self._reordered(key)] = block

    def _reordered(self, key: tuple) -> tuple:
        return tuple(key[self.axes.index(axis)] for axis in _ordered(self.axes))


@contextmanager
def create(
    path: Path,
    scenes: Sequence[Scene],
    chunks: Sequence[Sequence[int]],
    job: str,
    threads: int,
    finished: Finished | None = None,
) -> Iterator[list[ZarrArray]]:
    """Yield an array to fill for each scene, in (Y, X) chunks of the given sizes.

    The work lies in a hidden folder with no image metadata, and moves to `path` only if the block succeeds.
    A later call for the same `job` finds what was written there.
    """
    hidden = _hidden(path, job)
    with _unfinished(path, job, hidden, scenes, chunks) as (root, groups, arrays):
        yield arrays
    scenes = finished() if finished else scenes
    levels = [_build_pyramid(group, threads) for group in groups]
    for scene, group, (count, smallest) in zip(scenes, groups, levels, strict=True):
        group.attrs.update(_metadata(scene, count, smallest))
    if len(scenes) > 1:
        root.attrs["bioformats2raw.layout"] = 3
        root.require_group("OME").attrs["series"] = [str(number) for number in range(len(scenes))]
        (hidden / "OME" / "METADATA.ome.xml").write_bytes(ome_xml(scenes, in_tiff=False))
    shutil.rmtree(hidden / LEDGER)
    old = _out_of_the_way(path, path) if path.exists() else None
    hidden.rename(path)
    if old:
        shutil.rmtree(old)


@contextmanager
def scratch(
    path: Path, scenes: Sequence[Scene], chunks: Sequence[Sequence[int]], job: str
) -> Iterator[list[ZarrArray]]:
    """Arrays as from `create`, and resumed alike, which are deleted once the block succeeds."""
    hidden = _hidden(path, f"{job}-scratch")
    with _unfinished(path, job, hidden, scenes, chunks) as (_, _, arrays):
        yield arrays
    shutil.rmtree(_out_of_the_way(hidden, path))


@contextmanager
def _unfinished(
    path: Path, job: str, hidden: Path, scenes: Sequence[Scene], chunks: Sequence[Sequence[int]]
) -> Iterator[tuple[Any, list[Any], list[ZarrArray]]]:
    """The root, and each scene's group and array. What other jobs left for this path is deleted."""
    for other in hidden.parent.glob(f"{partial_prefix(path)}*.partial"):
        if other not in (_hidden(path, job), _hidden(path, f"{job}-scratch")):
            shutil.rmtree(other)
    root = zarr.open_group(hidden, mode="a", zarr_format=2)
    groups = [root.require_group(str(number)) for number in range(len(scenes))] if len(scenes) > 1 else [root]
    ledger, arrays = hidden / LEDGER, []
    for number, (scene, group, chunk) in enumerate(zip(scenes, groups, chunks, strict=True)):
        shape = [scene.size(axis) for axis in _ordered(scene.axes)]
        arrays.append(ZarrArray(_level(group, 0, shape, scene.pixels.dtype, chunk), scene.axes, ledger / str(number)))
        arrays[-1].ledger.mkdir(parents=True, exist_ok=True)
    try:
        yield root, groups, arrays
    except InputError:  # The same job would only fail again.
        shutil.rmtree(hidden, ignore_errors=True)
        raise


def _hidden(path: Path, name: str) -> Path:
    return path.absolute().with_name(f"{partial_prefix(path)}{name}.partial")


def _out_of_the_way(folder: Path, path: Path) -> Path:
    """Deleting takes time, and a half-deleted folder must be neither read nor resumed."""
    return folder.rename(_hidden(path, secrets.token_hex(4)))


def _ordered(axes: str) -> list[str]:
    return [axis for axis in KINDS if axis in axes]


def _level(group: Any, number: int, shape: Sequence[int], dtype: np.dtype, chunk: Sequence[int]) -> Any:
    return group.require_array(
        str(number),
        shape=tuple(shape),
        dtype=dtype,
        chunks=(*[1] * (len(shape) - 2), *chunk),
        compressors=Blosc("lz4", shuffle=Blosc.SHUFFLE),
        chunk_key_encoding={"name": "v2", "separator": "/"},
        fill_value=0,
    )


def _build_pyramid(group: Any, threads: int) -> tuple[int, Any]:
    """Halve Y and X until they are small. Returns the count of levels, and the smallest."""
    count, above = 1, group["0"]
    while max(above.shape[-2:]) > SMALLEST_LEVEL:
        shape = [*above.shape[:-2], *(-(-length // 2) for length in above.shape[-2:])]
        below = _level(group, count, shape, above.dtype, [min(length, 1024) for length in shape[-2:]])
        corners = product(*(range(0, length, step) for length, step in zip(shape, below.chunks, strict=True)))
        for _ in in_order((partial(_halve, above, below, corner) for corner in corners), threads):
            pass
        count, above = count + 1, below
    return count, above


def _halve(above: Any, below: Any, corner: tuple[int, ...]) -> None:
    spans = [(start, start + step) for start, step in zip(corner[-2:], below.chunks[-2:], strict=True)]
    block = above[*corner[:-2], *(slice(2 * start, 2 * stop) for start, stop in spans)].astype(np.float32)
    halved = binned(np.pad(block, [(0, length % 2) for length in block.shape], "edge"))
    below[*corner[:-2], *(slice(*span) for span in spans)] = halved.round() if below.dtype.kind == "u" else halved


def _metadata(scene: Scene, levels: int, smallest: Any) -> dict[str, Any]:
    axes = _ordered(scene.axes)
    steps = {"T": scene.time_step_s, "C": None, "Z": scene.z_step_um, "Y": scene.pixel_um, "X": scene.pixel_um}

    def dataset(level: int) -> dict[str, Any]:
        factors = {axis: 2**level if axis in "YX" else 1 for axis in axes}
        scale = [(steps[axis] or 1.0) * factors[axis] for axis in axes]
        shift = [(steps[axis] or 1.0) * (factors[axis] - 1) / 2 for axis in axes]  # Of the first pixel's centre.
        return {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": scale},
                {"type": "translation", "translation": shift},
            ],
        }

    def channel(index: int) -> dict[str, Any]:
        plane = smallest[tuple(index if axis == "C" else scene.size(axis) // 2 for axis in axes[:-2])]
        known, described = plane[np.isfinite(plane)], scene.channels[index]  # JSON has no NaN.
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
        window = {"min": low, "max": high, "start": low, "end": high}
        label = {"label": described.name} if described.name else {}
        return {
            **label,
            "color": bytes(described.colour or (255, 255, 255)).hex().upper(),
            "active": True,
            "window": window,
        }

    units = {axis: {"unit": "second" if axis == "T" else "micrometer"} if steps[axis] else {} for axis in axes}
    multiscale = {
        "version": "0.4",
        "name": scene.name or "",
        "type": "mean",
        "axes": [{"name": axis.lower(), "type": KINDS[axis], **units[axis]} for axis in axes],
        "datasets": [dataset(level) for level in range(levels)],
    }
    return {
        "multiscales": [multiscale],
        "omero": {"channels": list(map(channel, range(len(scene.channels))))},
        "piddpm": scene.record,
    }
