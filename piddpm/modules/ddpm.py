"""A conditional denoising diffusion model."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from math import inf, pi
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from piddpm.data.example import Example
from piddpm.data.tensors import TorchRandom, columns
from piddpm.metrics import psnr, scores
from piddpm.networks.unet import UNet
from piddpm.networks.weights import load_network
from piddpm.optimiser import ConvolutionMuon
from piddpm_runtime.arrays import constant
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.conditioning import CONDITIONINGS, conditioning_from
from piddpm_runtime.methods.conditioning.base import Conditioning, Observation
from piddpm_runtime.methods.diffusion.loop import draws
from piddpm_runtime.models.schedule import Schedule
from piddpm_runtime.models.spec import ModelSpec, Sampling

VARIANCE_WEIGHT = 0.03
WARM_UP = 0.02  # The share of the run over which the learning rate rises.
COOL_DOWN = 0.7  # The share over which it falls to zero.
SOLVER_ITERATIONS = 9


class Diffused(NamedTuple):
    """A batch part of the way to noise, in local units: state = √ᾱ · clean + √(1 − ᾱ) · noise."""

    observation: Observation
    clean: Tensor
    noise: Tensor
    state: Tensor
    alpha_bar: Tensor  # (N, 1, 1, 1)


class DDPM(LightningModule):
    """Learns to undo diffusion noise, given the measured image. Validation runs the runtime's own loop.

    Args:
        predicts: "noise" (ε, as in the paper) or "clean" (the object).
        conditioning: What the network is shown: a name and its settings, such as {name: wiener, levels: [0.3, 0.03]}.
        wiener_levels: Short for the conditioning "wiener" with these noise-to-signal levels. With none, the network
            needs no PSF.
        widths: Channels at each level of the U-Net.
        down_blocks: Residual blocks at each level on the way down.
        up_blocks: The same on the way up, for all levels but the last.
        fold: The side of the squares of pixels that are folded into channels first.
        stem: The side of the first convolution's kernel.
        views: 8 makes the trained network average its outputs for every flip and turn of the image.
        halo: Pixels of context that the runtime gives each tile.
        slices: 5 is short for the conditioning "stack", which makes a model for z-stacks.
        upscale: 2 makes a model whose result is twice as fine in Y and X.
        widens_band: Let the runtime narrow the PSF for an image that has detail past the stated cutoff.
        solver_iterations: With `slices`, those of the solver that the stacks go through first.
        schedule: The noise schedule.
        sampling: How validation samples, and the exported model's defaults. Its guidance is for planes.
        stack_guidance: The default guidance of a model for z-stacks. Validation sees single slices, and is unguided.
        std_scale: The model's uncertainty, over the standard deviation that the network learns.
        step_variance: The variance that a draw of several steps allows for, over the one that the network learns.
        final_time_share: The share of examples at the last diffusion time. The rest cover all times evenly.
        good_enough: A squared error, in local units, below which an image stops asking for more.
        learning_rate: Its peak.
        weight_decay: On the convolutions.
        ema_decay: Of the averaged weights, which are validated and exported.
        start_from: A shipped model's name, an ONNX file or a checkpoint, whose weights training starts from.
            It may have fewer residual blocks.
        compiled: Train through `torch.compile`, which needs a C++ compiler and a minute to start.
    """

    def __init__(
        self,
        predicts: Literal["clean", "noise"] = "noise",
        conditioning: dict[str, Any] | None = None,
        wiener_levels: Sequence[float] = (),
        widths: Sequence[int] = (32, 64, 96),
        down_blocks: Sequence[int] = (0, 1, 1),
        up_blocks: Sequence[int] = (1, 1),
        fold: int = 2,
        stem: Literal[1, 3] = 3,
        views: Literal[1, 8] = 1,
        halo: int = 32,
        slices: Literal[1, 5] = 1,
        upscale: Literal[1, 2] = 1,
        widens_band: bool = False,
        solver_iterations: int = SOLVER_ITERATIONS,
        schedule: Schedule = Schedule(),  # noqa: B008
        sampling: Sampling = Sampling(),  # noqa: B008
        stack_guidance: float = 0.0,
        std_scale: float = ModelSpec.std_scale,
        step_variance: float = ModelSpec.step_variance,
        final_time_share: float = 0.0,
        good_enough: float = 0.01,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.02,
        ema_decay: float = 0.999,
        start_from: str | None = None,
        compiled: bool = False,
    ) -> None:
        super().__init__()
        if predicts == "noise" and not schedule.final_alpha_bar:
            raise InputError("A model that predicts the noise needs a schedule with final_alpha_bar above 0.")
        if not (0 < std_scale < inf and 0 <= step_variance < inf):
            raise InputError("Give a --model.std_scale above 0, and a --model.step_variance of 0 or more.")
        self.conditioning = _conditioning(conditioning, wiener_levels, slices, solver_iterations)
        planar = self.conditioning.axes == "YX"
        if upscale > 1 and not (planar and predicts == "clean"):
            raise InputError("A 2x model is for planes, and predicts the clean image.")
        layout: dict[str, Any] = {
            "widths": list(widths),
            "down_blocks": list(down_blocks),
            "up_blocks": list(up_blocks),
            "fold": fold,
            "predicts": predicts,
        }
        layout |= {"upscale": upscale} if upscale > 1 else {}
        layout |= {"stem": stem} if stem != 3 else {}
        layout |= {"views": views} if views > 1 else {}
        self.network = UNet(self.conditioning, **layout).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.spec = ModelSpec(
            predicts,
            self.conditioning.description,
            schedule,
            sampling if planar else replace(sampling, guidance=stack_guidance),
            halo,
            self.network.stride,
            upscale=upscale,
            widens_band=widens_band,
            transposed_view=upscale > 1,
            std_scale=std_scale,
            step_variance=step_variance,
            network=layout,
        )
        if start_from:
            self._start_from(start_from)
        self.average = deepcopy(self.network).requires_grad_(False)
        if compiled:
            self.network.compile()
        self.final_time_share, self.good_enough, self.ema_decay = final_time_share, good_enough, ema_decay
        self.learning_rate, self.weight_decay = learning_rate, weight_decay

    def training_step(self, batch: Example, index: int) -> Tensor:
        diffused = self._diffuse(batch, index)
        observation = diffused.observation
        outputs = self.network(diffused.state, observation.features, diffused.alpha_bar.flatten(), observation.optics)
        with self._full_precision():
            losses = self.losses(diffused, *outputs)
        loss = torch.stack(list(losses.values())).sum()
        if not loss.isfinite():
            raise InputError(f"The loss is {loss.item()} at step {self.global_step}. Lower --model.learning_rate.")
        if (self.global_step + 1) % max(self.trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self.log_dict({f"train/{name}": value for name, value in losses.items()})
            self.log("train/loss", loss, prog_bar=True)
        return loss

    def losses(self, diffused: Diffused, prediction: Tensor, log_variance: Tensor) -> dict[str, Tensor]:
        """The terms of the loss by name, each already weighted."""
        if self.spec.predicts == "noise":
            error = (prediction - self.noise_target(diffused)) ** 2
            fit = error.mean()
        else:
            error = (prediction - diffused.clean) ** 2
            # Errors in counts are what PSNR sees, and errors in local units keep dim regions right: take both.
            # The logarithm makes each image and each diffusion time count alike, as in a mean PSNR.
            weights = diffused.observation.scale**2
            weights = weights / per_image(weights) + 0.25
            fit = (per_image(weights * error) + self.good_enough * (1 - diffused.alpha_bar).sqrt()).log().mean()
        # A Laplace likelihood, scaled so that its optimum is a Gaussian's variance. Rare misses cannot derail it.
        likelihood = ((2 * pi * error.detach()).sqrt() * (-log_variance / 2).exp() + log_variance).mean()
        return {"diffusion": fit, "variance": VARIANCE_WEIGHT * likelihood}

    def noise_target(self, diffused: Diffused) -> Tensor:
        """What a network that predicts the noise learns to give."""
        return diffused.noise

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        decay = min(self.ema_decay, self.global_step / (self.global_step + 20))
        get_ema_multi_avg_fn(decay)(list(self.average.parameters()), list(self.network.parameters()), None)

    def restore(self, batch: Example, seed: int = 0) -> Tensor:
        """The averaged network's result for a batch, in counts."""

        def noise(draw: int, step: int) -> Tensor:
            rng = np.random.default_rng((seed, draw // 2, step))
            return (-1) ** draw * constant(rng.standard_normal(batch.truth.shape), batch.truth)

        with self._full_precision():
            observation = batch.observation
            found = [draw.clean for draw in draws(self.average, self.spec, self.spec.sampling, observation, noise)]
            return observation.counts(torch.stack(found).mean(dim=0))

    def validation_step(self, batch: Example, index: int) -> Tensor:
        return self._evaluate(batch, index, "val")

    def test_step(self, batch: Example, index: int) -> Tensor:
        return self._evaluate(batch, index, "test")

    def configure_optimizers(self) -> Any:
        steps = self.trainer.max_steps
        if steps < 1:
            raise InputError("The data never ends, so training needs --trainer.max_steps.")
        optimiser = ConvolutionMuon(self.network, self.learning_rate, self.weight_decay)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (WARM_UP * steps), 1, (1 - step / steps) / COOL_DOWN)
        )
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A checkpoint describes its model as the exported file will, format version included."""
        trained_for = self.trainer.datamodule.trained_for()  # type: ignore[attr-defined]
        checkpoint["model"] = replace(self.spec, trained_for=trained_for).to_metadata()

    def _start_from(self, source: str) -> None:
        network, spec = load_network(source)
        free = dict.fromkeys(("upscale", "views", "down_blocks", "up_blocks", "features", "optics"))
        theirs, ours = ((each.network | free, _inputs(each)) for each in (spec, self.spec))
        if theirs != ours or not network.state_dict().keys() <= self.network.state_dict().keys():
            raise InputError(
                f"{source} is a different network from the config's: {spec.network}, with the conditioning "
                f"{_inputs(spec)}. Start from the config that trained it."
            )
        self.network.start_from(network)

    def _diffuse(self, batch: Example, index: int) -> Diffused:
        observation, count, last = batch.observation, len(batch.truth), self.spec.schedule.timesteps
        within_step = index % self.trainer.accumulate_grad_batches
        seed = (self.trainer.datamodule.seed, self.global_rank, self.global_step, within_step)  # type: ignore[attr-defined]
        # The times are evenly spread, which steadies the gradient.
        places = (np.arange(count) + np.random.default_rng(seed).random()) / count
        times = np.ceil(places / max(1 - self.final_time_share, 1e-9) * last).clip(1, last)
        (alpha_bar,) = columns(self.spec.schedule.alpha_bar(times)[:, None], self.device)
        clean = observation.normalise(batch.truth)
        noise = TorchRandom(seed, self.device).standard_normal(clean.shape, clean.dtype)
        return Diffused(observation, clean, noise, alpha_bar.sqrt() * clean + (1 - alpha_bar).sqrt() * noise, alpha_bar)

    def _evaluate(self, batch: Example, index: int, stage: str) -> Tensor:
        restored = self.restore(batch, seed=index)
        with self._full_precision():
            for image, result, truth in zip(batch.before, restored, batch.truth, strict=True):
                values = scores(result[None], truth[None])
                values["gain_db"] = values["psnr"] - psnr(image, truth)
                for name, value in values.items():
                    self.log(f"{stage}/{name}", value, prog_bar=name == "gain_db", batch_size=1, sync_dist=True)
        return restored

    def _full_precision(self) -> torch.autocast:
        """Only the network may run in half precision: counts span too wide a range."""
        return torch.autocast(self.device.type, enabled=False)


def per_image(values: Tensor) -> Tensor:
    """The mean of each image of a batch, as (N, 1, 1, 1)."""
    return values.mean(dim=(1, 2, 3), keepdim=True)


def _conditioning(
    description: dict[str, Any] | None, wiener_levels: Sequence[float], slices: int, solver_iterations: int
) -> Conditioning:
    """From its description, or else from the short forms."""
    if description is None:
        if slices == 1:
            return conditioning_from({"name": "wiener", "levels": list(wiener_levels)})
        if wiener_levels:
            raise InputError("A 3D model takes no Wiener levels.")
        return conditioning_from({"name": "stack", "solver_iterations": solver_iterations})
    if wiener_levels or slices > 1 or solver_iterations != SOLVER_ITERATIONS:
        raise InputError(
            "Give either --model.conditioning, or its short forms wiener_levels, slices and solver_iterations."
        )
    try:
        return conditioning_from(description)
    except (InputError, TypeError) as error:
        raise InputError(
            f"--model.conditioning {description} is not known. Give the name {' or '.join(CONDITIONINGS)}, "
            "and only settings of that conditioning."
        ) from error


def _inputs(spec: ModelSpec) -> dict[str, Any]:
    """The conditioning's settings that give a network's inputs their meaning. A longer solve only sharpens them."""
    description = conditioning_from(spec.conditioning).description
    return {key: value for key, value in description.items() if key not in ("solver_iterations", "background_error")}
