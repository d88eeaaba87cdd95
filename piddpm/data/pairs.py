"""Examples cut from real images and their sharp references."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from piddpm.data.example import Example, example
from piddpm.data.folders import check_size, image_files, read_planes
from piddpm.data.microscopes import kernel
from piddpm.data.objects import random_crop
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.noise import measure_noise
from piddpm_runtime.io.files import image_name
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.physics.noise import PoissonGaussian

LEAST_CORRELATION = 0.5  # Between a blurred reference and its input, once both are smoothed.


@dataclass
class Pairs:
    """Real images with registered references of the same names and sizes.

    Args:
        inputs: The folder of blurred, noisy images.
        references: The folder of sharp ones, in any units.
    """

    inputs: str
    references: str

    def files(self) -> list[tuple[Path, Path]]:
        inputs, references = (
            {file.relative_to(folder).with_name(image_name(file)): file for file in image_files(Path(folder))}
            for folder in (self.inputs, self.references)
        )
        for name in sorted(inputs.keys() ^ references.keys()):
            file, other = (inputs[name], self.references) if name in inputs else (references[name], self.inputs)
            raise InputError(f"{file} has no partner of the same name in {other}.")
        return [(inputs[name], references[name]) for name in inputs]


class PairedExamples:
    """Crops of the pairs, with each reference brought to its input's counts."""

    def __init__(
        self,
        files: list[tuple[Path, Path]],
        optics: Microscope | np.ndarray,
        size: int,
        patch: int,
        seed: tuple[int, ...],
    ) -> None:
        self.psf, self.size, self.seed = kernel(optics), size, seed
        self.planes: list[tuple[np.ndarray, PoissonGaussian]] = []
        for input_file, reference_file in files:
            images, references = read_planes(input_file), read_planes(reference_file)
            if images.shape != references.shape:
                raise InputError(
                    f"{input_file} has the shape {images.shape}, but its reference has {references.shape}. "
                    "Register and resample each reference onto its input."
                )
            check_size(input_file, images.shape, patch)
            for image, reference in zip(images, references, strict=True):
                truth = self._in_counts(reference, image, reference_file)
                self.planes.append((np.stack([image, truth]), measure_noise(image)))

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng((*self.seed, index))
        pair, calibration = self.planes[rng.integers(len(self.planes))]
        image, truth = random_crop(pair, self.size, rng, turn=False)
        return example(image, truth, self.psf, calibration)

    def _in_counts(self, reference: np.ndarray, image: np.ndarray, file: Path) -> np.ndarray:
        """The scale and offset come from blurring the reference, so that its sharpness does not bias them."""
        blur = Blur(self.psf, image.shape)
        blurred = blur(reference)
        if not (np.ptp(reference) and np.ptp(image)) or (
            np.corrcoef(blur(blurred).ravel(), blur(image).ravel())[0, 1] < LEAST_CORRELATION
        ):
            raise InputError(f"{file} does not show the same field as its input. Check the names and the registration.")
        return np.polyval(np.polyfit(blurred.ravel().astype(float), image.ravel(), 1), reference).astype(np.float32)
