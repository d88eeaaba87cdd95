"""Restoring all of a layer's scene, or a part of it, into memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isqrt, prod
from threading import Event
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Region, region_of
from piddpm_runtime.batch.preparing import prepare
from piddpm_runtime.batch.request import Request
from piddpm_runtime.batch.scenes import notes_on, restore_scene
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import labelled
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.parallel import one_blas_thread
from piddpm_runtime.run import Run

PREVIEW_VOXELS = 2**21  # Of each channel. A larger view is previewed in its middle.


@dataclass(frozen=True)
class Result:
    """The arrays of a restored layer or preview, by name, and where they belong."""

    layers: dict[str, np.ndarray]
    region: Region  # Of the input, with a slice for each axis.
    notes: list[str]


@dataclass(frozen=True)
class Part:
    """A region of an array, which is read on demand. An axis that has an integer is left out."""

    array: Any
    region: tuple[int | slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the axes that are kept."""
        return tuple(side.stop - side.start for side in self.region if isinstance(side, slice))

    @property
    def dtype(self) -> np.dtype:
        """The array's own."""
        return np.dtype(self.array.dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        parts = iter(key)
        picked = [
            range(side.start, side.stop)[next(parts)] if isinstance(side, slice) else side for side in self.region
        ]
        return np.asarray(self.array[tuple(slice(p.start, p.stop) if isinstance(p, range) else p for p in picked)])


@one_blas_thread
def restore_layer(
    scene: Scene,
    request: Request,
    view: Region | None,
    free_bytes: float,
    progress: Callable[[float], object],
    cancel: Event,
) -> Result:
    """All of the scene, or a preview of `view`. A preview is calibrated on the whole, so that it shows the same."""
    full_shape, upscale = scene.pixels.shape, request.options.upscale
    kept = [axis for axis, length in enumerate(full_shape) if length > 1 or axis >= len(full_shape) - 2]
    squeezed = Part(scene.pixels, tuple(slice(0, n) if axis in kept else 0 for axis, n in enumerate(full_shape)))
    scene = replace(scene, pixels=squeezed, axes="".join(scene.axes[axis] for axis in kept))
    scene = labelled(scene, _kept_letters(request.axes, kept, len(full_shape)), "z_step_um" in request.given)
    channels = prepare(scene, request, cancel)
    plans = [channel.plan for channel in channels if channel.problem]

    core = window = region_of(squeezed.shape)
    if view:
        stacks = any(channel.stacks for channel in channels)
        core = _previewed(scene, tuple(view[axis] for axis in kept), stacks)
        halo = max((plan.halo for plan in plans), default=0)
        stride = max((plan.method.stride for plan in plans), default=1)
        around = zip(core[-2:], squeezed.shape[-2:], strict=True)
        window = (
            *core[:-2],
            *(slice(max(s.start - halo, 0) // stride * stride, min(s.stop + halo, n)) for s, n in around),
        )
    part = Part(squeezed, window)
    shape = (*part.shape[:-2], *(upscale * length for length in part.shape[-2:]))
    if (size := 4 * prod(shape) * len(request.options.layers)) > free_bytes:
        raise InputError(
            f"The result needs {size / 2**30:.1f} GB, more than is free. `piddpm restore` has no such limit."
        )
    run = Run(request.options.cores, cancel=cancel).telling(progress, prod(part.shape))
    for channel in channels:
        channel.region, channel.sampled_frame = window, -1 if view else channel.sampled_frame
    run.advance(0)
    layers = {name: np.zeros(shape, np.float32) for name in request.options.layers}
    restore_scene(replace(scene, pixels=part), channels, layers, request, run)
    inner = [
        slice(upscale * (c.start - w.start), upscale * (c.stop - w.start)) for c, w in zip(core, window, strict=True)
    ]
    dropped = tuple(axis for axis in range(len(full_shape)) if axis not in kept)
    return Result(
        {name: np.expand_dims(layer[..., inner[-2], inner[-1]], dropped) for name, layer in layers.items()},
        tuple(core[kept.index(axis)] if axis in kept else slice(0, 1) for axis in range(len(full_shape))),
        notes_on([scene], [channels]),
    )


def _kept_letters(axes: str | None, kept: list[int], ndim: int) -> str | None:
    """The user may name every axis, or only those longer than 1."""
    if axes and not axes.upper().endswith("YX"):
        raise InputError(f"The axes {axes} must end in YX. Transpose the layer's data first.")
    return "".join(axes[axis] for axis in kept) if axes and len(axes) == ndim else axes


def _previewed(scene: Scene, view: Region, stacks: bool) -> Region:
    """Every channel is shown, and all of a stack that is restored in 3D."""
    whole = "CZ" if stacks else "C"
    leading = [
        slice(0, scene.size(axis)) if axis in whole else side for axis, side in zip(scene.axes[:-2], view, strict=False)
    ]
    planes = prod(side.stop - side.start for side in leading) // scene.size("C")
    largest = max(isqrt(PREVIEW_VOXELS // planes), 32)
    starts = [max((side.start + side.stop - largest) // 2, side.start) for side in view[-2:]]
    return (*leading, *(slice(start, min(start + largest, s.stop)) for start, s in zip(starts, view[-2:], strict=True)))
