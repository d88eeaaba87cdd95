"""Deconvolution without a network."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Region
from piddpm_runtime.methods.base import Layers, Method
from piddpm_runtime.physics.base import Operator, Physics
from piddpm_runtime.run import Run

LEAST_SHARE = 1e-6  # Of the mean: single precision cannot tell a blurred value below this from zero.


@dataclass(frozen=True)
class RichardsonLucy(Method):
    """The Poisson maximum-likelihood estimate, stopped early. It needs nothing but the operator and its adjoint."""

    iterations: int
    imputes = False

    def __call__(self, counts: np.ndarray, physics: Physics, window: Region, run: Run) -> Layers:
        estimates = richardson_lucy(counts - physics.offset, physics.operator(window, run.threads))
        for _ in islice(estimates, self.iterations - 1):
            run.stop_if_cancelled()
        return {"image": physics.in_counts(next(estimates), counts, window, run.threads)}

    def settings(self, physics: Physics) -> dict[str, Any]:
        return {"iterations": self.iterations, "offset": physics.offset}


class Wiener(Method):
    """The posterior mean under a Gaussian prior, whose strength comes from the image's spectrum."""

    def __call__(self, counts: np.ndarray, physics: Physics, window: Region, run: Run) -> Layers:
        return {"image": physics.wiener(counts, window, run.threads)}

    def settings(self, physics: Physics) -> dict[str, Any]:
        return physics.wiener_settings


def richardson_lucy(image: np.ndarray, blur: Operator) -> Iterator[np.ndarray]:
    """Each iteration's estimate, without end. The image is in counts above the offset; less is taken as zero."""
    image = np.maximum(image, 0)
    least = np.float32(max(LEAST_SHARE * image.mean(), 1e-30))
    sensitivity = np.maximum(blur.adjoint(np.ones_like(image)), LEAST_SHARE)
    estimate = np.maximum(blur.adjoint(image) / sensitivity, least)
    while True:
        ratio = blur(estimate)
        np.divide(image, np.maximum(ratio, least, out=ratio), out=ratio)
        previous, estimate = estimate, blur.adjoint(ratio)
        estimate *= previous
        estimate /= sensitivity
        yield np.maximum(estimate, 0, out=estimate)
