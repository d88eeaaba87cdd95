"""The blur of an image, estimated from its power spectrum.

The spectrum is modelled as object(f) · OTF(f)² + noise. The object's part is unknown but smooth, so each
candidate OTF is scored by its evidence, with the object integrated out.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy import fft

from piddpm_runtime.optics.microscope import Microscope, Modality
from piddpm_runtime.optics.psf import psf

CUTOFFS = np.geomspace(0.06, 2, 56)
MODALITIES: tuple[Modality, ...] = ("widefield", "confocal")
EDGES = np.concatenate([np.geomspace(0.015, 0.1, 11)[:-1], np.linspace(0.1, 0.4, 21)[:-1], np.linspace(0.4, 0.7, 11)])
FREQUENCIES = (EDGES[1:] + EDGES[:-1]) / 2
SIDE = 512  # Of the crop that is analysed.
SMALLEST_SIDE = 24

# log power = TERMS @ coefficients: a level, a power law and its bend, and the object's own softness.
_LOG = np.log(FREQUENCIES / 0.1)
TERMS = np.stack([np.ones_like(_LOG), _LOG, _LOG**2, FREQUENCIES**2], axis=1)
PRIOR_MEAN = np.array([0, -2.5, -0.3, -10])
PRIOR_SPREAD = np.array([100, 0.8, 0.3, 12])
ROUGHNESS = 0.15  # How far an object's log spectrum strays from that curve.
CAUTION = 0.6  # The quantile of the cutoff that is used. Above one half, doubt leads to less sharpening.


def generic_microscope(cutoff: float, modality: Modality) -> Microscope:
    """A typical microscope with this cutoff. The PSF in pixels depends on little else."""
    return Microscope(na=1.1, emission_nm=520, pixel_um=cutoff * 0.52 / 2.2, modality=modality)


@dataclass(frozen=True)
class Spectrum:
    """Mean power in rings of frequency, and how many coefficients each ring holds."""

    power: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, planes: np.ndarray) -> "Spectrum":
        """From the middle of finite planes, (N, Y, X)."""
        middle = (slice(max(n - SIDE, 0) // 2, max(n - SIDE, 0) // 2 + SIDE) for n in planes.shape[1:])
        crops = planes[:, *middle].astype(np.float32)
        taper, rings, counts = _layout(crops.shape[1:])
        crops -= crops.mean(axis=(1, 2), keepdims=True)
        power = (fft.dctn(crops * taper, axes=(1, 2), norm="ortho").astype(float) ** 2).mean(axis=0)
        totals = np.bincount(rings, power.ravel(), len(EDGES) + 1)[1:-1]
        return cls(totals / np.maximum(counts, 1), counts if min(crops.shape[1:]) >= SMALLEST_SIDE else 0 * counts)

    def likely_microscope(
        self, lowest: float = 0, highest: float = np.inf, modality: Modality | None = None
    ) -> Microscope:
        """The best guess among cutoffs in a range, erring toward less blur."""
        prior = -0.5 * (np.log(CUTOFFS / 0.4) / 0.7) ** 2 + np.log([[0.7], [0.3]])
        allowed = (min(lowest, CUTOFFS[-1]) / 1.04 <= CUTOFFS) & (max(highest, CUTOFFS[0]) * 1.04 >= CUTOFFS)
        allowed = allowed & np.array([[modality in (None, name)] for name in MODALITIES])
        score = np.where(allowed, self.evidence + prior, -np.inf)
        belief = np.exp(score - score.max())
        kind = int(belief.sum(axis=1).argmax())
        place = np.searchsorted(belief[kind].cumsum(), CAUTION * belief[kind].sum())
        return generic_microscope(float(CUTOFFS[place]), MODALITIES[kind])

    def is_sharper_than(self, scope: Microscope) -> bool:
        """Whether there is plainly detail at frequencies that the microscope cannot pass."""
        limit = scope.cutoff * (1.5 if scope.modality == "confocal" else 1.1)
        beyond = (limit < FREQUENCIES) & (1.35 * limit > FREQUENCIES) & (self.counts > 50)
        if limit > 0.48 or not beyond.any():
            return False
        # The second term allows for the faint leakage that even a noiseless image has.
        allowed = 4 * self._noise + 1e-5 * np.interp(limit / 4, FREQUENCIES, self.power)
        return bool(np.median(self.power[beyond]) > allowed)

    def is_blurrier_than(self, scope: Microscope) -> bool:
        """Whether the spectrum plainly ends at half the microscope's cutoff or so."""
        near, far = (scope.cutoff / 1.3 < CUTOFFS), (scope.cutoff / 1.6 > CUTOFFS)
        evidence = self.evidence.max(axis=0)
        return bool(near.any() and far.any() and evidence[far].max() > evidence[near].max() + 12)

    @cached_property
    def evidence(self) -> np.ndarray:
        """The log evidence for each modality and cutoff, by Gauss-Newton and Laplace's approximation."""
        used = (self.counts > 0) & (self.power > 0)
        if used.sum() < 8:
            return np.zeros((len(MODALITIES), len(CUTOFFS)))
        response, terms, precision = _responses()[:, used], TERMS[used], np.diag(PRIOR_SPREAD**-2.0)
        observed, sampling = np.log(self.power[used] / self._noise), 3 / self.counts[used] + 0.03**2
        excess = np.maximum(np.expm1(observed), 0.05)
        # Start from a linear fit to the rings that hold signal.
        signal = np.log(excess) - np.log(response)
        weights = (excess / (1 + excess)) ** 4 * (response > 1e-4) / (sampling + ROUGHNESS**2)
        for _ in range(7):
            curvature = (terms.T * weights[:, None]) @ terms + precision
            target = (weights * signal) @ terms + precision @ PRIOR_MEAN
            coefficients = np.linalg.solve(curvature, target[..., None])[..., 0]
            log_object = np.minimum(coefficients @ terms.T, 60)
            blurred = np.exp(log_object) * response
            share, misfit = blurred / (1 + blurred), observed - np.log1p(blurred)
            variance = sampling + (ROUGHNESS * np.maximum(share, excess / (1 + excess))) ** 2
            weights, signal = share**2 / variance, log_object + np.clip(misfit / np.maximum(share, 1e-6), -30, 30)
        surprise = (5 * np.log1p(misfit**2 / variance / 4) + np.log(variance)).sum(axis=1)  # Student's t.
        surprise += (((coefficients - PRIOR_MEAN) / PRIOR_SPREAD) ** 2).sum(axis=1) + np.linalg.slogdet(curvature)[1]
        return -0.5 * surprise.reshape(len(MODALITIES), -1)

    @cached_property
    def _noise(self) -> float:
        corner = FREQUENCIES > 0.55
        return max(float(np.average(self.power[corner], weights=self.counts[corner] + 1e-9)), 1e-12 * self.power.max())


