"""A scene's pixels in a form that another process can open for itself."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from piddpm_runtime.io.axes import labelled
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene

KEPT_OPEN = 4  # Files in each process. The oldest is closed to make room.

_open: dict[str, tuple[ExitStack, list[Scene]]] = {}
_lock = Lock()


@dataclass(frozen=True)
class Reopened:
    """The pixels of a file's scene `number`. Each process opens the file when it first reads them."""

    path: Path
    job: str  # Differs if the file's contents do.
    number: int
    axes: str | None
    z_step_given: bool
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        with _lock:
            if self.job not in _open:
                if len(_open) >= KEPT_OPEN:
                    _open.pop(next(iter(_open)))[0].close()
                handles = ExitStack()
                scenes = handles.enter_context(open_image(self.path))
                _open[self.job] = handles, [labelled(scene, self.axes, self.z_step_given) for scene in scenes]
            return _open[self.job][1][self.number].pixels[key]


def reopenable(path: Path, scenes: list[Scene], job: str, axes: str | None, z_step_given: bool) -> list[Scene]:
    """A file's scenes, as `labelled` made them, in a form that can be sent to a cluster's workers."""
    return [
        replace(
            scene,
            pixels=Reopened(path.absolute(), job, number, axes, z_step_given, scene.pixels.shape, scene.pixels.dtype),
        )
        for number, scene in enumerate(scenes)
    ]
