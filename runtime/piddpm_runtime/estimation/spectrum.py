"""The blur of an image, estimated from its power spectrum.

The spectrum is modelled as object(f) · OTF(f)² + noise. The object's part is unknown but smooth, so each
candidate OTF is scored by its evidence, with the object integrated out.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy import fft

from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.psf import psf

CUTOFFS = np.geomspace(0.06, 2, 56)
EDGES = np.concatenate([np.geomspace(0.015, 0.1, 11)[:-1], np.linspace(0.1, 0.4, 21)[:-1], np.linspace(0.4, 0.7, 11)])
FREQUENCIES = (EDGES[1:] + EDGES[:-1]) / 2
SMALLEST_SIDE = 24
IMPLAUSIBLE_CUTOFF = (
    4.0  # Pixels eight times too coarse are more often a mistake, unless the image is as sharp as they.
)

# log power = TERMS @ coefficients: a level, a power law and its bend, and the object's own softness.
_LOG = np.log(FREQUENCIES / 0.1)
TERMS = np.stack([np.ones_like(_LOG), _LOG, _LOG**2, FREQUENCIES**2], axis=1)
PRIOR_MEAN = np.array([0, -2.5, -0.5, -15])
PRIOR_SPREAD = np.array([100, 1, 0.3, 15])
ROUGHNESS = 0.25  # How far an object's log spectrum strays from that curve.
CAUTION = 0.8  # The quantile of the cutoff that is used. Above one half, a wide posterior leads to less sharpening.


def generic_microscope(cutoff: float) -> Microscope:
    """A typical widefield with this cutoff. The PSF in pixels depends on little else."""
    return Microscope(na=1.1, emission_nm=520, pixel_um=cutoff * 0.52 / 2.2)


def as_widefield(scope: Microscope) -> float:
    """The cutoff of the widefield that this microscope's images are taken for."""
    return scope.cutoff * (1.3 if scope.modality == "confocal" else 1)


