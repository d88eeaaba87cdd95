"""The methods for z-stacks. Each estimates the object alone, then adds back the light left unexplained."""

from copy import copy

import numpy as np

from piddpm_runtime.engine.layout import Layout
from piddpm_runtime.engine.methods.base import Iterated, Layers, Method, Sampled
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.optics.bases import CosineBasis
from piddpm_runtime.parallel import for_each
from piddpm_runtime.stacks.blur import StackBlur, is_hazy, pooled, ring_transfer
from piddpm_runtime.stacks.observation import neighbourhood, observe_slice
from piddpm_runtime.stacks.solver import StackSolver
from piddpm_runtime.tiling import Region

STRAY_SHARE = 0.08  # Of the objects' light, by which the background is unsure. Set on validation stacks.
# Of the brightest light. The ring matrices undershoot a little, and Richardson-Lucy diverges where that reaches zero.
LEAST_BACKGROUND = 0.02
JITTER = 0.014  # Of a real widefield, whose haze magnifies it. Simulated stacks have none.


class RichardsonLucy(Iterated):
    def __init__(self, survey: Survey, psf: np.ndarray, layout: Layout, estimated: bool) -> None:
        super().__init__(survey, psf, layout, estimated)
        floor = survey.calibration.floor  # A stack's darkest place still holds haze.
        self.offset = np.float32(min(survey.no_light, floor - LEAST_BACKGROUND * (survey.brightest - floor)))
        self.blur = StackBlur(ring_transfer(psf), layout.slices or 1)

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        blur = copy(self.blur)
        blur.threads = threads
        estimate = self.iterate(counts, blur)[blur.inside]
        return {"image": blur.with_all_light(estimate, counts, float(self.offset), threads)}


class Solved(Method):
    def __init__(self, survey: Survey, psf: np.ndarray, layout: Layout, estimated: bool) -> None:
        super().__init__(survey, psf, layout, estimated)
        self.no_light = survey.no_light
        jitter = JITTER * is_hazy(psf.sum(axis=(1, 2)))
        signal = survey.signal
        self.solver = StackSolver(psf, layout.slices or 1, signal.spectrum, signal.noise_variance, jitter=jitter)
        self.blur = self.solver.blur


class Wiener(Solved):
    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        estimate = self.solver.wiener(counts, threads)[self.blur.inside]
        return {"image": self.blur.with_all_light(estimate, counts, self.no_light, threads)}


class Diffusion(Solved, Sampled):
    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        solver, basis = self.solver, CosineBasis(counts.shape[1:], counts)
        solution = solver(counts, self.spec.solver_iterations, threads, self.pause)
        layers = {name: np.empty_like(counts) for name in self.options.layers}

        def restore_slice(z: int) -> None:
            planes = neighbourhood(counts, solution, z)[None]
            observation = observe_slice(planes, self.calibration, solver.noise_gain, solver.optics_at(z)[None], basis)
            for name, layer in self.sample(observation, window, z, 1).items():
                layers[name][z] = layer

        for_each(restore_slice, range(len(counts)), threads)
        if "std" in layers:
            np.hypot(layers["std"], STRAY_SHARE * pooled(layers["image"]), out=layers["std"])
        for name in self.options.objects:
            self.blur.with_all_light(layers[name], counts, self.no_light, threads)
        return layers
