"""Slices of simulated z-stacks, with their physics solved as the runtime solves it."""

from dataclasses import astuple, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from piddpm.data.example import SliceExample, as_fields
from piddpm.data.microscopes import Conditions, central, happens
from piddpm.data.objects import Objects
from piddpm.data.simulation import Pool
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.methods.conditioning.stack import neighbourhood, optics_at
from piddpm_runtime.methods.stack_solver import Solution, solve
from piddpm_runtime.optics.camera import Camera
from piddpm_runtime.optics.kernels import stack_psf
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.simulation import expose
from piddpm_runtime.physics.stack_blur import StackBlur, ring_transfer
from piddpm_runtime.physics.stack_inverse import StackInverse
from piddpm_runtime.run import Run
from piddpm_runtime.specimens.drawing import log_uniform
from piddpm_runtime.specimens.volumes import Space, draped, volume

DEEPEST = 48  # Slices. The physics is solved before the network sees it, so deeper stacks look no different.
OUTSIDE = 12  # Slices of specimen beyond each end, and pixels beyond each side, in the stacks that have any.


class Instrument(NamedTuple):
    psf: np.ndarray  # The focal slice of the one that the solver is told.
    told: np.ndarray
    true: np.ndarray
    aspect: float


class Solved(NamedTuple):
    stack: np.ndarray
    truth: np.ndarray
    solution: Solution
    optics: np.ndarray
    noise_gain: float
    calibration: PoissonGaussian


class StackSimulation:
    """Each example is a function of its seed and index alone."""

    def __init__(
        self,
        objects: Objects,
        conditions: Conditions,
        size: int,
        seed: tuple[int, ...],
        whole_images: bool,
        iterations: int,
    ) -> None:
        self.objects, self.conditions, self.size, self.seed = objects, conditions, size, seed
        self.side, self.iterations = size if whole_images else size + 32, iterations
        self.instruments = Pool(self._instrument, (*seed, 2), *((1, 1) if whole_images else (40, 12)))
        self.stacks = Pool(self._solved, (*seed, 1), *((1, 1) if whole_images else (128, 96)))

    def __getitem__(self, index: int) -> SliceExample:
        rng = np.random.default_rng((*self.seed, 3, index))
        solved = self.stacks.draw(index, rng)
        # Most of a stack is empty, so the slices with most in them are taken more often.
        z = max(rng.integers(len(solved.stack), size=rng.integers(1, 4)), key=lambda z: solved.truth[z].sum())
        region = tuple(slice(start, start + self.size) for start in rng.integers(self.side - self.size + 1, size=2))
        way = int(rng.integers(8))
        planes = np.stack([plane[region] for plane in neighbourhood(solved.stack, solved.solution, z).values()])
        truth = solved.truth[None, z, *region]
        planes, truth = (np.rot90(part[..., :: 1 if way < 4 else -1], way, (1, 2)) for part in (planes, truth))
        return SliceExample(
            *as_fields(planes, truth, solved.optics[z], solved.noise_gain, *astuple(solved.calibration))
        )

    def _instrument(self, rng: np.random.Generator, number: int) -> Instrument:
        scope = self.conditions.microscope(rng)
        scope = replace(scope, z_step_um=scope.depth_of_field_um * central(rng, *self.conditions.z_step, draws=3))
        if rng.random() < 0.15 and scope.immersion > 1.4:  # Watery samples under oil, at a known depth.
            scope = replace(scope, sample_index=rng.uniform(1.34, 1.47), depth_um=log_uniform(rng, 0.5, 10))
        assert scope.z_step_um
        errors = rng.normal(0, rng.uniform(0, 1), 3) * (not happens(self.conditions.aligned, rng))
        true = replace(
            scope,
            pixel_um=scope.pixel_um * np.exp(errors[0] * self.conditions.width_error),
            z_step_um=scope.z_step_um * np.exp(errors[1] * 2 * self.conditions.width_error),
            aberrations=((11, errors[2] * self.conditions.aberration_rad),),
        )
        told = stack_psf(scope, DEEPEST)
        transfers = ring_transfer(told), ring_transfer(stack_psf(true, DEEPEST))
        return Instrument(told[None, len(told) // 2].copy(), *transfers, scope.z_step_um / scope.pixel_um)

    def _solved(self, rng: np.random.Generator, number: int) -> Solved:
        instrument = self.instruments.draw(number, rng)
        slices = int(log_uniform(rng, 3, 16) if rng.random() < 0.15 else rng.integers(16, DEEPEST + 1))
        beyond, margin = (OUTSIDE * (rng.random() < 0.45) for _ in range(2))
        shape = (slices + 2 * beyond, self.side + 2 * margin, self.side + 2 * margin)
        if self.objects.folders and rng.random() < 0.15:
            specimen = draped(Space(shape, instrument.aspect, rng), self.objects.field(shape[1], rng))
        else:
            specimen = volume(shape, min(instrument.aspect, 6), rng)
        if happens(self.conditions.softened, rng):
            specimen = ndimage.gaussian_filter(specimen, rng.uniform(0.4, 1.3) * rng.uniform(0.7, 1.3, 2)[[0, 1, 1]])
        blur, view = StackBlur(instrument.true, slices, beyond), (slice(margin, margin + self.side),) * 2
        blurred = blur(specimen.astype(np.float32))[:, *view]

        photons = central(rng, *self.conditions.photons)
        gain = np.float32(photons / max(blurred.max(), 1e-6))
        camera = Camera(offset=0, read_noise=log_uniform(rng, *self.conditions.read_noise))
        stack = expose(camera, gain * blurred + photons * log_uniform(rng, 0.003, 0.3), rng)
        survey = Survey.of(stack)
        inverse = StackInverse(StackBlur(instrument.told, slices), instrument.psf[0], survey.signal)
        solution, truth = solve(inverse, stack, self.iterations, Run()), gain * specimen[blur.inside, *view]
        # An even glow cannot be told from the background, and the runtime adds it back afterwards.
        truth = truth - np.float32(np.quantile(truth[:, ::4, ::4], 0.02))
        optics = np.array([optics_at(inverse, z) for z in range(slices)])
        return Solved(stack, truth, solution, optics, inverse.noise_gain, survey.noise)