@dataclass(frozen=True)
class Spectrum:
    """Mean power in rings of frequency, and how many coefficients each ring holds."""

    power: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, planes: np.ndarray, tapered: bool = True) -> "Spectrum":
        """From finite planes, (N, Y, X)."""
        crops = planes.astype(np.float32)
        rings, counts = _rings(crops.shape[1:])
        crops -= crops.mean(axis=(1, 2), keepdims=True)
        if tapered:
            crops *= taper(crops.shape[1:])
        power = (fft.dctn(crops, axes=(1, 2), norm="ortho", overwrite_x=True).astype(float) ** 2).mean(axis=0)
        totals = np.bincount(rings, power.ravel(), len(EDGES) + 1)[1:-1]
        return cls(totals / np.maximum(counts, 1), counts if min(crops.shape[1:]) >= SMALLEST_SIDE else 0 * counts)

    def likely_microscope(self, lowest: float = 0, highest: float = np.inf) -> Microscope:
        """The best guess among cutoffs in a range, erring toward less blur."""
        allowed = (min(lowest, CUTOFFS[-1]) / 1.04 <= CUTOFFS) & (max(highest, CUTOFFS[0]) * 1.04 >= CUTOFFS)
        score = np.where(allowed, self.evidence - 0.5 * (np.log(CUTOFFS / 0.38) / 0.5) ** 2, -np.inf)
        belief = np.exp(score - score.max()).cumsum()
        return generic_microscope(float(CUTOFFS[np.searchsorted(belief, CAUTION * belief[-1])]))

    @property
    def signal(self) -> float:
        """The power above the noise's, in the band that nearly every microscope passes."""
        return float(np.mean(self.power[(FREQUENCIES > 0.05) & (FREQUENCIES < 0.12)]) - self._noise)

    @property
    def falls_off(self) -> bool:
        """Whether that power is well above the finest frequencies'."""
        return self.signal > 3 * self._noise

    def is_sharper_than(self, scope: Microscope) -> bool:
        """Whether there is plainly detail at frequencies that the microscope cannot pass."""
        limit = scope.cutoff * (1.5 if scope.modality == "confocal" else 1.05)
        beyond = (limit < FREQUENCIES) & (1.25 * limit > FREQUENCIES) & (self.counts > 50)
        if limit > 0.48 or not beyond.any():
            return False
        # Even a noiseless image has some faint leakage out there.
        power = np.median(self.power[beyond]) - 1e-5 * np.interp(limit / 4, FREQUENCIES, self.power)
        chance = 1.05 + 6 / np.sqrt(self.counts[beyond].sum())  # Below it, the evidence is not worth its time.
        return bool(power > 4 * self._noise or (power > chance * self._noise and self._leads(scope)[1] > 15))

    def is_blurrier_than(self, scope: Microscope) -> bool:
        """Whether the spectrum plainly ends well short of the microscope's cutoff."""
        clear = FREQUENCIES[(self.counts > 0) & (self.power > 1.5 * self._noise)].max(initial=0)
        # The evidence takes time, and says nothing of an image that is dim or has signal over most of the band.
        if self.power.max() < 30 * self._noise or clear > 0.55 * as_widefield(scope):
            return False
        if scope.cutoff > IMPLAUSIBLE_CUTOFF:
            return bool(clear < 0.45)
        # In an undersampled image the object's own softness looks the same, so there it takes more.
        # So it does in a small field, whose few objects may all be soft.
        return self._leads(scope)[0] > (20 if scope.cutoff >= 1 else 4 if self.counts.sum() > 128**2 else 8)

    def _leads(self, scope: Microscope) -> tuple[float, float]:
        """By how much the log evidence favours a far lower cutoff, and a far higher one, over the microscope's."""
        ratios = np.log(CUTOFFS / min(as_widefield(scope), CUTOFFS[-1]))
        lower, near, higher = (
            self.evidence[part].max(initial=-1e9) for part in (ratios < -0.3, abs(ratios) <= 0.3, ratios > 0.3)
        )
        return float(lower - near), float(higher - near)

    @cached_property
    def evidence(self) -> np.ndarray:
        """The log evidence for each cutoff, by Gauss-Newton and Laplace's approximation."""
        used = (self.counts > 0) & (self.power > 0)
        if used.sum() < 8:
            return np.zeros(len(CUTOFFS))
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
        return -0.5 * surprise

    @cached_property
    def _noise(self) -> float:
        corner = FREQUENCIES > 0.55
        return max(float(np.average(self.power[corner], weights=self.counts[corner] + 1e-9)), 1e-12 * self.power.max())


@lru_cache(maxsize=8)
def taper(shape: tuple[int, ...]) -> np.ndarray:
    """A window that keeps an image's edges out of its spectrum, and leaves the power of noise as it is."""
    ramps = (np.minimum(np.arange(n) + 0.5, n - 0.5 - np.arange(n)) / (0.15 * n) for n in shape)
    window = np.multiply.outer(*(np.sin(np.minimum(ramp, 1) * np.pi / 2) ** 2 for ramp in ramps))
    return (window / np.sqrt(np.mean(window**2))).astype(np.float32)


@lru_cache(maxsize=8)
def _rings(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's ring, and each ring's size."""
    fy, fx = (np.arange(n) / (2 * n) for n in shape)
    # A camera's row and column patterns lie on the axes.
    rings = np.digitize(np.hypot.outer(fy, fx) * np.multiply.outer(fy > fy[:3].max(), fx > fx[:3].max()), EDGES).ravel()
    return rings, np.bincount(rings, minlength=len(EDGES) + 1)[1:-1]


@cache
def _responses() -> np.ndarray:
    """OTF² in each ring, for each cutoff."""
    reference, frequencies = 0.2, fft.rfftfreq(1024)
    otf = np.abs(fft.rfft(psf(generic_microscope(reference)).sum(axis=0), 1024)) / np.sinc(frequencies)
    return (np.interp(FREQUENCIES * reference / CUTOFFS[:, None], frequencies, otf) * np.sinc(FREQUENCIES)) ** 2 + 1e-9
