"""Examples cut from real images and their sharp references."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from piddpm.data.crops import at_least, random_window
from piddpm.data.example import Example, ObservesPlanes
from piddpm.data.images import GreyPlane, image_files, open_planes, with_fluorescence
from piddpm.data.stream import Assembler, Order, Supplier, Use
from piddpm.data.tensors import columns, on_device
from piddpm_runtime.arrays import Region
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.noise import measure_noise
from piddpm_runtime.io.files import image_name
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.plane import PlanePhysics

LEAST_CORRELATION = 0.5  # Between a blurred reference and its input, once both are smoothed.
MATCHED_SIDE = 4096  # A larger plane is matched to its reference by its middle.
PIXELS_IN_MEMORY = 2**27  # Of the inputs. Past these, each crop is read from its files.


@dataclass
class Pairs:
    """Real images with registered references of the same names and sizes.

    Args:
        inputs: The folder of blurred, noisy images.
        references: The folder of sharp ones, in any units and any format.
    """

    inputs: str
    references: str

    def files(self) -> list[tuple[Path, Path]]:
        """Each input with its reference."""
        inputs, references = _by_name(Path(self.inputs)), _by_name(Path(self.references))
        for name in sorted(inputs.keys() ^ references.keys()):
            file, other = (inputs[name], self.references) if name in inputs else (references[name], self.inputs)
            raise InputError(f"{file} has no partner of the same name in {other}.")
        if not inputs:
            raise InputError(f"{self.inputs} holds only transmitted light. Give images of fluorescence.")
        return [(inputs[name], references[name]) for name in inputs]


@dataclass(frozen=True)
class MatchedPlanes:
    """One plane of an input and of its reference.

    Attributes:
        files: The input and the reference.
        number: The plane's, among those of each file that are large enough for the `patch`.
        line: The scale and the offset that bring the reference to the input's counts.
        noise: The input's.
        pixels: Both planes, if they are kept in memory.
    """

    files: tuple[Path, Path]
    number: int
    patch: int
    shape: tuple[int, ...]
    line: tuple[float, float]
    noise: PoissonGaussian
    pixels: Sequence[np.ndarray] | None

    def read(self, window: Region) -> tuple[np.ndarray, np.ndarray]:
        """The image and its truth, in counts."""
        image, reference = [plane[window] for plane in self.pixels] if self.pixels else self._from_files(window)
        scale, offset = self.line
        return image, scale * reference + offset

    def _from_files(self, window: Region) -> Iterator[np.ndarray]:
        for file in self.files:
            with open_planes(file, self.patch) as planes:
                yield planes[self.number].read(window)


def matched_planes(files: Sequence[tuple[Path, Path]], psf: np.ndarray, patch: int) -> list[MatchedPlanes]:
    """Read each plane of the pairs once, to measure its noise and its reference's units."""
    found, room = [], PIXELS_IN_MEMORY
    for pair in files:
        for number, planes in enumerate(_planes_of(*pair, patch)):
            shape = planes[0].shape
            middle = tuple(slice(max(n - MATCHED_SIDE, 0) // 2, (n + MATCHED_SIDE) // 2) for n in shape)
            image, reference = (plane.read(middle) for plane in planes)
            kept = image.shape == shape and image.size <= room
            room -= image.size if kept else 0
            line, pixels = _line_to_counts(reference, image, psf, pair[1]), (image, reference) if kept else None
            found.append(MatchedPlanes(pair, number, patch, shape, line, measure_noise(image), pixels))
    return found


class PairSupplies(NamedTuple):
    """The crops of one batch, each (N, 1, Y, X), and the fields of each one's noise."""

    images: np.ndarray
    truths: np.ndarray
    noises: list[tuple[float, ...]]


@dataclass(frozen=True)
class PairSupplier(Supplier[PairSupplies]):
    """Cuts crops of side `size`. They are never turned, since the PSF may be lopsided."""

    planes: Sequence[MatchedPlanes]
    size: int
    seed: tuple[int, ...]

    def supply(self, order: Order) -> PairSupplies:
        crops, noises = [], []
        for index in order.examples:
            rng = self.rng(Use.EXAMPLE, index)
            pair = self.planes[int(rng.integers(len(self.planes)))]
            crops.append([at_least(part, self.size) for part in pair.read(random_window(pair.shape, self.size, rng))])
            noises.append(astuple(pair.noise))
        images, truths = np.stack(crops, axis=1)[:, :, None]
        return PairSupplies(images, truths, noises)


@dataclass(frozen=True)
class PairAssembler(Assembler[PairSupplies]):
    """Real images need only their conditioning."""

    psf: np.ndarray
    conditioning: ObservesPlanes
    device: torch.device

    def assemble(self, examples: range, supplies: PairSupplies) -> Example:
        image, truth, psf = (on_device(part, self.device) for part in (supplies.images, supplies.truths, self.psf))
        physics = PlanePhysics(psf[None, None], PoissonGaussian(*columns(supplies.noises, self.device)))
        return Example.of_planes(image, truth, physics, self.conditioning)


def _by_name(folder: Path) -> dict[Path, Path]:
    files = with_fluorescence(image_files(folder))
    return {file.parent.relative_to(folder) / image_name(file): file for file in files}


def _planes_of(input_file: Path, reference_file: Path, patch: int) -> Iterator[tuple[GreyPlane, GreyPlane]]:
    with open_planes(input_file, patch) as images, open_planes(reference_file, patch) as references:
        if len(images) != len(references):
            raise InputError(
                f"{input_file} has {len(images)} planes of fluorescence, but its reference has {len(references)}."
            )
        for image, reference in zip(images, references, strict=True):
            if image.shape != reference.shape:
                raise InputError(
                    f"{input_file} has the shape {image.shape}, but its reference has {reference.shape}. "
                    "Register and resample each reference onto its input."
                )
            yield image, reference


def _line_to_counts(reference: np.ndarray, image: np.ndarray, psf: np.ndarray, file: Path) -> tuple[float, float]:
    """The scale and offset come from blurring the reference, so that its sharpness does not bias them."""
    blur = Blur(psf, image.shape)
    blurred = blur(reference)
    if not (np.ptp(reference) and np.ptp(image)) or (
        np.corrcoef(blur(blurred).ravel(), blur(image).ravel())[0, 1] < LEAST_CORRELATION
    ):
        raise InputError(f"{file} does not show the same field as its input. Check the names and the registration.")
    scale, offset = np.polyfit(blurred.ravel().astype(float), image.ravel(), 1)
    return float(scale), float(offset)