@lru_cache(maxsize=8)
def _layout(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A taper that keeps the edges out of the spectrum, each coefficient's ring, and each ring's size."""
    ramps = (np.minimum(np.arange(n) + 0.5, n - 0.5 - np.arange(n)) / (0.15 * n) for n in shape)
    taper = np.multiply.outer(*(np.sin(np.minimum(ramp, 1) * np.pi / 2) ** 2 for ramp in ramps))
    fy, fx = (np.arange(n) / (2 * n) for n in shape)
    # A camera's row and column patterns lie on the axes.
    rings = np.digitize(np.hypot.outer(fy, fx) * np.multiply.outer(fy > fy[:3].max(), fx > fx[:3].max()), EDGES).ravel()
    return taper.astype(np.float32), rings, np.bincount(rings, minlength=len(EDGES) + 1)[1:-1]


@cache
def _responses() -> np.ndarray:
    """OTF² in each ring, for each modality and cutoff."""
    reference, rows = 0.2, []
    for modality in MODALITIES:
        line = psf(generic_microscope(reference, modality)).sum(axis=0)
        frequencies = fft.rfftfreq(1024)
        otf = np.abs(fft.rfft(line, 1024)) / np.sinc(frequencies)
        rows.append(np.interp(FREQUENCIES * reference / CUTOFFS[:, None], frequencies, otf) * np.sinc(FREQUENCIES))
    return np.concatenate(rows) ** 2 + 1e-9
