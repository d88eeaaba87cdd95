"""Slices of simulated z-stacks, with their physics solved as the runtime solves it."""

from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from piddpm.data.crops import Crop, cropped
from piddpm.data.example import Example, ObservesSlices
from piddpm.data.microscopes import Conditions, central, happens
from piddpm.data.objects import Objects
from piddpm.data.stream import ONCE_EACH, Assembler, Order, Rotation, Supplier, Use
from piddpm.data.tensors import CPU, TorchRandom, columns, on_device
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.methods.conditioning.stack import ESTIMATES, optics_at
from piddpm_runtime.methods.stack_solver import Solution, solve
from piddpm_runtime.optics.kernels import BEYOND, stack_psf
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.physics.bases import CosineBasis
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.stack_blur import StackBlur, ring_transfer
from piddpm_runtime.physics.stack_inverse import StackInverse
from piddpm_runtime.run import Run
from piddpm_runtime.specimens.drawing import log_uniform
from piddpm_runtime.specimens.volumes import Space, draped, volume

STACKS, MICROSCOPES = Rotation(128, 96), Rotation(40, 12)  # An example uses a stack, and a stack uses a microscope.
DEEPEST = 48  # Slices. The physics is solved before the network sees it, so deeper stacks look no different.
OUTSIDE = 12  # Slices of specimen beyond each end, and pixels beyond each side, in the stacks that have any.

LAYERS = ("image", "truth", *Solution._fields)  # What is kept of a stack.
# Each plane of an example: which layer it is from, and how many slices away.
PLANES = {"image": ("image", 0), "truth": ("truth", 0), **ESTIMATES}


class RingPair(NamedTuple):
    """The `ring_transfer` of the PSF that the solver is given, and of the one that blurs."""

    nominal: np.ndarray
    true: np.ndarray
    focus: np.ndarray  # The nominal PSF's slice in focus.


class Specimen(NamedTuple):
    """A clean object, with how it is to be imaged."""

    volume: np.ndarray
    beyond: int  # Of its slices, past each end of the stack.
    margin: int  # Of its pixels, past each side.
    glow: float  # The level of its darkest places within the stack.
    fullness: np.ndarray  # Its sum in each slice of the stack.
    microscope: int
    photons: float  # In the stack's brightest voxel.
    background: float
    read_noise: float


class SliceChoice(NamedTuple):
    """What an example shows of its stack. Most of a stack is empty, so it takes the fullest of a few slices."""

    candidates: list[int]
    crop: Crop


class StackSupplies(NamedTuple):
    """New specimens and PSFs by their numbers, and what was drawn for each example."""

    specimens: dict[int, Specimen]
    psfs: dict[int, RingPair]
    choices: list[SliceChoice]


