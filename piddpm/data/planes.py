"""Simulated planes: objects, seen through random optics or the user's own, in random light."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from scipy import fft, ndimage
from torch import Tensor
from torch.nn import functional

from piddpm.data.crops import Crop, cropped
from piddpm.data.example import Example, ObservesPlanes
from piddpm.data.microscopes import KERNEL, Conditions, central, happens, kernel
from piddpm.data.objects import Objects
from piddpm.data.stream import ONCE_EACH, Assembler, Order, Rotation, Supplier, Use
from piddpm.data.tensors import TorchRandom, columns, on_device
from piddpm_runtime.estimation.noise import BLOCK, measure_noise
from piddpm_runtime.methods.conditioning.plane import AIRY_ENERGY
from piddpm_runtime.optics.kernels import PsfSource
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.physics.bases import FourierBasis
from piddpm_runtime.physics.binning import binned
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.plane import PlanePhysics
from piddpm_runtime.specimens import unit_peak
from piddpm_runtime.specimens.drawing import log_uniform, scatter, splat

FIELDS, MICROSCOPES = Rotation(768, 48), Rotation(128, 256)
MARGIN = 16  # Pixels of the object beyond each edge of the image, whose light spills into it.
USUAL_CUTOFF = 0.33  # Cycles per pixel.
MOST_ZOOM = 2.4


class PsfPair(NamedTuple):
    """The PSF that the model is given, and the one that blurs."""

    nominal: np.ndarray
    true: np.ndarray


class Exposure(NamedTuple):
    """An example's light in photons, and how wrongly its noise is measured. For a batch, each is a tensor."""

    photons: float
    background: float
    read_noise: float
    floor_drop: float  # How far the floor lies below the patch's darkest level, where 1 reaches the background.
    variance_error: float
    gain_error: float

    @classmethod
    def random(cls, conditions: Conditions, rng: np.random.Generator) -> Self:
        """Within the conditions' ranges."""
        photons = central(rng, *conditions.photons)
        background = photons * log_uniform(rng, 0.003, 0.3) * (10 if rng.random() < 0.05 else 1)
        read_noise = log_uniform(rng, *conditions.read_noise)
        drop = min(rng.uniform(0, 1.5), 1) * (3 if rng.random() < 0.05 else 1)
        return cls(photons, background, read_noise, drop, *rng.lognormal(0, [0.1, 0.12]) * rng.lognormal(0, 0.05))


class Framing(NamedTuple):
    """What an example shows of its field."""

    crop: Crop
    zoom_error: float  # Scales the zoom that suits the optics.
    bare: bool  # Whether it shows the background alone.
    points: np.ndarray | None  # A few that outshine all else, to add to it.


class PlaneSupplies(NamedTuple):
    """New fields and PSFs by their numbers, and what was drawn for each example."""

    fields: dict[int, np.ndarray]
    psfs: dict[int, PsfPair]
    framings: list[Framing]
    exposures: list[Exposure]


