"""What the methods for planes and for stacks share."""

from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from piddpm_runtime.classical import Operator, richardson_lucy_estimates
from piddpm_runtime.diffusion.contract import Network
from piddpm_runtime.diffusion.loop import draws
from piddpm_runtime.diffusion.noise import positional_noise
from piddpm_runtime.diffusion.observation import Observation
from piddpm_runtime.engine.layout import Layout
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.inference.model import load_model
from piddpm_runtime.tiling import Region

Layers = dict[str, np.ndarray]  # By the names in `Options.layers`, all on the result's grid.

# The network learns the mean absolute error, as a Gaussian's σ. Real errors have longer tails: with this factor,
# the 90% interval covers 85% to 90% on validation images.
STD_SCALE = 1.36


class Method(ABC):
    def __init__(self, survey: Survey, psf: np.ndarray, layout: Layout, estimated: bool) -> None:
        self.options, self.calibration, self.psf = survey.options, survey.calibration, psf

    def pause(self) -> None:
        """Called between the short steps of a tile. A caller that may want to stop replaces it with one that raises."""
        return

    @abstractmethod
    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        """The layers of float32 counts. `window` is their place in the whole result."""

    def settings(self) -> dict[str, Any]:
        """What a result records of how it was made."""
        return {}


class Iterated(Method):
    def __init__(self, survey: Survey, psf: np.ndarray, layout: Layout, estimated: bool) -> None:
        super().__init__(survey, psf, layout, estimated)
        self.offset = np.float32(survey.offset)

    def iterate(self, counts: np.ndarray, blur: Operator) -> np.ndarray:
        """Richardson-Lucy's estimate, above the offset."""
        estimates = richardson_lucy_estimates(counts - self.offset, blur)
        for _ in islice(estimates, self.options.iterations - 1):
            self.pause()
        return next(estimates)

    def settings(self) -> dict[str, Any]:
        return {"iterations": self.options.iterations, "offset": float(self.offset)}


class Sampled(Method):
    def __init__(self, survey: Survey, psf: np.ndarray, layout: Layout, estimated: bool) -> None:
        super().__init__(survey, psf, layout, estimated)
        assert layout.model
        self.model = layout.model
        self.spec = load_model(self.model, 1, self.options.device).spec
        self.sampling = self.options.sampling(self.spec)
        if estimated and not self.spec.wiener_levels and self.options.guidance is None:
            self.sampling = replace(self.sampling, guidance=0)  # Such a model has learned all the physics it uses.

    def network(self, threads: int) -> Network:
        """Every pass goes through this, which export replaces."""
        model = load_model(self.model, threads, self.options.device)

        def call(*inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            self.pause()
            return model(*inputs)

        return call

    def sample(self, observation: Observation, window: Region, z: int, threads: int) -> Layers:
        """One plane's layers. Export traces this, so it cannot branch on pixel values."""
        network = self.network(threads)
        if self.spec.upscale > 1 and self.sampling.steps == 1:
            # It has four pixels to guess for each one measured, and a second look steadies the guess.
            network = partial(_both_ways, network)
        count = self.sampling.samples
        noise = partial(positional_noise, self.options.seed * count, window[-2:], z)
        layers, mean, squares = {}, 0.0, 0.0
        for number, draw in enumerate(draws(network, self.spec, self.sampling, observation, noise), start=1):
            if number == 1:
                mean = draw.clean
            else:
                change = draw.clean - mean  # Welford's method, which holds one draw at a time.
                mean = mean + change / number
                squares = squares + change * (draw.clean - mean)
            if self.options.save_draws:
                layers[f"draw{number}"] = observation.counts(draw.clean)
        layers["image"] = observation.counts(mean)
        if self.options.uncertainty:
            layers["std"] = STD_SCALE * observation.scale * np.exp(draw.log_variance / 2)
        if "spread" in self.options.layers:
            # Draws come in mirrored pairs, whose mean is all but exact: no degree of freedom is lost to it.
            layers["spread"] = observation.scale * np.sqrt(np.maximum(squares, 0) / count)
        return {name: layer[0, 0] for name, layer in layers.items()}

    def settings(self) -> dict[str, Any]:
        model = load_model(self.model, 1, self.options.device)
        identity = {"model": model.path.name, "model_sha256": model.sha256, "device": model.device}
        return identity | asdict(self.sampling) | {"seed": self.options.seed}


def _both_ways(network: Network, state: np.ndarray, features: np.ndarray, *rest: np.ndarray) -> tuple[Any, Any]:
    """The mean of the network's outputs for an image and for its transpose."""
    plain, turned = network(state, features, *rest), network(state.mT.copy(), features.mT.copy(), *rest)
    return (plain[0] + turned[0].mT) / 2, (plain[1] + turned[1].mT) / 2
