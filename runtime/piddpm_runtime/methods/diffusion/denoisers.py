"""A network as the loop sees it: a function from a noisy state to a belief about the clean object."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from piddpm_runtime.arrays import Array, constant, namespace
from piddpm_runtime.methods.conditioning.base import Observation
from piddpm_runtime.methods.diffusion.guidance import physics_gradient, physics_weight
from piddpm_runtime.models.spec import Network


class Belief(NamedTuple):
    """What is known of the object at one step, in local units."""

    clean: Array
    log_variance: Array  # The network's own, of the object about `clean`.
    step_variance: Array  # What the next step allows for.


Denoiser: TypeAlias = Callable[[Array, float], Belief]  # Takes the state and its ᾱ.


def predicting_clean(
    network: Network, observation: Observation, guide: Callable[[Array], Array] | None, variance_factor: float
) -> Denoiser:
    """For a network that gives the object itself, which `guide` then pulls toward the image."""

    def denoise(state: Array, alpha_bar: float) -> Belief:
        clean, log_variance = _run(network, observation, state, alpha_bar)
        variance = variance_factor * namespace(clean).exp(log_variance) if variance_factor else 0.0
        return Belief(guide(clean) if guide else clean, log_variance, variance)

    return denoise


def predicting_noise(network: Network, observation: Observation, nu: float, norm: int, guidance: float) -> Denoiser:
    """For a network that gives ε. With `guidance`, the physics gradient that it has learned, of weight `nu`, is
    swapped for the one against the measured image."""

    def denoise(state: Array, alpha_bar: float) -> Belief:
        noise, log_variance = _run(network, observation, state, alpha_bar)
        if guidance and nu and (blur := observation.operator):
            learned = physics_gradient(blur((1 - alpha_bar) ** 0.5 * noise), blur, norm)  # To first order in ν.
            misfit = blur(observation.signal(state, alpha_bar)) - alpha_bar**0.5 * observation.image
            measured = physics_gradient(misfit / observation.scale, blur, norm)
            noise = noise + physics_weight(nu, alpha_bar) * (guidance * measured - learned)
        return Belief((state - (1 - alpha_bar) ** 0.5 * noise) / alpha_bar**0.5, log_variance, 0.0)

    return denoise


def _run(network: Network, observation: Observation, state: Array, alpha_bar: float) -> tuple[Array, Array]:
    return network(state, observation.features, constant([alpha_bar] * state.shape[0], state), observation.optics)
