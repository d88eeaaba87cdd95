"""Steps that pull the reverse loop toward the measured image, or toward a regulariser's minimum."""

from piddpm_runtime.arrays import TINY, Array, namespace
from piddpm_runtime.methods.conditioning.base import Observation
from piddpm_runtime.physics.base import Operator
from piddpm_runtime.physics.bases import smoothing

CAUTION = 0.03  # The noise-to-signal ratio of the filter that takes away excess misfit.
REACH = 4.0  # Pixels over which a guidance of 1 pools the misfit.


class DataStep:
    """A preconditioned gradient step on ‖K * object − image‖², for models that predict the clean image.

    It returns all the light that an estimate lacks or has in excess, near where it belongs and in proportion
    to the local contrast, so the summed signal equals the image's. A higher strength pools the misfit over
    fewer pixels, which fits the image more closely and lets more of its noise in.
    """

    def __init__(self, observation: Observation, strength: float) -> None:
        assert observation.operator and observation.convolution
        self._observation, self._operator, self._convolution = (
            observation,
            observation.operator,
            observation.convolution,
        )
        self._pooling = self._convolution.smoothed(REACH / strength)
        # Darker than this would be negative light, which ringing beside something bright can ask for.
        darkest = (observation.lowest - observation.centre) / observation.scale
        xp, scale = namespace(darkest), observation.scale
        self._darkest = xp.clip(darkest, max=0)
        # The second term stands in where rounding, beside something far brighter, leaves nothing of the first.
        self._share = xp.maximum(self._pooling(scale), 0.01 * self._convolution.on_image_grid(scale))

    def __call__(self, clean: Array) -> Array:
        clean = namespace(clean).maximum(clean, self._darkest)
        return clean + self._pooling.adjoint(self._misfit(clean) / self._share)

    def within_noise(self, clean: Array) -> Array:
        """Where an object misses the image by more than the noise, take away the excess: the discrepancy principle."""
        xp, misfit, basis = namespace(clean), self._misfit(clean), self._convolution.basis
        sigmas = xp.abs(misfit) / (self._observation.sigma + 1e-3 * self._share)
        # The mean absolute value of a standard normal variable is 0.8.
        excess = basis.filter(sigmas, smoothing(basis.frequency_squared, 2 * REACH)) / 0.8
        change = self._convolution.deconvolved(misfit * (1 - 1 / xp.clip(excess, min=1) ** 2), CAUTION)
        return self(clean + change / self._observation.scale)

    def _misfit(self, clean: Array) -> Array:
        return self._observation.image - self._operator(self._observation.signal(clean))


def physics_gradient(misfit: Array, blur: Operator, norm: int) -> Array:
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


REGULARISER_GRADIENTS = {"l1": l1_gradient, "tv": tv_gradient}
