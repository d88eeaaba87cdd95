"""Reconstructing a file of frames into a file of volumes, a few frames at a time."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import asdict
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from piddpm_runtime import __version__
from piddpm_runtime.batch.request import is_store
from piddpm_runtime.batch.running import pair_with_results
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic, image_name, refuse_existing, remove_partials
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.lightfield.pictures import depth_picture
from piddpm_runtime.lightfield.reading import Frames, Volumes
from piddpm_runtime.lightfield.reconstructor import Reconstructor
from piddpm_runtime.lightfield.screening import Tally
from piddpm_runtime.parallel import in_order
from piddpm_runtime.tiles.cluster import Cluster

BUSY_VOXELS = 2**25  # In all threads together, at about 150 bytes each.
CHUNK = 1024
REVISION = 2  # Rises whenever the same job gives other voxels, so that an unfinished store is not resumed with them.

Done = tuple[Sequence[int], np.ndarray, list[Tally]]  # Frames' numbers, volumes and what was left out of each.


def result_path(source: Path, frames: Frames, output: Path) -> Path:
    """`output` itself, or NAME.ome.tif in it if it is a folder."""
    ((_, result),) = pair_with_results(frames.files[:1], output)
    if source.is_dir() and source.resolve() in result.resolve().parents:
        raise InputError(f"{source} holds the frames. Put the result outside it.")
    return result if result == output else result.with_name(f"{image_name(source.resolve())}.ome.tif")


def picture_path(result: Path, kind: str) -> Path:
    return result.with_name(f"{image_name(result)}.{kind}.png")


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path | None], overwrite: bool) -> None:
    sources = {path.resolve() for path in inputs if path}
    for path in outputs:
        if path.resolve() in sources:
            raise InputError(f"{path} is an input. Choose another name.")
        refuse_existing(path, overwrite)
        if blocking := [folder for folder in path.parents if folder.is_file()]:
            raise InputError(f"{blocking[0]} is a file, not a folder.")


def save_picture(path: Path, picture: Image.Image) -> None:
    with atomic(path) as partial_file:
        picture.save(partial_file, "PNG")


def write_volumes(
    frames: Frames,
    reconstructor: Reconstructor,
    result: Path,
    threads: int = 1,
    cluster: Cluster | None = None,
    progress: Callable[[int], object] = lambda frames: None,
) -> Tally:
    """Write OME-TIFF or OME-Zarr, and beside it the brightest that each voxel gets, with depth as colour.

    An interrupted Zarr store goes on from where it stopped. Only this process reads and writes files.
    Returns what was left out of all the frames.
    """
    remove_partials([result])
    scene, brightest = _blank(frames, reconstructor), np.zeros(reconstructor.shape, np.float32)
    with _create(result, scene, frames, reconstructor, threads) as (sink,):
        ledger = getattr(sink, "ledger", None)
        finished = _finished(ledger) if ledger else {}
        if finished:
            written = Volumes(Scene(sink.array, scene.axes, scene.channels), 0)
            for number in finished:
                np.maximum(brightest, written[number], out=brightest)
            progress(len(finished))
        total = sum(finished.values(), Tally())
        wanted = [number for number in range(len(frames)) if number not in finished]
        with closing(frames.read(wanted)) as planes:
            for numbers, volumes, tallies in _reconstructed(wanted, planes, reconstructor, threads, cluster):
                for number, volume, tally in zip(numbers, volumes, tallies, strict=True):
                    for depth, plane in enumerate(volume):
                        place = [{"T": number, "Z": depth}[axis] for axis in scene.axes[:-2]]
                        sink[*place, slice(None), slice(None)] = plane
                    np.maximum(brightest, volume, out=brightest)
                    total += tally
                    if ledger:
                        (ledger / str(number)).write_text(json.dumps(asdict(tally)))
                progress(len(numbers))
    save_picture(picture_path(result, "depth"), depth_picture(brightest, reconstructor.voxels.depths_um))
    return total


def _finished(ledger: Path) -> dict[int, Tally]:
    finished = {}
    for note in ledger.iterdir():
        with suppress(ValueError):  # The frame of a note that was cut short is done again.
            finished[int(note.name)] = Tally(**json.loads(note.read_text()))
    return finished


def _reconstructed(
    wanted: list[int], planes: Iterator[np.ndarray], reconstructor: Reconstructor, threads: int, cluster: Cluster | None
) -> Iterator[Done]:
    workers = max(cluster.threads if cluster else min(threads, BUSY_VOXELS // prod(reconstructor.shape)), 1)
    size = int(np.clip(len(wanted) // workers, 1, reconstructor.batch))
    groups = [wanted[start : start + size] for start in range(0, len(wanted), size)]
    tasks = (partial(_work, numbers, np.stack([next(planes) for _ in numbers])) for numbers in groups)
    if cluster:
        shared = cluster.share(reconstructor)
        return cluster.run(((task, shared) for task in tasks), queued=max(2 * workers, 32))
    return in_order((partial(task, reconstructor) for task in tasks), workers)


def _work(numbers: Sequence[int], frames: np.ndarray, reconstructor: Reconstructor) -> Done:
    return numbers, *reconstructor.counted(frames)


def _blank(frames: Frames, reconstructor: Reconstructor) -> Scene:
    calibration, voxels = reconstructor.calibration, reconstructor.voxels
    optics, sizes = calibration.optics, dict(zip("TZYX", (len(frames), *reconstructor.shape), strict=True))
    sizes = {axis: size for axis, size in sizes.items() if size > 1}
    return Scene(
        ome_tiff.Blank(tuple(sizes.values()), np.dtype("float32")),
        "".join(sizes),
        (Channel(optics={"na": optics.na, "emission_nm": optics.emission_nm}),),
        pixel_um=voxels.width_um(optics),
        z_step_um=voxels.step_um,
        time_step_s=frames.time_step_s,
        record={
            "version": __version__,
            "input": frames.files[0].name,
            "method": reconstructor.method,
            "iterations": reconstructor.iterations,
            "lightfield": asdict(optics),
            "voxels": asdict(voxels),
            "grid": asdict(calibration.grid),
            "dark_level": float(np.mean(calibration.dark if calibration.dark is not None else 0)),
            "hot_pixels": 0 if calibration.defects is None else int(calibration.defects.sum()),
        },
    )


def _create(
    path: Path, scene: Scene, frames: Frames, reconstructor: Reconstructor, threads: int
) -> AbstractContextManager[list[Any]]:
    if not is_store(path):
        return ome_tiff.create(path, [scene])
    from piddpm_runtime.io.writers import ome_zarr

    calibration, pairs = reconstructor.calibration, reconstructor.dictionary.pairs if reconstructor.dictionary else ()
    job = hashlib.sha256(repr((REVISION, scene.record, frames.identity)).encode())
    for array in (calibration.dark, calibration.response, calibration.defects, *(pair.high for pair in pairs)):
        job.update(b"" if array is None else array.tobytes())
    chunks = [min(length, CHUNK) for length in scene.pixels.shape[-2:]]
    return ome_zarr.create(path, [scene], [chunks], job.hexdigest()[:16], threads)
