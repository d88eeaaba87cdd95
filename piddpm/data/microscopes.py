"""Random microscopes and light levels."""

from dataclasses import dataclass, replace

import numpy as np

from piddpm_runtime.estimation.spectrum import as_widefield, generic_microscope
from piddpm_runtime.optics.microscope import AIR, OIL, WATER, Microscope
from piddpm_runtime.optics.psf import psf
from piddpm_runtime.specimens.drawing import log_uniform

KERNEL = 97  # Every training PSF is cut or padded to this size, so that they stack.
ZERNIKE_MODES = (4, 5, 6, 7, 8, 11)
SLIGHT_DEFOCUS = 0.13  # Radians RMS.


@dataclass
class Conditions:
    """The optics and light to train for. A model file records them.

    Args:
        na: The range of numerical apertures.
        emission_nm: The range of emission wavelengths.
        cutoff: The range of 2 · NA · pixel / wavelength, which sets the pixel size. 0.5 is Nyquist sampling.
        confocal: The share of confocal microscopes.
        pinhole_au: The range of their pinholes.
        aberration_rad: The largest typical size of each Zernike mode. The model is given only the ideal PSF.
        width_error: The standard deviation of the true PSF's width over the stated one.
        aligned: The share of microscopes that are as stated, but for a little defocus in a plane.
        guess_error: Above 0, the model is given only a guess at the optics, as `restore` makes when they are
            missing: always a widefield, with this standard deviation in the logarithm of its cutoff.
        z_step: The range of the distance between a stack's slices, in depths of field.
        softened: The share of objects that are smoothed over a pixel or so, as when they are finely sampled.
        photons: The range of light in an object's bright parts, per pixel.
        read_noise: The range of read noise, in electrons.
    """

    na: tuple[float, float] = (0.4, 1.49)
    emission_nm: tuple[float, float] = (420, 750)
    cutoff: tuple[float, float] = (0.08, 1.6)
    confocal: float = 0.3
    pinhole_au: tuple[float, float] = (0.5, 2.5)
    aberration_rad: float = 0.2
    width_error: float = 0.02
    aligned: float = 0.0
    guess_error: float = 0.0
    z_step: tuple[float, float] = (0.07, 2.0)
    softened: float = 0.0
    photons: tuple[float, float] = (2, 60000)
    read_noise: tuple[float, float] = (0.3, 3)

    def microscope(self, rng: np.random.Generator) -> Microscope:
        """A random one within the ranges."""
        na, emission = rng.uniform(*self.na), rng.uniform(*self.emission_nm)
        return Microscope(
            na=na,
            emission_nm=emission,
            pixel_um=central(rng, *self.cutoff, draws=3) * emission * 1e-3 / (2 * na),
            modality="confocal" if rng.random() < self.confocal else "widefield",
            excitation_nm=emission * rng.uniform(0.8, 0.97),
            pinhole_au=log_uniform(rng, *self.pinhole_au),
            immersion_index=rng.choice([index for index in (AIR, WATER, OIL) if na < 0.985 * index]),
        )

    def guess(self, scope: Microscope, rng: np.random.Generator) -> Microscope:
        """What might be estimated from this microscope's image."""
        return generic_microscope(as_widefield(scope) * rng.lognormal(0, self.guess_error))

    def misaligned(self, scope: Microscope, rng: np.random.Generator) -> np.ndarray:
        """The PSF that a real instrument of this description might have."""
        if happens(self.aligned, rng):
            return kernel(replace(scope, aberrations=((4, rng.normal(0, SLIGHT_DEFOCUS)),)))
        radians = rng.normal(0, rng.uniform(0, self.aberration_rad), len(ZERNIKE_MODES))
        radians[0] *= 1.5  # Defocus is the commonest error.
        pixel_um = scope.pixel_um * np.exp(rng.normal(0, self.width_error))
        return kernel(replace(scope, pixel_um=pixel_um, aberrations=tuple(zip(ZERNIKE_MODES, radians, strict=True))))


def happens(share: float, rng: np.random.Generator) -> bool:
    """A share of 0 draws no number, so that an option which is off leaves the stream as it is."""
    return bool(share and rng.random() < share)


def central(rng: np.random.Generator, low: float, high: float, draws: int = 2) -> float:
    """A value in a range, on a log scale, with the middle of the range the most likely."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high), draws).mean()))


def kernel(optics: Microscope | np.ndarray) -> np.ndarray:
    """The PSF at the common size."""
    padded = np.pad(psf(optics) if isinstance(optics, Microscope) else optics, KERNEL // 2)
    y, x = (n // 2 - KERNEL // 2 for n in padded.shape)
    cut = padded[y : y + KERNEL, x : x + KERNEL]
    return cut / cut.sum()
