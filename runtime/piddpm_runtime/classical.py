"""Deconvolution without a network. Images are in counts above the camera's offset, in 2D or 3D."""

from collections.abc import Iterator
from itertools import islice
from typing import Protocol

import numpy as np

from piddpm_runtime.optics.blind import FREQUENCIES, Spectrum
from piddpm_runtime.optics.blur import Blur

LEAST_SHARE = 1e-6  # Of the mean: single precision cannot tell a blurred value below this from zero.


class Operator(Protocol):
    """Both directions return a new array."""

    def __call__(self, estimate: np.ndarray, /) -> np.ndarray: ...

    def adjoint(self, image: np.ndarray, /) -> np.ndarray: ...


def richardson_lucy(image: np.ndarray, blur: Operator, iterations: int) -> np.ndarray:
    """The Poisson maximum-likelihood estimate after some iterations. Negative counts are taken as zero."""
    return next(islice(richardson_lucy_estimates(image, blur), iterations - 1, None))


def richardson_lucy_estimates(image: np.ndarray, blur: Operator, *, accelerated: bool = False) -> Iterator[np.ndarray]:
    """Every iteration's estimate, without end. `accelerated` extrapolates as Biggs and Andrews (1997) do."""
    image = np.maximum(image, 0)
    least = np.float32(max(LEAST_SHARE * image.mean(), 1e-30))
    sensitivity = np.maximum(blur.adjoint(np.ones_like(image)), LEAST_SHARE)
    estimate = start = np.maximum(blur.adjoint(image) / sensitivity, least)
    last_change = None
    while True:
        ratio = blur(start)
        np.divide(image, np.maximum(ratio, least, out=ratio), out=ratio)
        previous, estimate = estimate, blur.adjoint(ratio)
        estimate *= start
        estimate /= sensitivity
        yield np.maximum(estimate, 0, out=estimate)
        change, start = (estimate - start if accelerated else None), estimate
        if change is not None and last_change is not None and (norm := np.vdot(last_change, last_change)):
            momentum = np.clip(np.vdot(change, last_change) / norm, 0, 1)
            start = np.maximum(estimate + momentum * (estimate - previous), 0.1 * estimate)
        last_change = change


def wiener(image: np.ndarray, blur: Blur, balance: float) -> np.ndarray:
    """The Gaussian posterior mean, where noise over object power is `balance` · |f|². The mean is kept."""
    return blur.basis.filter(image, blur.wiener(np.float32(balance) * blur.basis.frequency_squared))


def wiener_balance(spectrum: Spectrum, blur: Blur, noise_variance: float) -> float:
    """The balance under which an image's spectrum is most likely, given an object's that falls as 1/|f|²."""
    f2 = blur.basis.frequency_squared.ravel()[1:]
    response, power = np.abs(blur.transfer).ravel()[1:] ** 2, np.interp(np.sqrt(f2), FREQUENCIES, spectrum.power)
    balances = np.geomspace(1e-3, 1e4, 141)
    expected = max(noise_variance, 1e-30) * (1 + response / (balances[:, None] * f2))
    return float(balances[np.argmin((np.log(expected) + power / expected).sum(axis=1))])
