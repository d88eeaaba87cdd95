"""The guided reverse loop: from noise to an object that explains the image."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from piddpm_runtime.arrays import Array, constant, namespace
from piddpm_runtime.diffusion.contract import ModelSpec, Network, Sampling
from piddpm_runtime.diffusion.guidance import REGULARISERS, DataStep, physics_gradient, physics_weight
from piddpm_runtime.diffusion.observation import Observation


def mean_of_draws(
    network: Network, spec: ModelSpec, sampling: Sampling, observation: Observation, noise: Callable[[int, int], Array]
) -> Array:
    """The restored images in counts. `noise(draw, step)` gives standard normal noise of the images' shape."""
    draws = (reverse_loop(network, spec, sampling, observation, partial(noise, i)) for i in range(sampling.samples))
    return observation.counts(sum(draws) / sampling.samples)


def reverse_loop(
    network: Network, spec: ModelSpec, sampling: Sampling, observation: Observation, noise: Callable[[int], Array]
) -> Array:
    """One draw by ancestral sampling, in the observation's local units."""
    levels = spec.schedule.levels(sampling.steps)
    data_step = DataStep(observation, sampling.guidance) if sampling.guidance and spec.predicts == "clean" else None
    # With ᾱ = 0 neither the network nor the step uses the state, so no noise is drawn for it.
    state = noise(0) if levels[0] else namespace(observation.image).zeros_like(observation.image)
    for step, (alpha_bar, next_alpha_bar) in enumerate(pairwise(levels), start=1):
        times = constant([alpha_bar] * state.shape[0], state)
        prediction, _ = network(state, observation.features, times, observation.optics)
        if spec.predicts == "noise":
            if sampling.guidance and spec.learned_nu:
                prediction = _with_explicit_gradient(prediction, state, alpha_bar, spec, sampling, observation)
            clean = (state - (1 - alpha_bar) ** 0.5 * prediction) / alpha_bar**0.5
        else:
            clean = data_step(prediction) if data_step else prediction
        state = ddpm_step(state, clean, alpha_bar, next_alpha_bar, noise(step)) if next_alpha_bar < 1 else clean
        if sampling.regulariser_weight:
            gradient = REGULARISERS[sampling.regulariser](observation.signal(state, next_alpha_bar))
            state = state - sampling.regulariser_weight * gradient
    return state


def ddpm_step(state: Array, clean: Array, alpha_bar: float, next_alpha_bar: float, noise: Array) -> Array:
    """A draw from q(y_s | y_t, y_0), Eq. 6 and 7 of Ho et al. (2020)."""
    alpha = alpha_bar / next_alpha_bar
    share = (1 - alpha) / (1 - alpha_bar)
    mean = next_alpha_bar**0.5 * share * clean + alpha**0.5 * (1 - next_alpha_bar) / (1 - alpha_bar) * state
    return mean + (share * (1 - next_alpha_bar)) ** 0.5 * noise


def _with_explicit_gradient(
    noise: Array, state: Array, alpha_bar: float, spec: ModelSpec, sampling: Sampling, observation: Observation
) -> Array:
    """Swap the physics gradient that the network has learned for the one against the measured image."""
    blur = observation.filters.blur
    learned = physics_gradient(blur((1 - alpha_bar) ** 0.5 * noise), blur, spec.norm)  # To first order in ν.
    misfit = blur(observation.signal(state, alpha_bar)) - alpha_bar**0.5 * observation.image
    explicit = physics_gradient(misfit / observation.scale, blur, spec.norm)
    return noise + physics_weight(spec.learned_nu, alpha_bar) * (sampling.guidance * explicit - learned)
