"""The guided reverse loop: from noise to an object that explains the image."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from piddpm_runtime.arrays import Array, constant, namespace
from piddpm_runtime.diffusion.contract import ModelSpec, Network, Sampling
from piddpm_runtime.diffusion.guidance import REGULARISERS, DataStep, physics_gradient, physics_weight
from piddpm_runtime.diffusion.observation import Observation
from piddpm_runtime.optics.blur import Blur

# The network's error spans a few pixels, so white noise needs this many times its variance to stand in for it.
DOUBT = 3.5


class Draw(NamedTuple):
    """One run of the loop, in the observation's local units."""

    clean: Array
    log_variance: Array  # From the first step: that of the object about its posterior mean.


def draws(
    network: Network, spec: ModelSpec, sampling: Sampling, observation: Observation, noise: Callable[[int, int], Array]
) -> Iterator[Draw]:
    """`noise(draw, step)` gives standard normal noise of the result's shape."""
    return (reverse_loop(network, spec, sampling, observation, partial(noise, i)) for i in range(sampling.samples))


def reverse_loop(
    network: Network, spec: ModelSpec, sampling: Sampling, observation: Observation, noise: Callable[[int], Array]
) -> Draw:
    """Ancestral sampling."""
    xp = namespace(observation.scale)
    levels, filters = spec.schedule.levels(sampling.steps), observation.filters if sampling.guidance else None
    data_step = DataStep(observation, filters, sampling.guidance) if filters and spec.predicts == "clean" else None
    # With ᾱ = 0 neither the network nor the step uses the state, so no noise is drawn for it.
    state = noise(0) if levels[0] else xp.zeros_like(observation.scale)
    for step, (alpha_bar, next_alpha_bar) in enumerate(pairwise(levels), start=1):
        times = constant([alpha_bar] * state.shape[0], state)
        prediction, log_variance = network(state, observation.features, times, observation.optics)
        if step == 1:
            first_log_variance = log_variance
        if spec.predicts == "noise":
            if filters and spec.learned_nu:
                swap = _gradient_swap(
                    prediction, state, alpha_bar, spec.norm, sampling.guidance, observation, filters.blur
                )
                prediction = prediction + physics_weight(spec.learned_nu, alpha_bar) * swap
            clean = (state - (1 - alpha_bar) ** 0.5 * prediction) / alpha_bar**0.5
        else:
            clean = data_step(prediction) if data_step else prediction
        # A few long steps are too timid unless they also carry the network's doubt about the clean image.
        doubt = DOUBT * xp.exp(log_variance) if spec.predicts == "clean" and sampling.steps > 1 else 0.0
        state = ddpm_step(state, clean, doubt, alpha_bar, next_alpha_bar, noise(step)) if next_alpha_bar < 1 else clean
        if sampling.regulariser_weight:
            gradient = REGULARISERS[sampling.regulariser](observation.signal(state, next_alpha_bar))
            state = state - sampling.regulariser_weight * gradient
    return Draw(data_step.within_noise(state) if data_step and sampling.steps > 1 else state, first_log_variance)


def ddpm_step(state: Array, clean: Array, doubt: Array, alpha_bar: float, next_alpha_bar: float, noise: Array) -> Array:
    """A draw from q(y_s | y_t, y_0), Eq. 6 and 7 of Ho et al. (2020), where y_0 has the variance `doubt`."""
    alpha = alpha_bar / next_alpha_bar
    share = (1 - alpha) / (1 - alpha_bar)
    mean = next_alpha_bar**0.5 * share * clean + alpha**0.5 * (1 - next_alpha_bar) / (1 - alpha_bar) * state
    return mean + (share * (1 - next_alpha_bar) + next_alpha_bar * share**2 * doubt) ** 0.5 * noise


def _gradient_swap(
    noise: Array, state: Array, alpha_bar: float, norm: int, strength: float, observation: Observation, blur: Blur
) -> Array:
    """The physics gradient against the measured image, less the one that the network has learned."""
    learned = physics_gradient(blur((1 - alpha_bar) ** 0.5 * noise), blur, norm)  # To first order in ν.
    misfit = blur(observation.signal(state, alpha_bar)) - alpha_bar**0.5 * observation.image
    return strength * physics_gradient(misfit / observation.scale, blur, norm) - learned
