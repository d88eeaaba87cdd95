"""Reconstructing a file of frames into a file of volumes, a few frames at a time."""

import json
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.arrays import region_of
from piddpm_runtime.batch.outputs.formats import create_result, save_picture
from piddpm_runtime.batch.outputs.names import picture_path
from piddpm_runtime.batch.outputs.resuming import frame_into, job_name
from piddpm_runtime.batch.workers import run_tasks
from piddpm_runtime.io.axes import frame_indices
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.lightfield.pictures import depth_picture
from piddpm_runtime.lightfield.reading import Frames
from piddpm_runtime.lightfield.reconstructor import Reconstructor
from piddpm_runtime.lightfield.screening import Omissions
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.cluster import Cluster
from piddpm_runtime.tiles.geometry import Tile

BUSY_VOXELS = 2**25  # In all threads together, at about 150 bytes each.
CHUNK = 1024
FEWEST_QUEUED = 32  # Tasks at a scheduler, each with its frames. Workers may yet join.
REVISION = 2  # Rises whenever the same job gives other voxels, so that an unfinished store is not resumed with them.

Reconstructed = tuple[int, np.ndarray, Omissions]  # A frame's number, its volume, and what was left out of it.


def write_volumes(
    frames: Frames, reconstructor: Reconstructor, result: Path, run: Run = Run(), cluster: Cluster | None = None
) -> Omissions:
    """Write OME-TIFF or OME-Zarr, and beside it the brightest that each voxel gets, with depth as colour.

    An interrupted Zarr store goes on from where it stopped. Only this process reads and writes files.
    `run` advances by each frame's pixels. Returns what was left out of all the frames.
    """
    scene, brightest, total = _blank(frames, reconstructor), np.zeros(reconstructor.shape, np.float32), Omissions()
    chunks = [min(length, CHUNK) for length in scene.pixels.shape[-2:]]
    with create_result(result, [scene], [chunks], _job(scene, frames, reconstructor), run.threads) as (array,):
        series = _Series(array, scene)
        earlier = series.finished()
        wanted = [number for number in range(len(frames)) if number not in earlier]
        with closing(_reconstructed(frames, wanted, reconstructor, run, cluster)) as made:
            stored = ((number, series.read(number), omitted) for number, omitted in earlier.items())
            for number, volume, omitted in chain(stored, made):
                if number not in earlier:
                    series.store(number, volume, omitted)
                np.maximum(brightest, volume, out=brightest)
                total += omitted
                run.advance(prod(frames.shape))
    save_picture(picture_path(result, "depth"), depth_picture(brightest, reconstructor.voxels.depths_um))
    return total


class _Series:
    """The volumes of a result, each one tile. A store's ledger also keeps what was left out of their frames."""

    def __init__(self, array: Any, scene: Scene) -> None:
        indices = enumerate(frame_indices(scene, 0, stacks=True))
        self._frames = [frame_into(None, {"image": array}, index, str(number)) for number, index in indices]
        region = region_of(self._frames[0].sinks["image"].shape)
        self._tile = Tile(region, region)

    def finished(self) -> dict[int, Omissions]:
        """What was left out of each frame whose volume an earlier run stored."""
        found = {}
        for number, frame in enumerate(self._frames):
            if not frame.remaining([self._tile]):
                with suppress(OSError, ValueError):  # The frame of a note that a power cut spoilt is done again.
                    found[number] = Omissions(**json.loads(frame.ledgers[0].read_text()))
        return found

    def read(self, number: int) -> np.ndarray:
        """A stored volume. One of a single depth has no Z axis."""
        return self._frames[number].sinks["image"][self._tile.core]

    def store(self, number: int, volume: np.ndarray, omitted: Omissions) -> None:
        """The note is written first, so that every finished volume has one."""
        frame = self._frames[number]
        for ledger in frame.ledgers:
            ledger.write_text(json.dumps(asdict(omitted)))
        frame.store(self._tile, {"image": volume if len(self._tile.core) == 3 else volume[0]}, upscale=1)


def _reconstructed(
    frames: Frames, wanted: list[int], reconstructor: Reconstructor, run: Run, cluster: Cluster | None
) -> Generator[Reconstructed, None, None]:
    workers = max(cluster.threads if cluster else min(run.threads, BUSY_VOXELS // prod(reconstructor.shape)), 1)
    size = int(np.clip(len(wanted) // workers, 1, reconstructor.batch))
    groups = [wanted[start : start + size] for start in range(0, len(wanted), size)]
    each = Run(cancel=None if cluster else run.cancel)  # An event cannot be sent to another process.
    with closing(frames.read(wanted)) as planes:
        tasks = (partial(_work, numbers, np.stack([next(planes) for _ in numbers]), each) for numbers in groups)
        for group in run_tasks(tasks, reconstructor, cluster or workers, max(2 * workers, FEWEST_QUEUED)):
            yield from group


def _work(numbers: Sequence[int], frames: np.ndarray, run: Run, reconstructor: Reconstructor) -> list[Reconstructed]:
    return list(zip(numbers, *reconstructor.counted(frames, run), strict=True))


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
            "revision": REVISION,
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


def _job(scene: Scene, frames: Frames, reconstructor: Reconstructor) -> str:
    calibration, pairs = reconstructor.calibration, reconstructor.dictionary.pairs if reconstructor.dictionary else ()
    camera = calibration.dark, calibration.response, calibration.defects
    return job_name(scene.record, frames.identity, *camera, *chain.from_iterable(pairs))
