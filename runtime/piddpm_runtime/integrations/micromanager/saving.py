"""Writing an acquisition's results, without taking the room that its raw frames need."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.batch.outputs.names import layer_path
from piddpm_runtime.errors import InputError
from piddpm_runtime.integrations.micromanager.backlog import Shot
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.io.writers import ome_tiff

SPARE_BYTES = 2**30


@dataclass(eq=False)
class Acquisition:
    """One run of a sequence: how many frames have come, and the folder that their results go to."""

    sequence: Any = None
    frames: int = 0
    folder: Path | None = None

    @cached_property
    def expected_frames(self) -> int:
        """0 if the events come from an iterator, whose sequence has no plans."""
        planned = any(getattr(self.sequence, plan, None) for plan in ("time_plan", "stage_positions", "grid_plan"))
        return prod(filter(None, self.sequence.sizes.values())) if planned else 0

    def save(self, parent: Path, shot: Shot, scene: Scene, layers: dict[str, np.ndarray]) -> Path:
        """Write a shot's layers into this acquisition's folder in `parent`, and return the result's path."""
        to_come = max(self.expected_frames - self.frames, 0) * shot.planes[0].nbytes
        if shutil.disk_usage(parent).free < to_come + SPARE_BYTES + sum(layer.nbytes for layer in layers.values()):
            raise InputError("the disk's free space is left to the raw frames")
        self.folder = self.folder or _new_folder(parent)
        places = (re.sub(r"\W", "", f"_{axis}{place}") for axis, place in shot.index.items())
        path = self.folder / f"{shot.number:06d}{''.join(places)}.ome.tif"
        for name, layer in reversed(layers.items()):  # The result itself is the last to appear.
            record = {**(scene.record or {}), "layer": name}
            ome_tiff.write(layer_path(path, name), [replace(scene, pixels=layer, record=record)])
        return path


def _new_folder(parent: Path) -> Path:
    folders = (parent / f"run{number}" for number in count(1))
    while True:
        with suppress(FileExistsError):
            (folder := next(folders)).mkdir()
            return folder
