"""Writing the activity of a file of volumes: two volumes, a picture and two tables."""

import csv
from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np

from piddpm_runtime.batch.outputs.clashes import claim
from piddpm_runtime.batch.outputs.formats import save_picture
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import labelled
from piddpm_runtime.io.files import atomic
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.lightfield.activity import THRESHOLD, Cells, find_cells, summarize, traces
from piddpm_runtime.lightfield.pictures import depth_picture
from piddpm_runtime.lightfield.reading import Volumes

FILES = ("background.ome.tif", "std.ome.tif", "std.depth.png", "cells.csv", "traces.csv")
DIAMETER_UM = 6


def write_summary(
    source: Path,
    folder: Path,
    *,
    diameter_um: float = DIAMETER_UM,
    threshold: float = THRESHOLD,
    axes: str | None = None,
    overwrite: bool = False,
    progress: Callable[[], object] = lambda: None,
) -> tuple[Cells, int]:
    """Write `FILES` into `folder`, from a series such as `write_volumes` makes.

    Returns the cells, and how many volumes were blank.
    """
    if not (0 < diameter_um < inf and 0 <= threshold <= 1):
        raise InputError("A cell's diameter must be above 0, and the threshold from 0 to 1.")
    background, std, picture, cells_table, traces_table = paths = [folder / name for name in FILES]
    claim(paths, [source], overwrite)
    with open_image(source) as scenes:
        scene = labelled(scenes[0], axes, z_step_given=False)
        if len(scenes) > 1 or "C" in scene.axes or "T" not in scene.axes or not scene.pixel_um:
            raise InputError(
                f"{source} must be one time series of one channel, with its voxel size. Reconstruct first."
            )
        series, spacing = Volumes(scene, 0), np.array([scene.z_step_um or 1, scene.pixel_um, scene.pixel_um])
        activity = summarize(series, progress)
        cells = find_cells(activity.own_std, diameter_um / spacing, threshold)
        changes = traces(series, cells, progress)

    first_um = (scene.record or {}).get("voxels", {}).get("first_um", 0)
    for path, layer, volume in ((background, "background", activity.background), (std, "std", activity.std)):
        pixels, record = volume if "Z" in scene.axes else volume[0], {**(scene.record or {}), "layer": layer}
        ome_tiff.write(
            path, [replace(scene, pixels=pixels, axes="ZYX"[-pixels.ndim :], time_step_s=None, record=record)]
        )
    save_picture(picture, depth_picture(activity.std, first_um + spacing[0] * np.arange(len(activity.std))))
    numbers, times = np.arange(len(cells.centres)) + 1, np.arange(len(series))
    places = cells.centres * spacing + [first_um, 0, 0]
    _write_table(
        cells_table,
        ["cell", "z_um", "y_um", "x_um", "voxels", "std"],
        [numbers, *places.T, map(len, cells.members), cells.strengths],
    )
    seconds = {"time_s": times * scene.time_step_s} if scene.time_step_s else {}
    _write_table(
        traces_table,
        ["frame", *seconds, "background", *(f"cell_{number}" for number in numbers)],
        [times, *seconds.values(), activity.course, *changes.T],
    )
    return cells, int(np.isnan(activity.course).sum())


def _write_table(path: Path, titles: list[str], columns: list[Iterable]) -> None:
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(titles)
        writer.writerows([f"{value:.7g}" for value in row] for row in zip(*columns, strict=True))
