"""The Python interface: an array in, an array out."""

import logging
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.measured import kernel_from
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.options import Options
from piddpm_runtime.plan import Plan
from piddpm_runtime.survey import Survey, spread_over
from piddpm_runtime.workers import Frame, restore_frames

log = logging.getLogger("piddpm")


class Restorer:
    """Restores image after image from one microscope. The keywords are the fields of `Options`.

    `optics` is a `Microscope`, or the image of a point on the same pixel grid, or None to estimate the blur
    from each image.

    >>> restorer = Restorer(Microscope(na=1.4, emission_nm=520, pixel_um=0.065), threads=1)
    >>> restorer(np.full((20, 30), 100)).shape
    (20, 30)
    """

    def __init__(self, optics: Microscope | ArrayLike | None = None, **options: Any) -> None:
        self.options = Options(**options)
        self.optics = optics if optics is None or isinstance(optics, Microscope) else kernel_from(np.asarray(optics))
        if self.options.method == "pi-ddpm":
            self.options.sampling(self.options.loaded_model().spec)

    def __call__(self, image: ArrayLike) -> np.ndarray:
        """The restored image: float32, of the same shape, in the same counts.

        Axes before (Y, X) are a series, which shares one calibration. Restore each channel by itself.
        """
        image = _checked(np.asarray(image))
        result = np.empty(image.shape, np.float32)
        indices = list(np.ndindex(image.shape[:-2]))
        surveyed = [image[indices[place]] for place in spread_over(len(indices), prod(image.shape[-2:]))]
        plan = self._plan(Survey(np.stack(surveyed) if len(surveyed) > 1 else surveyed[0][None], self.options))
        for note in restore_frames(plan, [Frame(image[index], {"image": result[index]}) for index in indices]):
            log.warning(note)
        return result

    def _plan(self, survey: Survey) -> Plan:
        if self.optics is not None:
            return Plan(survey, self.optics)
        scope = survey.spectrum.likely_microscope()
        log.info("The blur was estimated from the image: a cutoff of %.2f cycles per pixel.", scope.cutoff)
        return Plan(survey, scope)


def restore(image: ArrayLike, optics: Microscope | ArrayLike | None = None, **options: Any) -> np.ndarray:
    """Restore one image or series. See `Restorer`."""
    return Restorer(optics, **options)(image)


def _checked(image: np.ndarray) -> np.ndarray:
    if image.ndim < 2 or not image.size or image.dtype.kind not in "biuf":
        raise InputError(f"An image is an array of real numbers that ends in (Y, X), not {image.dtype} {image.shape}.")
    if image.ndim > 2 and image.shape[-1] <= 4 < image.shape[-3]:
        raise InputError(
            f"The shape {image.shape} seems to end in colours. Restore each channel, as (Y, X), by itself."
        )
    return image
