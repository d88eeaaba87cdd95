"""The physics-informed diffusion model."""

from dataclasses import replace
from typing import Any, Literal

from torch import Tensor

from piddpm.modules.ddpm import DDPM, Diffused, per_image
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.diffusion.guidance import physics_gradient, physics_weight


class PIDDPM(DDPM):
    """A DDPM whose loss also asks that the object, blurred by the PSF K, match the noiseless image x.

    Predicting the noise, it is the paper's ‖ε − ε_θ + ν_t ∇‖K * y_t − √ᾱ x‖ₘᵐ‖². Predicting the clean
    image, it adds ν · log(1 + ‖(K * ŷ₀ − x) / σ‖ₘᵐ), with σ the camera's noise.

    Args:
        nu: ν, the weight of the physics term.
        norm: m.
    """

    def __init__(self, nu: float = 0.1, norm: Literal[1, 2] = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if self.conditioning.axes != "YX" and nu:
            raise InputError("The physics of a 3D model is in its input, and not in its loss. Set --model.nu 0.")
        self.nu = nu
        self.spec = replace(self.spec, learned_nu=nu if self.spec.predicts == "noise" else 0.0, norm=norm)

    def noise_target(self, diffused: Diffused) -> Tensor:
        if not (blur := diffused.observation.operator):
            return diffused.noise
        misfit = blur(diffused.state - diffused.alpha_bar.sqrt() * diffused.clean)
        gradient = physics_gradient(misfit, blur, self.spec.norm)
        return diffused.noise + physics_weight(self.nu, diffused.alpha_bar) * gradient

    def losses(self, diffused: Diffused, prediction: Tensor, log_variance: Tensor) -> dict[str, Tensor]:
        losses = super().losses(diffused, prediction, log_variance)
        observation = diffused.observation
        if self.spec.predicts == "clean" and self.nu and observation.operator and observation.convolution:
            misfit = observation.operator(observation.scale * (prediction - diffused.clean))
            sigma = observation.sigma + 1e-3 * observation.convolution.on_image_grid(observation.scale)
            # A wrong PSF in a very bright image misses by hundreds of σ; the logarithm keeps it from ruling a batch.
            distance = per_image((misfit / sigma).abs() ** self.spec.norm)
            losses["physics"] = self.nu * distance.log1p().mean()
        return losses
