"""The diffusion method: observe a tile, run the loop on it, and sum up the draws. It can be traced."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from piddpm_runtime.arrays import Array, Region
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.base import Layers, Method
from piddpm_runtime.methods.conditioning import conditioning_from
from piddpm_runtime.methods.conditioning.base import Observation
from piddpm_runtime.methods.diffusion.loop import draws
from piddpm_runtime.methods.diffusion.sampling_noise import positional_noise
from piddpm_runtime.models.spec import ModelSpec
from piddpm_runtime.options import Options
from piddpm_runtime.parallel import for_each, in_order
from piddpm_runtime.physics.base import Physics
from piddpm_runtime.run import Run


class NetworkSource(Protocol):
    """Where the network comes from: a `ModelFile`, or the nodes that an export passes in."""

    def load(self, threads: int) -> Any:
        """The `Network`, for use on so many threads."""

    def identity(self) -> dict[str, str]:
        """What a result records of it."""


class Diffusion(Method):
    """A trained network in the reverse loop. The model's `spec` names the conditioning, which fits one physics."""

    fits_within_noise = True

    def __init__(self, source: NetworkSource, spec: ModelSpec, options: Options, blind: bool = False) -> None:
        """With `blind`, the optics are only estimated."""
        self.source, self.spec, self.conditioning = source, spec, conditioning_from(spec.conditioning)
        self.sampling, self.seed = options.sampling(spec), options.seed
        if blind and not self.conditioning.needs_psf and options.guidance is None:
            self.sampling = replace(self.sampling, guidance=0)  # Such a model has learned all the physics it uses.
        self.layers, self.objects, self.axes = options.layers, options.objects, self.conditioning.axes
        self.upscale, self.stride, self.trained_for = spec.upscale, spec.stride, spec.trained_for
        self.has_uncertainty, self.widens_band = spec.predicts == "clean", spec.widens_band
        if self.axes == "YX" and (options.model or spec.upscale > 1):  # A preset has another model for stacks.
            self.planes_only = "this model is for planes"
        if spec.upscale != options.upscale:
            raise InputError(f"{options.model} was trained for an upscale of {spec.upscale}, not {options.upscale}.")
        if options.uncertainty and not self.has_uncertainty:
            raise InputError(
                f"{options.model} predicts noise, and has no calibrated uncertainty. Ask for samples instead."
            )

    def __call__(self, counts: np.ndarray, physics: Physics, window: Region, run: Run) -> Layers:
        tasks = self.conditioning.observe(counts, physics, window, run, guided=bool(self.sampling.guidance))
        if len(tasks) == 1:
            layers = self._sample(tasks[0](), 0, window, run)
            layers = {name: layer[:, 0] if counts.ndim > 2 else layer[0, 0] for name, layer in layers.items()}
        else:
            layers, alone = {name: np.empty_like(counts) for name in self.layers}, replace(run, threads=1)

            def restore_slice(z: int) -> None:
                for name, layer in self._sample(tasks[z](), z, window, alone).items():
                    layers[name][z] = layer[0, 0]

            for_each(restore_slice, range(len(tasks)), run.threads)
        self.conditioning.finish(layers, self.objects, counts, physics, run)
        return layers

    def settings(self, physics: Physics) -> dict[str, Any]:
        sampling = asdict(self.sampling) | {"seed": self.seed}
        return self.source.identity() | sampling | self.conditioning.settings(physics)

    def halo(self, radius: int, most: int) -> int:
        # With half as much again, a plane's tiles differ from the whole image by well under 1e-3 of its range.
        return max(self.spec.halo, min(radius, most)) + (self.spec.halo // 2 if self.axes == "YX" else 0)

    def _sample(self, observation: Observation, first: int, window: Region, run: Run) -> Layers:
        """The layers, each (N, 1, Y, X), of the planes from number `first` on."""
        count, planes = self.sampling.samples, range(first, first + observation.scale.shape[0])
        noise = partial(positional_noise, self.seed * count, window[-2:], self.upscale, planes)
        found = draws(partial(self._network, run), self.spec, self.sampling, observation, noise)
        layers, mean, squares = {}, 0.0, 0.0
        for number, draw in enumerate(found, start=1):
            if number == 1:
                mean = draw.clean
            else:
                change = draw.clean - mean  # Welford's method, which holds one draw at a time.
                mean = mean + change / number
                squares = squares + change * (draw.clean - mean)
            if f"draw{number}" in self.layers:
                layers[f"draw{number}"] = observation.counts(draw.clean)
        layers["image"] = observation.counts(mean)
        if "std" in self.layers:
            layers["std"] = self.spec.std_scale * observation.scale * np.exp(draw.log_variance / 2)
        if "spread" in self.layers:
            # Draws come in mirrored pairs, whose mean is all but exact: no degree of freedom is lost to it.
            layers["spread"] = observation.scale * np.sqrt(np.maximum(squares, 0) / count)
        return layers

    def _network(self, run: Run, state: Array, features: Array, *rest: Array) -> tuple[Array, Array]:
        """One pass. A batch goes plane by plane, so that memory holds the activations of one for each thread."""
        if (count := state.shape[0]) > 1:
            alone, inputs = replace(run, threads=1), (state, features, *rest)
            tasks = (partial(self._network, alone, *(each[z : z + 1] for each in inputs)) for z in range(count))
            prediction, log_variance = map(np.concat, zip(*in_order(tasks, run.threads), strict=True))
            return prediction, log_variance
        run.stop_if_cancelled()
        network = self.source.load(run.threads)
        plain = network(state, features, *rest)
        if not (self.spec.transposed_view and self.sampling.steps == 1):
            return plain
        turned = network(state.mT.copy(), features.mT.copy(), *rest)
        return (plain[0] + turned[0].mT) / 2, (plain[1] + turned[1].mT) / 2
