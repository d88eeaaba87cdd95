"""The physics of a stack, solved: a linear estimate, and a sparse one that is never negative."""

from functools import partial
from typing import NamedTuple

import numpy as np

from piddpm_runtime.optics.blind import FREQUENCIES
from piddpm_runtime.parallel import for_each
from piddpm_runtime.stacks.blur import RING_EDGES, StackBlur, ring_frequencies, ring_transfer, rings_for
from piddpm_runtime.survey import Survey

# Stored models depend on these numbers: changing one needs a new model format version.
ITERATIONS = 7
RELAXATION = 1.7
THRESHOLD = 4.5  # In units of the linear estimate's noise.
LATERAL, AXIAL, LEVEL = 20, 0.12, 0.002  # The prior's weights on ∇xy, ∂z and the object itself.
STACK_OPTICS = 5


class Solution(NamedTuple):
    """Estimates over the stack and its slices beyond, in counts above the background."""

    linear: np.ndarray
    proposal: np.ndarray  # Before the threshold: what the image asks for, given the sparse estimate around it.
    sparse: np.ndarray


class StackSolver:
    """Minimises ‖K * x − image‖² + a smoothness prior + a sparsity prior over x ≥ 0, by ADMM.

    Each iteration solves the quadratic part exactly, so a few do the work of a hundred Richardson-Lucy
    iterations. The image's mean is left out of the fit, so the camera's offset need not be known.
    """

    def __init__(self, psf: np.ndarray, slices: int, survey: Survey, transfer: np.ndarray | None = None) -> None:
        transfer = ring_transfer(psf) if transfer is None else transfer
        self.blur, focus = StackBlur(transfer, slices), psf[len(psf) // 2]
        width = np.sqrt(np.sum(focus**2)) / focus.sum()
        frequency = min(0.6 * width, 0.2)  # Well inside the passband.
        ring = np.searchsorted(RING_EDGES, frequency)
        response = transfer[ring] * self.blur.matrices[ring].max() / transfer[ring].max()

        variance = max(survey.noise_variance, 1e-30)
        snr = np.clip(np.interp(frequency, FREQUENCIES, survey.spectrum.power) / variance - 1, 0.1, 1e5)
        smoothness = 0.4 * snr**-0.85
        self._factorise(smoothness * response.sum() ** 2, 0.8 * smoothness**0.5 * response.sum() ** 2)
        self.threshold = float(THRESHOLD * self.noise_gain * variance**0.5)
        depth = np.log(response.sum() / response.max())  # Of the focus, in slices.
        optics = [np.log(width) + 1.5, depth - 1, self.blur.hazy, np.log(snr) / 4, np.log(slices / 16) / 2]
        self.optics = np.array(optics, np.float32)

    def __call__(self, stack: np.ndarray, threads: int = 1) -> Solution:
        rings = rings_for(stack.shape[1:])
        fitted = rings.mix(self._fit, rings.spectra(stack - np.float32(stack.mean(dtype=float)), threads))
        linear = rings.planes(fitted, threads)
        proposal, sparse, spectra = RELAXATION * linear, np.empty_like(linear), np.empty_like(fitted)

        def advance(z: int, first: bool, last: bool) -> None:
            # All the work on a slice is done while it is in the cache.
            if not first:
                proposal[z] += RELAXATION * (rings.inverse(spectra[z] + fitted[z]) - sparse[z])
            sparse[z] = self._shrink(proposal[z])
            if not last:
                spectra[z] = rings.forward(2 * sparse[z] - proposal[z])

        for iteration in range(ITERATIONS + 1):
            if iteration:
                rings.mix(self._pull, spectra, out=spectra)
            for_each(partial(advance, first=not iteration, last=iteration == ITERATIONS), len(linear), threads)
        return Solution(linear, proposal, sparse)

    def wiener(self, stack: np.ndarray, threads: int = 1) -> np.ndarray:
        return rings_for(stack.shape[1:]).filter(self._fit, stack - np.float32(stack.mean(dtype=float)), threads)

    def _shrink(self, values: np.ndarray) -> np.ndarray:
        """Halfway between a soft threshold and the garrote, which takes less from bright things."""
        above = np.maximum(values, np.float32(self.threshold))
        above -= (self.threshold / 2) * (1 + self.threshold / above)
        return np.maximum(above, 0, out=above)

    def _factorise(self, smoothness: float, coupling: float) -> None:
        rings, slices, depth = self.blur.matrices.shape
        identity, frequencies = np.eye(depth), ring_frequencies()
        axial = AXIAL * np.diff(identity).dot(np.diff(identity).T) + LEVEL * identity
        self._fit, self._pull = (
            np.empty((rings, depth, slices), np.float32),
            np.empty((rings, depth, depth), np.float32),
        )
        for ring, matrix in enumerate(self.blur.matrices):
            matrix = matrix.astype(float) - (0 if ring else matrix.mean(axis=0))
            prior = smoothness * (LATERAL * frequencies[ring] ** 2 * identity + axial)
            inverse = np.linalg.inv(matrix.T @ matrix + prior + coupling * identity)
            self._fit[ring], self._pull[ring] = inverse @ matrix.T, coupling * inverse
        areas = frequencies * np.gradient(frequencies) * np.clip((0.71 - frequencies) / 0.21, 0, 1)
        power = np.einsum("rds,rds->r", self._fit, self._fit) / depth
        self.noise_gain = float(np.sqrt(np.average(power, weights=areas)))
