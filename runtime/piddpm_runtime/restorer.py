"""The Python interface: an array in, an array out."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from array_api_compat import is_dask_array
from numpy.typing import ArrayLike

from piddpm_runtime.engine.layout import Layout, Optics, optics_to_use, why_not_3d
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.engine.survey import Survey, stacked, surveyed_planes
from piddpm_runtime.engine.workers import Tally, restore_array
from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.measured import kernel_from
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.options import Options
from piddpm_runtime.parallel import one_blas_thread
from piddpm_runtime.trust.checks import Checks, check

log = logging.getLogger("piddpm")


@dataclass(frozen=True)
class Restoration:
    """Arrays of the result's shape, in the input's counts."""

    image: Any
    std: Any = None  # With `uncertainty`: the standard deviation of the object about the image.
    spread: Any = None  # With `samples`: the standard deviation of the draws.
    draws: tuple[Any, ...] = ()  # With `save_draws`.


class Restorer:
    """Restores image after image from one microscope. The keywords are the fields of `Options`.

    `optics` is a `Microscope`, or the image of a point on the same grid, or None to estimate the blur from each
    image. With a z step or a 3D PSF, an image's last three axes are a (Z, Y, X) stack. Any other axes before
    (Y, X) are a series, which shares one calibration: restore each channel by itself. A dask array stays lazy.
    With a whole-sampler file as the `model`, None stands for the optics built into it.

    >>> restorer = Restorer(Microscope(na=1.4, emission_nm=520, pixel_um=0.065), uncertainty=True)
    >>> restorer(np.full((20, 30), 100)).shape
    (20, 30)
    >>> restorer.run(np.full((20, 30), 100)).std.shape
    (20, 30)
    """

    def __init__(self, optics: Microscope | ArrayLike | None = None, **options: Any) -> None:
        self.options = Options(**options)
        self.options.check_model()
        self.optics: Optics | None = None
        if optics is not None:
            self.optics = optics if isinstance(optics, Microscope) else kernel_from(np.asarray(optics), None)
        self.optics = optics_to_use(self.options, self.optics)

    def __call__(self, image: ArrayLike) -> Any:
        """The restored image: float32, in the same counts."""
        return self.run(image).image

    @one_blas_thread
    def run(
        self, image: ArrayLike, *, progress: Callable[[float], object] | None = None, cancel: Event | None = None
    ) -> Restoration:
        """The restored image, with whatever else the options ask for.

        `progress` is given the finished share, from 0 to 1, after each tile. Once `cancel` is set, from any thread,
        the run raises `Cancelled`. Neither applies to a dask array.
        """
        pixels = _checked(image)
        slices = self._slices(pixels.shape)
        make_plan = partial(_plan, self.options, self.optics, slices)
        if is_dask_array(pixels):
            from piddpm_runtime.engine.lazy import lazy_layers

            layers = lazy_layers(pixels, Layout.of(self.options, self.optics, slices), self.options, make_plan)
        else:
            tally = Tally(pixels.size, progress, cancel)
            tally.advance(0)
            plan = make_plan(stacked(surveyed_planes(pixels)))
            plan.method.pause = tally.pause  # type: ignore[method-assign]
            layers, notes = restore_array(plan, pixels, tally.advance)
            for note in notes:
                log.warning(note)
        draws = tuple(layer for name, layer in layers.items() if name.startswith("draw"))
        return Restoration(layers["image"], layers.get("std"), layers.get("spread"), draws)

    @one_blas_thread
    def check(self, image: ArrayLike) -> Checks:
        """Checks that need no ground truth, on the middle of the image, or of a series' middle frame."""
        pixels = _checked(image)
        slices = self._slices(pixels.shape)
        plan = _plan(
            self.options, self.optics, slices, stacked([np.asarray(plane) for plane in surveyed_planes(pixels)])
        )
        return check(plan, [pixels[tuple(n // 2 for n in pixels.shape[: -3 if slices else -2])]])

    def _slices(self, shape: tuple[int, ...]) -> int | None:
        deep = self.optics.z_step_um if isinstance(self.optics, Microscope) else getattr(self.optics, "ndim", 0) == 3
        if not deep or len(shape) < 3:
            return None
        if note := why_not_3d(self.options, self.optics, shape[-3]):
            log.warning(note)
        return None if note else shape[-3]


def restore(image: ArrayLike, optics: Microscope | ArrayLike | None = None, **options: Any) -> Any:
    """Restore one image, stack or series. See `Restorer`, whose `run` also returns the uncertainty and draws."""
    return Restorer(optics, **options)(image)


def _plan(options: Options, optics: Optics | None, slices: int | None, planes: np.ndarray) -> Plan:
    survey = Survey(planes, options)
    if optics is not None:
        plan = Plan(survey, optics, slices)
        for note in plan.notes:
            log.info(note)
        return plan
    scope = survey.spectrum.likely_microscope()
    log.info("The blur was estimated from the image: a cutoff of %.2f cycles per pixel.", scope.cutoff)
    return Plan(survey, scope, estimated=True)


def _checked(given: ArrayLike) -> Any:
    image: Any = given if is_dask_array(given) else np.asarray(given)
    if image.ndim < 2 or not image.size or image.dtype.kind not in "biuf":
        raise InputError(f"An image is an array of real numbers that ends in (Y, X), not {image.dtype} {image.shape}.")
    if image.ndim > 2 and image.shape[-1] <= 4 < image.shape[-3]:
        raise InputError(
            f"The shape {image.shape} seems to end in colours. Restore each channel, as (Y, X), by itself."
        )
    return image
