"""The strongest Richardson-Lucy, to compare with."""

from collections.abc import Iterator

import numpy as np

from piddpm_runtime.methods.classical import LEAST_SHARE
from piddpm_runtime.physics.base import Operator


def accelerated_richardson_lucy(image: np.ndarray, blur: Operator) -> Iterator[np.ndarray]:
    """Each iteration's estimate, without end. Each starts from a point extrapolated as Biggs and Andrews (1997) do."""
    image = np.maximum(image, 0)
    least = np.float32(max(LEAST_SHARE * image.mean(), 1e-30))
    sensitivity = np.maximum(blur.adjoint(np.ones_like(image)), LEAST_SHARE)
    estimate = start = np.maximum(blur.adjoint(image) / sensitivity, least)
    last_change = None
    while True:
        previous = estimate
        estimate = np.maximum(blur.adjoint(image / np.maximum(blur(start), least)) * start / sensitivity, 0)
        yield estimate
        change, start = estimate - start, estimate
        if last_change is not None and (norm := np.vdot(last_change, last_change)):
            momentum = np.clip(np.vdot(change, last_change) / norm, 0, 1)
            start = np.maximum(estimate + momentum * (estimate - previous), 0.1 * estimate)
        last_change = change
