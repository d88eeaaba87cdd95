"""The guided reverse loop: from noise to an object that explains the image."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from piddpm_runtime.arrays import Array, namespace
from piddpm_runtime.methods.conditioning.base import Observation
from piddpm_runtime.methods.diffusion.denoisers import Belief, Denoiser, predicting_clean, predicting_noise
from piddpm_runtime.methods.diffusion.guidance import REGULARISER_GRADIENTS, DataStep
from piddpm_runtime.models.spec import ModelSpec, Network, Sampling


class Draw(NamedTuple):
    """One run of the loop, in the observation's local units."""

    clean: Array
    log_variance: Array  # From the first step: that of the object about its posterior mean.


def draws(
    network: Network, spec: ModelSpec, sampling: Sampling, observation: Observation, noise: Callable[[int, int], Array]
) -> Iterator[Draw]:
    """Each of the samples. `noise(draw, step)` gives standard normal noise of the result's shape."""
    data_step, several = None, sampling.steps > 1
    if spec.predicts == "noise":
        denoise = predicting_noise(network, observation, spec.learned_nu, spec.norm, sampling.guidance)
    else:
        data_step = DataStep(observation, sampling.guidance) if sampling.guidance and observation.operator else None
        denoise = predicting_clean(network, observation, data_step, spec.step_variance if several else 0)

    def regularise(state: Array, alpha_bar: float) -> Array:
        if not sampling.regulariser_weight:
            return state
        gradient = REGULARISER_GRADIENTS[sampling.regulariser](observation.signal(state, alpha_bar))
        return state - sampling.regulariser_weight * gradient

    levels = spec.schedule.levels(sampling.steps)
    for number in range(sampling.samples):
        # With ᾱ = 0 neither the network nor the step uses the state, so no noise is drawn for it.
        start = noise(number, 0) if levels[0] else namespace(observation.scale).zeros_like(observation.scale)
        draw = reverse_loop(denoise, start, levels, partial(noise, number), regularise)
        yield draw._replace(clean=data_step.within_noise(draw.clean)) if data_step and several else draw


def reverse_loop(
    denoise: Denoiser,
    state: Array,
    levels: Sequence[float],
    noise: Callable[[int], Array],
    after_step: Callable[[Array, float], Array],
) -> Draw:
    """Ancestral sampling through the values of ᾱ in `levels`. `after_step` may change each new state."""
    for step, (alpha_bar, next_alpha_bar) in enumerate(pairwise(levels), start=1):
        belief = denoise(state, alpha_bar)
        if step == 1:
            log_variance = belief.log_variance
        state = ddpm_step(state, belief, alpha_bar, next_alpha_bar, noise(step)) if next_alpha_bar < 1 else belief.clean
        state = after_step(state, next_alpha_bar)
    return Draw(state, log_variance)


def ddpm_step(state: Array, belief: Belief, alpha_bar: float, next_alpha_bar: float, noise: Array) -> Array:
    """A draw from q(y_s | y_t, y_0), Eq. 6 and 7 of Ho et al. (2020).

    A few long steps would be too timid if y_0 were taken as known, so its variance is carried along.
    """
    alpha = alpha_bar / next_alpha_bar
    share = (1 - alpha) / (1 - alpha_bar)
    mean = next_alpha_bar**0.5 * share * belief.clean + alpha**0.5 * (1 - next_alpha_bar) / (1 - alpha_bar) * state
    return mean + (share * (1 - next_alpha_bar) + next_alpha_bar * share**2 * belief.step_variance) ** 0.5 * noise
