"""Steps that pull the reverse loop toward the measured image, or toward a regulariser's minimum."""

from piddpm_runtime.arrays import TINY, Array, namespace
from piddpm_runtime.diffusion.observation import Filters, Observation, smoothing
from piddpm_runtime.optics.blur import Blur

CAUTION = 0.03  # The noise-to-signal ratio of the filter that takes away excess misfit.
REACH = 4.0  # Pixels over which a guidance of 1 pools the misfit.


class DataStep:
    """A preconditioned gradient step on ‖K * object − image‖², for models that predict the clean image.

    It returns all the light that an estimate lacks or has in excess, near where it belongs and in proportion
    to the local contrast, so the summed signal equals the image's. A higher strength pools the misfit over
    fewer pixels, which fits the image more closely and lets more of its noise in.
    """

    def __init__(self, observation: Observation, filters: Filters, strength: float) -> None:
        self._observation, self._filters, self._basis = observation, filters, filters.blur.basis
        self._pooling = filters.pooling(REACH / strength)
        # Darker than this would be negative light, which ringing beside something bright can ask for.
        darkest = (observation.lowest - observation.centre) / observation.scale
        self._darkest = namespace(darkest).clip(darkest, max=0)
        scale = filters.to_image_grid(observation.scale)
        # The second term stands in where rounding, beside something far brighter, leaves nothing of the first.
        self._share = namespace(scale).maximum(self._basis.filter(scale, self._pooling), 0.01 * scale)

    def __call__(self, clean: Array) -> Array:
        clean = namespace(clean).maximum(clean, self._darkest)
        misfit = self._observation.image - self._filters.image_of(self._observation.signal(clean))
        return clean + self._filters.to_result_grid(self._basis.filter_adjoint(misfit / self._share, self._pooling))

    def within_noise(self, clean: Array) -> Array:
        """Where an object misses the image by more than the noise, take away the excess: the discrepancy principle."""
        observation, xp = self._observation, namespace(clean)
        misfit = observation.image - self._filters.image_of(observation.signal(clean))
        sigmas = xp.abs(misfit) / (observation.sigma + 1e-3 * self._share)
        # The mean absolute value of a standard normal variable is 0.8.
        excess = self._basis.filter(sigmas, smoothing(self._basis.frequency_squared, 2 * REACH)) / 0.8
        change = self._basis.filter(misfit * (1 - 1 / xp.clip(excess, min=1) ** 2), self._filters.blur.wiener(CAUTION))
        return self(clean + self._filters.to_result_grid(change) / observation.scale)


def physics_gradient(misfit: Array, blur: Blur, norm: int) -> Array:
    """∇‖K * y − x‖ₘᵐ with respect to y, given the misfit K * y − x and m."""
    xp = namespace(misfit)
    return blur.adjoint(norm * xp.sign(misfit) * xp.abs(misfit) ** (norm - 1))


def physics_weight(nu: float, alpha_bar: Array) -> Array:
    """ν_t. It vanishes with the signal, where the reverse step would otherwise magnify the term without bound."""
    return nu * alpha_bar**0.5


def l1_gradient(signal: Array) -> Array:
    """∇ Σ|y|, which favours a dark background."""
    return namespace(signal).sign(signal)


def tv_gradient(signal: Array) -> Array:
    """∇ Σ|∇y|, which favours flat regions with sharp edges."""
    xp = namespace(signal)
    row, column = xp.zeros_like(signal[..., :1, :]), xp.zeros_like(signal[..., :1])
    dy = xp.concat([signal[..., 1:, :] - signal[..., :-1, :], row], axis=-2)
    dx = xp.concat([signal[..., 1:] - signal[..., :-1], column], axis=-1)
    length = xp.sqrt(dy**2 + dx**2) + TINY
    dy, dx = dy / length, dx / length
    return xp.concat([row, dy[..., :-1, :]], axis=-2) - dy + xp.concat([column, dx[..., :-1]], axis=-1) - dx


REGULARISERS = {"l1": l1_gradient, "tv": tv_gradient}
