"""The regularised inverse of a stack's blur, as a matrix for each ring of lateral frequency."""

import numpy as np
from array_api_compat import device

from piddpm_runtime.arrays import Array, namespace
from piddpm_runtime.optics.kernels import BEYOND
from piddpm_runtime.physics.base import Signal
from piddpm_runtime.physics.rings import RING_EDGES, ring_frequencies, rings_for
from piddpm_runtime.physics.stack_blur import StackBlur

# The conditioning "stack" is defined by these numbers: changing one needs a new name for it.
COUPLING = 0.65  # ADMM's ρ, over the root of the smoothness.
SMOOTHNESS, POWER = 0.4, 0.87  # The prior's weight is SMOOTHNESS / SNR^POWER.
LATERAL, AXIAL, LEVEL = 16, 0.15, 0.0012  # Its shares for ∇xy, ∂z and the object itself.
END_LINK = 0.1  # Scales ∂z across the stack's ends.

GROUP_ENTRIES = 2**15


class StackInverse:
    """Minimises ‖K * x − image‖² + a smoothness prior + ρ‖x − guess‖² exactly: x = `fit` · image + `pull` · guess.

    The image's mean is left out of the fit, so the camera's offset need not be known.

    Args:
        blur: K. The inverse takes the same kind of arrays.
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
        response = blur.transfer[ring] * blur.peaks[ring] / blur.transfer[ring].max()
        self.depth = response.sum() / response.max()

        variance = max(signal.noise_variance, 1e-30)
        self.snr = float(np.clip(signal.power_at(frequency) / variance - 1, 0.1, 1e5))
        smoothness = SMOOTHNESS * self.snr**-POWER
        # Haze is so bright that a small error in it would come out as stripes along z, so it counts as more noise.
        weights = 1 / (1 + jitter**2 * signal.power_at(ring_frequencies()) / variance)
        self._factorise(smoothness * response.sum() ** 2, COUPLING * smoothness**0.5 * response.sum() ** 2, weights)
        self.sigma = float(self.noise_gain * variance**0.5)

    def __call__(self, stack: Array, threads: int = 1) -> Array:
        """The linear estimate of the object and its slices beyond, with a guess of zero."""
        return rings_for(stack).planes(self.spectra(stack, threads), threads)

    def spectra(self, stack: Array, threads: int = 1) -> Array:
        """The same, in the order of `Rings`."""
        xp, rings = namespace(stack), rings_for(stack)
        mean = xp.astype(stack.mean(dtype=xp.float64), xp.float32)
        return rings.mix(self.fit, rings.spectra(stack - mean, threads), threads)

    def _factorise(self, smoothness: float, coupling: float, weights: np.ndarray) -> None:
        blurs = self.blur.matrices
        xp, where, (rings, slices, depth) = namespace(blurs), device(blurs), blurs.shape
        frequencies, steps = ring_frequencies(), np.diff(np.eye(depth))
        steps[:, [BEYOND - 1, -BEYOND]] *= END_LINK  # A specimen may well stop where the stack does, as at the glass.
        axial = xp.asarray(AXIAL * steps @ steps.T + LEVEL * np.eye(depth), device=where)
        lateral, weight = xp.asarray(np.stack([LATERAL * frequencies**2, weights])[..., None, None], device=where)
        identity = xp.eye(depth, dtype=xp.float64, device=where)
        self.fit, self.pull = (xp.empty((rings, depth, n), dtype=xp.float32, device=where) for n in (slices, depth))
        # A CPU is quickest with as few rings as stay in its cache, and a GPU with all at once.
        together = max(GROUP_ENTRIES // depth**2, 1) if str(where) == "cpu" else rings
        for first in range(0, rings, together):
            group = slice(first, first + together)
            matrices = xp.astype(blurs[group], xp.float64)
            if not first:
                matrices[0] -= xp.mean(blurs[0], axis=0)
            prior = float(smoothness) * (lateral[group] * identity + axial)
            inverses = xp.linalg.inv(weight[group] * matrices.mT @ matrices + prior + float(coupling) * identity)
            self.fit[group], self.pull[group] = weight[group] * inverses @ matrices.mT, float(coupling) * inverses
        areas = xp.asarray(
            frequencies * np.gradient(frequencies) * np.clip((0.71 - frequencies) / 0.21, 0, 1), device=where
        )
        power = xp.einsum("rds,rds->r", self.fit, self.fit) / depth
        self.noise_gain = float(xp.sqrt(xp.sum(power * areas) / xp.sum(areas)))
