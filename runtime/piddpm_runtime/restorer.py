"""The Python interface: an array in, an array out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from array_api_compat import is_dask_array
from numpy.typing import ArrayLike

from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.sweep import Sweep
from piddpm_runtime.methods.choosing import choose_method
from piddpm_runtime.notes import NoteLog
from piddpm_runtime.optics.kernels import PsfSource
from piddpm_runtime.optics.measured import kernel_from
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.stated import StatedOptics
from piddpm_runtime.options import Options
from piddpm_runtime.parallel import one_blas_thread
from piddpm_runtime.planning import (
    PlannedChannel,
    method_for,
    plan_channel,
    refuse_too_deep,
    restoration_record,
    why_not_3d,
)
from piddpm_runtime.problem import psf_radius
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.plan import tiles_for
from piddpm_runtime.tiles.threads import restore_array
from piddpm_runtime.trust.checks import Checks, check


@dataclass(frozen=True)
class Restoration:
    """Arrays of the result's shape, in the input's counts, with the notes and the record that a file would get.

    For a dask array, the notes and the record are delayed too, and hold what is known before any tile is restored.
    """

    image: Any
    std: Any = None  # With `uncertainty`: the standard deviation of the object about the image.
    spread: Any = None  # With `samples`: the standard deviation of the draws.
    draws: tuple[Any, ...] = ()  # With `save_draws`.
    notes: Any = field(default_factory=list)
    record: Any = field(default_factory=dict, repr=False)


class Restorer:
    """Restores image after image from one microscope. The keywords are the fields of `Options`.

    `optics` is a `Microscope`, or the image of a point on the same grid, or None to estimate the blur from each
    image. With a z step or a 3D PSF, an image's last three axes are a (Z, Y, X) stack. Any other axes before
    (Y, X) are a series, which shares one calibration: restore each channel by itself. A dask array stays lazy.
    With a whole-sampler file as the `model`, None stands for the optics built into it.

    >>> restorer = Restorer(Microscope(na=1.4, emission_nm=520, pixel_um=0.065), uncertainty=True)
    >>> image = np.random.default_rng(0).poisson(100, (20, 30))
    >>> restorer(image).shape
    (20, 30)
    >>> restorer.run(image).std.shape
    (20, 30)
    """

    def __init__(self, optics: Microscope | ArrayLike | None = None, **options: Any) -> None:
        self.options = Options(**options)
        self._stated: PsfSource | None = None
        if optics is not None:
            self._stated = optics if isinstance(optics, Microscope) else kernel_from(np.asarray(optics), None)
        self.optics = choose_method(self.options).optics_for(self._stated)
        self._log = NoteLog()

    def __call__(self, image: ArrayLike) -> Any:
        """The restored image: float32, in the same counts."""
        return self.run(image).image

    @one_blas_thread
    def run(
        self, image: ArrayLike, *, progress: Callable[[float], object] | None = None, cancel: Event | None = None
    ) -> Restoration:
        """The restored image, with its notes and record, and whatever else the options ask for.

        `progress` is given the finished share, from 0 to 1, after each tile. Once `cancel` is set, from any thread,
        the run raises `Cancelled`. Neither applies to a dask array.
        """
        pixels = _checked(image)
        if is_dask_array(pixels):
            return self._lazily(pixels)
        run = Run(self.options.cores, cancel=cancel).telling(progress, pixels.size)
        run.advance(0)
        channel = self._planned(pixels, run)
        layers, findings = restore_array(channel.plan, pixels, run, channel.sampled_frame)
        channel.conclude(findings)
        self._log(channel.notes)
        return _restoration(layers, channel.notes, restoration_record([channel], self.options, {}))

    @one_blas_thread
    def check(self, image: ArrayLike) -> Checks:
        """Checks that need no ground truth, on the part of the image or series that has most detail."""
        pixels = _checked(image)
        channel = self._planned(pixels, Run(self.options.cores))
        assert channel.problem
        frame = np.unravel_index(channel.sampled_frame, pixels.shape[: -3 if channel.stacks else -2])
        return check(channel.problem, [pixels[tuple(map(int, frame))]])

    def _lazily(self, pixels: Any) -> Restoration:
        from dask import delayed

        from piddpm_runtime.tiles.lazy import lazy_layers, lazy_sweep

        slices = self._slices(pixels.shape)
        depth = None if slices == 1 or why_not_3d(choose_method(self.options), self.optics, slices) else slices
        channel = delayed(partial(self._planned_and_logged, slices))(lazy_sweep(pixels))
        method, radius = method_for(self.options, depth, self.optics is None), psf_radius(self.optics, depth)
        tiles = tiles_for(method, radius, pixels.shape[-3 if depth else -2 :], self.options.tile)
        layers = lazy_layers(pixels, tiles, method, channel.plan)
        record = delayed(partial(restoration_record, options=self.options, provenance={}))([channel])
        return _restoration(layers, channel.notes, record)

    def _planned(self, pixels: Any, run: Run) -> PlannedChannel:
        slices, planes = self._slices(pixels.shape), [pixels[index] for index in np.ndindex(pixels.shape[:-2])]
        optics = StatedOptics.from_program(self._stated, self.options.camera)
        refuse_too_deep(optics, self.options, slices)
        return plan_channel(Sweep.of(planes, run), optics, self.options, slices)

    def _planned_and_logged(self, slices: int, sweep: Sweep) -> PlannedChannel:
        """A dask task. It may be computed again, so each run starts from fresh optics and notes."""
        channel = plan_channel(
            sweep, StatedOptics.from_program(self._stated, self.options.camera), self.options, slices
        )
        self._log(channel.notes)
        return channel

    def _slices(self, shape: tuple[int, ...]) -> int:
        deep = self.optics.z_step_um if isinstance(self.optics, Microscope) else getattr(self.optics, "ndim", 0) == 3
        return shape[-3] if deep and len(shape) > 2 else 1


def restore(image: ArrayLike, optics: Microscope | ArrayLike | None = None, **options: Any) -> Any:
    """Restore one image, stack or series. See `Restorer`, whose `run` also returns the uncertainty and draws."""
    return Restorer(optics, **options)(image)


def _restoration(layers: dict[str, Any], notes: Any, record: Any) -> Restoration:
    draws = tuple(layer for name, layer in layers.items() if name.startswith("draw"))
    return Restoration(layers["image"], layers.get("std"), layers.get("spread"), draws, notes, record)


def _checked(given: ArrayLike) -> Any:
    image: Any = given if is_dask_array(given) else np.asarray(given)
    if image.ndim < 2 or not image.size or image.dtype.kind not in "biuf":
        raise InputError(f"An image is an array of real numbers that ends in (Y, X), not {image.dtype} {image.shape}.")
    if image.ndim > 2 and image.shape[-1] <= 4 < image.shape[-3]:
        raise InputError(
            f"The shape {image.shape} seems to end in colours. Restore each channel, as (Y, X), by itself."
        )
    return image
