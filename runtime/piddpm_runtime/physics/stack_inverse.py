"""The regularised inverse of a stack's blur, as a matrix for each ring of lateral frequency."""

import numpy as np

from piddpm_runtime.optics.kernels import BEYOND
from piddpm_runtime.physics.base import Signal
from piddpm_runtime.physics.rings import RING_EDGES, ring_frequencies, rings_for
from piddpm_runtime.physics.stack_blur import StackBlur

# The conditioning "stack" is defined by these numbers: changing one needs a new name for it.
COUPLING = 0.65  # ADMM's ρ, over the root of the smoothness.
SMOOTHNESS, POWER = 0.4, 0.87  # The prior's weight is SMOOTHNESS / SNR^POWER.
LATERAL, AXIAL, LEVEL = 16, 0.15, 0.0012  # Its shares for ∇xy, ∂z and the object itself.
END_LINK = 0.1  # Scales ∂z across the stack's ends.


class StackInverse:
    """Minimises ‖K * x − image‖² + a smoothness prior + ρ‖x − guess‖² exactly: x = `fit` · image + `pull` · guess.

    The image's mean is left out of the fit, so the camera's offset need not be known.

    Args:
        blur: K.
        focus: The PSF's slice in focus.
        signal: The image's, which sets the prior's weight.
        jitter: The share of a slice's signal by which an unsteady stage or lamp may make it wrong.

    Attributes:
        width: The root of the focus's energy: about 0.6 times its cutoff.
        depth: Of the focus, in slices.
        snr: The power of the image's detail over the noise's.
        noise_gain: By how much the inverse magnifies white noise.
        sigma: The noise that it leaves, in counts.
    """

    def __init__(self, blur: StackBlur, focus: np.ndarray, signal: Signal, jitter: float = 0) -> None:
        self.blur, self.width = blur, np.sqrt(np.sum(focus**2)) / focus.sum()
        frequency = min(0.6 * self.width, 0.2)  # Well inside the passband.
        ring = np.searchsorted(RING_EDGES, frequency)
        response = blur.transfer[ring] * blur.matrices[ring].max() / blur.transfer[ring].max()
        self.depth = response.sum() / response.max()

        variance = max(signal.noise_variance, 1e-30)
        self.snr = float(np.clip(signal.power_at(frequency) / variance - 1, 0.1, 1e5))
        smoothness = SMOOTHNESS * self.snr**-POWER
        # Haze is so bright that a small error in it would come out as stripes along z, so it counts as more noise.
        weights = 1 / (1 + jitter**2 * signal.power_at(ring_frequencies()) / variance)
        self._factorise(smoothness * response.sum() ** 2, COUPLING * smoothness**0.5 * response.sum() ** 2, weights)
        self.sigma = float(self.noise_gain * variance**0.5)

    def __call__(self, stack: np.ndarray, threads: int = 1) -> np.ndarray:
        """The linear estimate of the object and its slices beyond, with a guess of zero."""
        return rings_for(stack.shape[1:]).planes(self.spectra(stack, threads), threads)

    def spectra(self, stack: np.ndarray, threads: int = 1) -> np.ndarray:
        """The same, in the order of `Rings`."""
        rings = rings_for(stack.shape[1:])
        return rings.mix(self.fit, rings.spectra(stack - np.float32(stack.mean(dtype=float)), threads), threads)

    def _factorise(self, smoothness: float, coupling: float, weights: np.ndarray) -> None:
        rings, slices, depth = self.blur.matrices.shape
        identity, frequencies = np.eye(depth), ring_frequencies()
        steps = np.diff(identity)
        steps[:, [BEYOND - 1, -BEYOND]] *= END_LINK  # A specimen may well stop where the stack does, as at the glass.
        axial = AXIAL * steps @ steps.T + LEVEL * identity
        self.fit, self.pull = np.empty((rings, depth, slices), np.float32), np.empty((rings, depth, depth), np.float32)
        for ring, matrix in enumerate(self.blur.matrices):
            matrix = matrix.astype(float) - (0 if ring else matrix.mean(axis=0))
            prior = smoothness * (LATERAL * frequencies[ring] ** 2 * identity + axial)
            inverse = np.linalg.inv(weights[ring] * matrix.T @ matrix + prior + coupling * identity)
            self.fit[ring], self.pull[ring] = weights[ring] * inverse @ matrix.T, coupling * inverse
        areas = frequencies * np.gradient(frequencies) * np.clip((0.71 - frequencies) / 0.21, 0, 1)
        power = np.einsum("rds,rds->r", self.fit, self.fit) / depth
        self.noise_gain = float(np.sqrt(np.average(power, weights=areas)))