@dataclass(frozen=True)
class PlaneSupplier(Supplier[PlaneSupplies]):
    """Makes the objects and the PSFs, and draws the light.

    Attributes:
        optics: The user's own, in place of random ones.
        size: The truth's side, which is `upscale` times the image's.
        whole_images: Whether each example is a field of its own, whose noise is measured as the runtime would.
            Otherwise it stands for a patch of a larger image.
    """

    objects: Objects
    conditions: Conditions
    optics: PsfSource | None
    size: int
    upscale: int
    seed: tuple[int, ...]
    whole_images: bool

    @cached_property
    def canvas(self) -> int:
        """The side of the crop that is blurred."""
        return fft.next_fast_len(max(self.size + 2 * MARGIN, KERNEL - 1), real=True)

    @property
    def side(self) -> int:
        """That of a field."""
        return self.canvas if self.whole_images else 2 * self.canvas

    @property
    def rotations(self) -> tuple[Rotation, Rotation]:
        """Of the fields and of the microscopes."""
        return (ONCE_EACH, ONCE_EACH) if self.whole_images else (FIELDS, MICROSCOPES)

    def choices(self, examples: range) -> list[list[int]]:
        """The number of each example's field, and that of its microscope."""
        rng = self.rng(Use.CHOICE, examples.start)
        return [rotation.choose(examples, rng) for rotation in self.rotations]

    def needs(self, examples: range) -> Order:
        return Order(examples, *map(frozenset, self.choices(examples)))

    def supply(self, order: Order) -> PlaneSupplies:
        fields = {number: self._field(self.rng(Use.OBJECT, number)) for number in order.objects}
        psfs = {number: self._psfs(self.rng(Use.OPTICS, number)) for number in order.optics}
        rngs = [self.rng(Use.EXAMPLE, index) for index in order.examples]
        framings = [self._framing(rng) for rng in rngs]
        return PlaneSupplies(fields, psfs, framings, [Exposure.random(self.conditions, rng) for rng in rngs])

    def _field(self, rng: np.random.Generator) -> np.ndarray:
        field = self.objects.field(self.side, rng)
        soft = happens(self.conditions.softened, rng)
        return unit_peak(ndimage.gaussian_filter(field, log_uniform(rng, 0.5, 1.6))) if soft else field

    def _psfs(self, rng: np.random.Generator) -> PsfPair:
        optics = self.conditions.microscope(rng) if self.optics is None else self.optics
        if not isinstance(optics, Microscope):
            return PsfPair(kernel(optics), kernel(optics))
        optics = replace(optics, pixel_um=optics.pixel_um / self.upscale)
        nominal = self.conditions.guess(optics, rng) if self.conditions.guess_error else optics
        return PsfPair(kernel(nominal), self.conditions.misaligned(optics, rng))

    def _framing(self, rng: np.random.Generator) -> Framing:
        zoom_error = rng.uniform(0.8, 1.25) if self.upscale > 1 else 1
        crop = Crop.random((self.side, self.side), self.canvas, rng)
        if not self.objects.augment:
            return Framing(crop, zoom_error, False, None)
        bare, points = rng.random() < 0.03, None
        if rng.random() < 0.04:
            sigma, places = log_uniform(rng, 0.3, 2.5), scatter(self.canvas, rng, int(rng.integers(1, 6)))
            points = splat(self.canvas, places, log_uniform(rng, 20, 2000) * rng.random(len(places)), sigma)
        return Framing(crop, zoom_error, bare, points)


