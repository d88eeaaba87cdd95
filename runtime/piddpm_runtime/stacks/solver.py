"""The physics of a stack, solved: a linear estimate, and a sparse one that is never negative."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from piddpm_runtime.optics.blind import FREQUENCIES, Spectrum
from piddpm_runtime.parallel import for_each
from piddpm_runtime.stacks.blur import BEYOND, StackBlur, ring_transfer
from piddpm_runtime.stacks.rings import RING_EDGES, ring_frequencies, rings_for

# Stored models depend on these numbers: changing one needs a new model format version.
RELAXATION = 1.65
COUPLING = 0.65  # ADMM's ρ, over the root of the smoothness.
SMOOTHNESS, POWER = 0.4, 0.87  # The prior's weight is SMOOTHNESS / SNR^POWER.
LATERAL, AXIAL, LEVEL = 16, 0.15, 0.0012  # Its shares for ∇xy, ∂z and the object itself.
END_LINK = 0.1  # Scales ∂z across the stack's ends.
THRESHOLD = 9.0  # In units of the linear estimate's noise.
GARROTE = 0.3  # The share of the threshold that bright things are spared.

STACK_OPTICS = 7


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

    def __init__(
        self,
        psf: np.ndarray,
        slices: int,
        spectrum: Spectrum,
        noise_variance: float,
        transfer: np.ndarray | None = None,
        jitter: float = 0,
    ) -> None:
        """`jitter` is the share of a slice's signal by which an unsteady stage or lamp may make it wrong."""
        transfer = ring_transfer(psf) if transfer is None else transfer
        self.blur, focus = StackBlur(transfer, slices), psf[len(psf) // 2]
        width = np.sqrt(np.sum(focus**2)) / focus.sum()
        frequency = min(0.6 * width, 0.2)  # Well inside the passband.
        ring = np.searchsorted(RING_EDGES, frequency)
        response = transfer[ring] * self.blur.matrices[ring].max() / transfer[ring].max()

        variance = max(noise_variance, 1e-30)
        snr = np.clip(np.interp(frequency, FREQUENCIES, spectrum.power) / variance - 1, 0.1, 1e5)
        smoothness = SMOOTHNESS * snr**-POWER
        # Haze is so bright that a small error in it would come out as stripes along z, so it counts as more noise.
        trust = 1 / (1 + jitter**2 * np.interp(ring_frequencies(), FREQUENCIES, spectrum.power) / variance)
        self._factorise(smoothness * response.sum() ** 2, COUPLING * smoothness**0.5 * response.sum() ** 2, trust)
        self.threshold = float(THRESHOLD * self.noise_gain * variance**0.5)
        depth = np.log(response.sum() / response.max())  # Of the focus, in slices.
        self._optics = [np.log(width) + 1.5, depth - 1, self.blur.hazy, np.log(snr) / 4, np.log(slices / 16) / 2]

    def __call__(
        self, stack: np.ndarray, iterations: int, threads: int = 1, pause: Callable[[], None] = lambda: None
    ) -> Solution:
        """`pause` is called before each iteration."""
        rings = rings_for(stack.shape[1:])
        fitted = rings.mix(self._fit, rings.spectra(stack - np.float32(stack.mean(dtype=float)), threads), threads)
        linear = rings.planes(fitted, threads)
        proposal, sparse, spectra = RELAXATION * linear, np.empty_like(linear), rings.blank(len(linear))

        def advance(z: slice, first: bool, last: bool) -> None:
            # All the work on a group of slices is done while it is in the cache.
            if not first:
                proposal[z] += RELAXATION * (rings.inverse(spectra[z] + fitted[z]) - sparse[z])
            sparse[z] = self._shrink(proposal[z])
            if not last:
                rings.forward(2 * sparse[z] - proposal[z], spectra[z])

        for iteration in range(iterations + 1):
            pause()
            if iteration:
                rings.mix(self._pull, spectra, threads, out=spectra)
            step = partial(advance, first=not iteration, last=iteration == iterations)
            for_each(step, rings.groups(len(linear)), threads)
        return Solution(linear, proposal, sparse)

    def optics_at(self, z: int) -> np.ndarray:
        """What the network is told with a slice: the optics, the light, and how near it is to each end."""
        ends = np.exp(-np.array([z, self.blur.matrices.shape[1] - 1 - z]) / 1.5)
        return np.concatenate([self._optics, 2 * ends], dtype=np.float32)

    def wiener(self, stack: np.ndarray, threads: int = 1) -> np.ndarray:
        return rings_for(stack.shape[1:]).filter(self._fit, stack - np.float32(stack.mean(dtype=float)), threads)

    def _shrink(self, values: np.ndarray) -> np.ndarray:
        """Between a soft threshold and the non-negative garrote."""
        above = np.maximum(values, np.float32(self.threshold))
        above -= self.threshold * (1 - GARROTE) + GARROTE * self.threshold**2 / above
        return np.maximum(above, 0, out=above)

    def _factorise(self, smoothness: float, coupling: float, trust: np.ndarray) -> None:
        rings, slices, depth = self.blur.matrices.shape
        identity, frequencies = np.eye(depth), ring_frequencies()
        steps = np.diff(identity)
        steps[:, [BEYOND - 1, -BEYOND]] *= END_LINK  # A specimen may well stop where the stack does, as at the glass.
        axial = AXIAL * steps @ steps.T + LEVEL * identity
        self._fit, self._pull = (
            np.empty((rings, depth, slices), np.float32),
            np.empty((rings, depth, depth), np.float32),
        )
        for ring, matrix in enumerate(self.blur.matrices):
            matrix = matrix.astype(float) - (0 if ring else matrix.mean(axis=0))
            prior = smoothness * (LATERAL * frequencies[ring] ** 2 * identity + axial)
            inverse = np.linalg.inv(trust[ring] * matrix.T @ matrix + prior + coupling * identity)
            self._fit[ring], self._pull[ring] = trust[ring] * inverse @ matrix.T, coupling * inverse
        areas = frequencies * np.gradient(frequencies) * np.clip((0.71 - frequencies) / 0.21, 0, 1)
        power = np.einsum("rds,rds->r", self._fit, self._fit) / depth
        self.noise_gain = float(np.sqrt(np.average(power, weights=areas)))
