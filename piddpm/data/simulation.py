"""Examples made on the fly, each a function of its seed and index alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from scipy import fft, ndimage

from piddpm.data.example import Example, example
from piddpm.data.folders import resize
from piddpm.data.microscopes import KERNEL, Conditions, central, happens, kernel
from piddpm.data.objects import Objects, random_crop
from piddpm_runtime.estimation.noise import darkest_level, measure_noise
from piddpm_runtime.optics.camera import Camera
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.physics.binning import binned
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.simulation import expose
from piddpm_runtime.specimens import unit_peak
from piddpm_runtime.specimens.drawing import log_uniform, scatter, splat

MARGIN = 16  # Pixels of the object beyond each edge of the image, whose light spills into it.
USUAL_CUTOFF = 0.33  # Cycles per pixel.

Item = TypeVar("Item")


class Pool(Generic[Item]):
    """Things that are slow to make. `size` of them are in use at a time, each for about `reuse` examples."""

    def __init__(
        self, make: Callable[[np.random.Generator, int], Item], seed: tuple[int, ...], size: int, reuse: int
    ) -> None:
        self.make, self.seed, self.size, self.reuse = make, seed, size, reuse
        self._slots: dict[int, tuple[int, Item]] = {}

    def draw(self, index: int, rng: np.random.Generator) -> Item:
        number = index // self.reuse + int(rng.integers(self.size))
        slot = number % self.size
        if slot not in self._slots or self._slots[slot][0] != number:
            self._slots[slot] = number, self.make(np.random.default_rng((*self.seed, number)), number)
        return self._slots[slot][1]


class Simulation:
    """Degrades objects with random optics, aberrations and light, or with the user's own `optics`.

    With `whole_images`, each example is a field of its own, calibrated as the runtime would. Otherwise it
    stands for a patch of a larger image. `size` is the truth's, which is `upscale` times the image's.
    """

    def __init__(
        self,
        objects: Objects,
        conditions: Conditions,
        optics: Microscope | np.ndarray | None,
        size: int,
        seed: tuple[int, ...],
        whole_images: bool,
        upscale: int = 1,
    ) -> None:
        self.objects, self.conditions, self.optics = objects, conditions, optics
        self.size, self.seed, self.whole_images = size, seed, whole_images
        self.upscale = upscale
        self.canvas = fft.next_fast_len(max(size + 2 * MARGIN, KERNEL - 1), real=True)
        self.fields = Pool(self._field, (*seed, 1), *((1, 1) if whole_images else (768, 48)))
        self.microscopes = Pool(self._microscope, (*seed, 2), *((1, 1) if whole_images else (128, 256)))

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng((*self.seed, 3, index))
        told, transfer = self.microscopes.draw(index, rng)
        field = self._with_extremes(self._crop(self.fields.draw(index, rng), told, rng), rng)
        blurred = fft.irfft2(fft.rfft2(field) * transfer, field.shape)

        view = (slice(MARGIN, MARGIN + self.size),) * 2
        photons = central(rng, *self.conditions.photons)
        background = photons * log_uniform(rng, 0.003, 0.3) * (10 if rng.random() < 0.05 else 1)
        camera = Camera(offset=0, read_noise=log_uniform(rng, *self.conditions.read_noise))
        image = expose(
            camera, photons * (binned(blurred[view]) if self.upscale > 1 else blurred[view]) + background, rng
        )
        calibration = measure_noise(image) if self.whole_images else _likely_calibration(image, camera, background, rng)
        return example(image, photons * field[view] + background, told, calibration)

    def _field(self, rng: np.random.Generator, number: int) -> np.ndarray:
        field = self.objects.field(self.canvas if self.whole_images else 2 * self.canvas, rng)
        soft = happens(self.conditions.softened, rng)
        return unit_peak(ndimage.gaussian_filter(field, log_uniform(rng, 0.5, 1.6))) if soft else field

    def _microscope(self, rng: np.random.Generator, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The PSF that the model is told, and the transfer function of the one that blurs."""
        optics = self.conditions.microscope(rng) if self.optics is None else self.optics
        if isinstance(optics, Microscope) and self.upscale > 1:
            optics = replace(optics, pixel_um=optics.pixel_um / self.upscale)
        guessed = isinstance(optics, Microscope) and self.conditions.guess_error
        told = kernel(self.conditions.guess(optics, rng) if guessed else optics)  # type: ignore[arg-type]
        true = self.conditions.misaligned(optics, rng) if isinstance(optics, Microscope) else told
        wrapped, places = np.zeros((self.canvas, self.canvas), np.float32), np.arange(KERNEL) - KERNEL // 2
        np.add.at(wrapped, np.ix_(places, places), true)
        return told, fft.rfft2(wrapped)

    def _crop(self, field: np.ndarray, psf: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.upscale == 1:
            return random_crop(field, self.canvas, rng)
        # Objects are drawn about as fine as a pixel. On a grid that oversamples the optics they are enlarged, or the
        # model would learn to expect detail far beyond what any reference shows.
        zoom = np.clip(USUAL_CUTOFF / (np.sum(psf**2) / 0.36) ** 0.5 * rng.uniform(0.8, 1.25), 1, 2.4)
        crop = random_crop(field, round(self.canvas / zoom), rng)
        return resize(crop, self.canvas / len(crop))

    def _with_extremes(self, field: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sometimes bare background, and sometimes a few points that outshine all else."""
        if self.whole_images or not self.objects.augment:
            return field
        if rng.random() < 0.03:
            field = np.zeros_like(field)
        if rng.random() < 0.04:
            sigma, points = log_uniform(rng, 0.3, 2.5), scatter(self.canvas, rng, int(rng.integers(1, 6)))
            field = field + splat(self.canvas, points, log_uniform(rng, 20, 2000) * rng.random(len(points)), sigma)
        return field


def _likely_calibration(
    patch: np.ndarray, camera: Camera, background: float, rng: np.random.Generator
) -> PoissonGaussian:
    """What `measure_noise` might find in the whole image, which can be darker elsewhere."""
    darkest = darkest_level(patch)
    lowest = min(darkest, background - 0.4 * camera.variance(background) ** 0.5)
    floor = darkest + (lowest - darkest) * min(rng.uniform(0, 1.5), 1) * (3 if rng.random() < 0.05 else 1)
    floor = max(floor, lowest - 3 * background)
    errors = rng.lognormal(0, [0.1, 0.12]) * rng.lognormal(0, 0.05)
    return PoissonGaussian(floor, camera.variance(floor) * errors[0], camera.gain * errors[1])