class PlaneAssembler(Assembler[PlaneSupplies]):
    """Images a supplier's objects on a device, in batches of at most `batch_size`."""

    def __init__(
        self, supplier: PlaneSupplier, conditioning: ObservesPlanes, batch_size: int, device: torch.device
    ) -> None:
        self._supplier, self._conditioning, self._device = supplier, conditioning, device
        fields, microscopes = (rotation.slots(batch_size) for rotation in supplier.rotations)
        self._fields = torch.empty(fields, 1, supplier.side, supplier.side, device=device)
        # The margin is discarded, so mirrored edges would cost four times as much for nothing.
        self._basis = FourierBasis((supplier.canvas, supplier.canvas), self._fields)
        self._nominal = torch.empty(microscopes, 1, KERNEL, KERNEL, device=device)
        spectrum = (supplier.canvas, supplier.canvas // 2 + 1)
        self._transfers = torch.empty(microscopes, 1, *spectrum, dtype=torch.complex64, device=device)
        self._cutoffs = np.empty(microscopes)

    def assemble(self, examples: range, supplies: PlaneSupplies) -> Example:
        supplier, device = self._supplier, self._device
        self._keep(supplies)
        slots = np.array(supplier.choices(examples)) % [[len(self._fields)], [len(self._nominal)]]
        fields, microscopes = on_device(slots, device)
        objects = self._framed(self._fields.index_select(0, fields), supplies.framings, self._cutoffs[slots[1]])
        view = (..., slice(MARGIN, MARGIN + supplier.size), slice(MARGIN, MARGIN + supplier.size))
        blurred = self._basis.filter(objects, self._transfers.index_select(0, microscopes))[view]

        light = Exposure(*columns(supplies.exposures, device))  # type: ignore[arg-type]
        camera = PoissonGaussian(0.0, light.read_noise**2, 1.0)
        rng = TorchRandom((*supplier.seed, Use.NOISE, examples.start), device, portable=supplier.whole_images)
        mean = light.photons * (binned(blurred) if supplier.upscale > 1 else blurred) + light.background
        image = camera.sample(mean, rng)
        noise = _measured_noise(image) if supplier.whole_images else _likely_noise(image, camera, light)
        physics = PlanePhysics(self._nominal.index_select(0, microscopes), noise, supplier.upscale)
        return Example.of_planes(image, light.photons * objects[view] + light.background, physics, self._conditioning)

    def _keep(self, supplies: PlaneSupplies) -> None:
        for number, field in supplies.fields.items():
            self._fields[number % len(self._fields)] = on_device(field, self._device)
        for number, psfs in supplies.psfs.items():
            slot, (nominal, true) = number % len(self._nominal), on_device(psfs, self._device)
            self._nominal[slot], self._transfers[slot] = nominal, self._basis.transfer(true)
            self._cutoffs[slot] = np.sqrt(np.sum(psfs.nominal**2) / AIRY_ENERGY)

    def _framed(self, fields: Tensor, framings: list[Framing], cutoffs: np.ndarray) -> Tensor:
        canvas = self._supplier.canvas
        objects = cropped(fields, [framing.crop for framing in framings], canvas)
        if self._supplier.upscale > 1:
            # Objects are drawn about as fine as a pixel. On a grid that oversamples the optics they are enlarged, or
            # the model would learn to expect detail far beyond what any reference shows.
            zooms = np.clip(USUAL_CUTOFF / cutoffs * [framing.zoom_error for framing in framings], 1, MOST_ZOOM)
            left_out = on_device(canvas - np.round(canvas / zooms).astype(int), self._device)
            matrices = self._enlargements.index_select(0, left_out)[:, None]
            objects = (matrices @ objects @ matrices.mT).clamp(min=0)
        for row, framing in enumerate(framings):
            if framing.bare:
                objects[row].zero_()
            if framing.points is not None:
                objects[row] += on_device(framing.points, self._device)
        return objects

    @cached_property
    def _enlargements(self) -> Tensor:
        """Matrix n stretches all but the last n pixels of a crop's side to its whole length, by Lanczos's filter."""
        canvas, matrices = self._supplier.canvas, []
        for side in range(canvas, int(canvas / MOST_ZOOM) - 1, -1):
            identity = Image.fromarray(np.eye(side, canvas, dtype=np.float32))
            matrices.append(np.asarray(identity.resize((canvas, canvas), Image.Resampling.LANCZOS)))
        return on_device(matrices, self._device)


def _measured_noise(images: Tensor) -> PoissonGaussian:
    return PoissonGaussian(*columns([astuple(measure_noise(image)) for image in images.cpu().numpy()], images.device))


def _likely_noise(patches: Tensor, camera: PoissonGaussian, light: Exposure) -> PoissonGaussian:
    """What `measure_noise` might find in each patch's whole image, which can be darker elsewhere."""
    darkest = functional.avg_pool2d(patches, min(BLOCK, patches.shape[-1])).amin(dim=(2, 3), keepdim=True)
    lowest = torch.minimum(darkest, light.background - 0.4 * camera.sigma(light.background))
    floor = torch.maximum(darkest + (lowest - darkest) * light.floor_drop, lowest - 3 * light.background)
    return PoissonGaussian(floor, camera.variance(floor) * light.variance_error, camera.gain * light.gain_error)