@dataclass(frozen=True)
class StackSupplier(Supplier[StackSupplies]):
    """Makes the specimens and the PSFs, and draws the light. With `whole_images`, each example has its own stack."""

    objects: Objects
    conditions: Conditions
    size: int
    seed: tuple[int, ...]
    whole_images: bool

    @property
    def side(self) -> int:
        """That of a stack."""
        return self.size if self.whole_images else self.size + 32

    @property
    def rotations(self) -> tuple[Rotation, Rotation]:
        """Of the stacks and of the microscopes."""
        return (ONCE_EACH, ONCE_EACH) if self.whole_images else (STACKS, MICROSCOPES)

    def stacks(self, examples: range) -> list[int]:
        """The number of each example's stack."""
        return self.rotations[0].choose(examples, self.rng(Use.CHOICE, examples.start))

    def needs(self, examples: range) -> Order:
        stacks = frozenset(self.stacks(examples))
        return Order(examples, stacks, frozenset(self._outline(number).microscope for number in stacks))

    def supply(self, order: Order) -> StackSupplies:
        specimens = {number: self._specimen(number) for number in order.objects}
        psfs = {number: self._psfs(number) for number in order.optics}
        return StackSupplies(specimens, psfs, list(map(self._choice, order.examples, self.stacks(order.examples))))

    def _outline(self, stack: int) -> "_Outline":
        return _outline_of(self.seed, self.rotations[1], stack)

    def _microscope(self, rng: np.random.Generator) -> tuple[Microscope, float]:
        """The nominal one, and its z step in micrometres."""
        scope = self.conditions.microscope(rng)
        z_step_um = scope.depth_of_field_um * central(rng, *self.conditions.z_step, draws=3)
        if rng.random() < 0.15 and scope.immersion > 1.4:  # Watery samples under oil, at a known depth.
            scope = replace(scope, sample_index=rng.uniform(1.34, 1.47), depth_um=log_uniform(rng, 0.5, 10))
        return replace(scope, z_step_um=z_step_um), z_step_um

    def _psfs(self, number: int) -> RingPair:
        rng = self.rng(Use.OPTICS, number)
        scope, z_step_um = self._microscope(rng)
        nominal = stack_psf(scope, DEEPEST)
        transfer, focus = ring_transfer(nominal), nominal[len(nominal) // 2].copy()
        width, depth, spherical = rng.normal(0, rng.uniform(0, 1), 3)
        if happens(self.conditions.aligned, rng):
            return RingPair(transfer, transfer, focus)
        true = replace(
            scope,
            pixel_um=scope.pixel_um * np.exp(width * self.conditions.width_error),
            z_step_um=z_step_um * np.exp(depth * 2 * self.conditions.width_error),
            aberrations=((11, spherical * self.conditions.aberration_rad),),
        )
        return RingPair(transfer, ring_transfer(stack_psf(true, DEEPEST)), focus)

    def _specimen(self, number: int) -> Specimen:
        rng = self.rng(Use.OBJECT, number)
        microscope, slices = _Outline.random(self.rotations[1], number, rng)
        scope, z_step_um = self._microscope(self.rng(Use.OPTICS, microscope))
        beyond, margin = (OUTSIDE if rng.random() < 0.45 else 0 for _ in range(2))
        shape = (slices + 2 * beyond, self.side + 2 * margin, self.side + 2 * margin)
        whole = self._volume(shape, z_step_um / scope.pixel_um, rng)
        inside = whole[beyond : beyond + slices, margin : margin + self.side, margin : margin + self.side]
        glow, fullness = float(np.quantile(inside[:, ::4, ::4], 0.02)), inside.sum(axis=(1, 2))
        photons, read_noise = central(rng, *self.conditions.photons), log_uniform(rng, *self.conditions.read_noise)
        background = photons * log_uniform(rng, 0.003, 0.3)
        return Specimen(whole, beyond, margin, glow, fullness, microscope, photons, background, read_noise)

    def _volume(self, shape: tuple[int, int, int], aspect: float, rng: np.random.Generator) -> np.ndarray:
        if self.objects.folders and rng.random() < 0.15:
            made = draped(Space(shape, aspect, rng), self.objects.field(shape[1], rng))
        else:
            made = volume(shape, min(aspect, 6), rng)
        if happens(self.conditions.softened, rng):
            made = ndimage.gaussian_filter(made, rng.uniform(0.4, 1.3) * rng.uniform(0.7, 1.3, 2)[[0, 1, 1]])
        return made.astype(np.float32, copy=False)

    def _choice(self, example: int, stack: int) -> SliceChoice:
        rng, slices = self.rng(Use.EXAMPLE, example), self._outline(stack).slices
        candidates = rng.integers(slices, size=rng.integers(1, 4)).tolist()
        return SliceChoice(candidates, Crop.random((self.side, self.side), self.size, rng))


class _Outline(NamedTuple):
    """What is drawn first of a stack. Each of its examples needs this much, without the specimen."""

    microscope: int
    slices: int

    @classmethod
    def random(cls, microscopes: Rotation, stack: int, rng: np.random.Generator) -> "_Outline":
        (microscope,) = microscopes.choose(range(stack, stack + 1), rng)
        slices = log_uniform(rng, 3, 16) if rng.random() < 0.15 else rng.integers(16, DEEPEST + 1)
        return cls(microscope, int(slices))


@lru_cache(maxsize=1024)
def _outline_of(seed: tuple[int, ...], microscopes: Rotation, stack: int) -> _Outline:
    return _Outline.random(microscopes, stack, np.random.default_rng((*seed, Use.OBJECT, stack)))


class _StackFacts(NamedTuple):
    """What the host keeps of a stack whose layers are on the device."""

    fullness: np.ndarray
    optics: np.ndarray  # For each slice.
    noise: tuple[float, ...]  # The inverse's noise gain, and then the fields of `PoissonGaussian`.


class StackAssembler(Assembler[StackSupplies]):
    """Images and solves each of a supplier's specimens once, on a device, and cuts batches from the results."""

    def __init__(
        self, supplier: StackSupplier, conditioning: ObservesSlices, batch_size: int, device: torch.device
    ) -> None:
        self._supplier, self._conditioning, self._device = supplier, conditioning, device
        stacks, microscopes = supplier.rotations
        slots, side = stacks.slots(batch_size), supplier.side
        self._layers = torch.empty(slots, len(LAYERS), DEEPEST + 2 * BEYOND, side, side, device=device)
        self._facts: dict[int, _StackFacts] = {}  # By slot, as the PSFs are.
        self._psfs: dict[int, RingPair] = {}
        self._psf_slots = microscopes.slots(slots)
        self._basis = CosineBasis((supplier.size, supplier.size), self._layers)

    def assemble(self, examples: range, supplies: StackSupplies) -> Example:
        self._psfs |= {number % self._psf_slots: psfs for number, psfs in supplies.psfs.items()}
        for number, specimen in supplies.specimens.items():
            self._image_and_solve(number, specimen)
        slots = [number % len(self._layers) for number in self._supplier.stacks(examples)]
        facts = [self._facts[slot] for slot in slots]
        slices = [
            max(choice.candidates, key=stack.fullness.item)
            for choice, stack in zip(supplies.choices, facts, strict=True)
        ]
        channels = self._planes(slots, slices, [choice.crop for choice in supplies.choices])
        truth = channels.pop("truth")
        noise_gain, *line = columns([stack.noise for stack in facts], self._device)
        optics = on_device([stack.optics[z] for stack, z in zip(facts, slices, strict=True)], self._device)
        noise = PoissonGaussian(*line)
        observation = self._conditioning.observe_slices(channels, noise, (), noise_gain, optics, self._basis)
        return Example(channels, noise, observation, truth, channels["sparse"])

    def _planes(self, slots: list[int], slices: list[int], crops: list[Crop]) -> dict[str, torch.Tensor]:
        layers, steps = np.transpose([(LAYERS.index(layer), BEYOND + step) for layer, step in PLANES.values()])
        places = np.ravel_multi_index((np.c_[slots], layers, np.c_[slices] + steps), self._layers.shape[:3])
        planes = self._layers.flatten(0, 2).index_select(0, on_device(places.ravel(), self._device))
        planes = cropped(planes.unflatten(0, places.shape), crops, self._supplier.size)
        return dict(zip(PLANES, planes.split(1, dim=1), strict=True))

    def _image_and_solve(self, number: int, specimen: Specimen) -> None:
        supplier, psfs, slices = (
            self._supplier,
            self._psfs[specimen.microscope % self._psf_slots],
            len(specimen.fullness),
        )
        device = CPU if self._device.type == "mps" else self._device  # The inverse needs float64, which MPS lacks.
        sharp, view = on_device(specimen.volume, device), (slice(specimen.margin, specimen.margin + supplier.side),) * 2
        blur = StackBlur(psfs.true, slices, specimen.beyond, like=sharp)
        blurred = blur(sharp)[:, *view]
        gain = specimen.photons / blurred.max().clamp(min=1e-6)
        rng = TorchRandom((*supplier.seed, Use.NOISE, number), device, portable=supplier.whole_images)
        stack = PoissonGaussian(0.0, specimen.read_noise**2, 1.0).sample(gain * blurred + specimen.background, rng)

        survey = Survey.of(stack.cpu().numpy())
        inverse = StackInverse(StackBlur(psfs.nominal, slices, like=stack), psfs.focus, survey.signal)
        solution = solve(inverse, stack, self._conditioning.solver_iterations, Run())
        # An even glow cannot be told from the background, and the runtime adds it back afterwards.
        truth = gain * (sharp[blur.inside, *view] - specimen.glow)

        slot = number % len(self._layers)
        for name, layer in {"image": stack, "truth": truth, **solution._asdict()}.items():
            first = BEYOND - (len(layer) - slices) // 2
            self._layers[slot, LAYERS.index(name), first : first + len(layer)] = layer
        optics = np.array([optics_at(inverse, z) for z in range(slices)])
        self._facts[slot] = _StackFacts(specimen.fullness, optics, (inverse.noise_gain, *astuple(survey.noise)))
