"""A U-Net that keeps the model contract at any image size."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from piddpm_runtime.methods.conditioning.base import Conditioning

EMBEDDING = 48


class Modulation(nn.Module):
    """Scales and shifts each channel by the diffusion time and the optics (FiLM)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(EMBEDDING, 2 * width)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.linear(embedding)[:, :, None, None].chunk(2, dim=1)
        return x * (1 + scale) + shift


class Residual(nn.Module):
    """Adds two convolutions of its input to it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def silence(self) -> None:
        """Make it pass its input on unchanged, until it is trained."""
        for parameter in self.second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu())


class UNet(nn.Module):
    """Blends its input planes with weights that it chooses for each pixel, and adds what they lack.

    It has no normalisation layer and no attention, so a pixel's result does not depend on the tile.

    Args:
        conditioning: What it is shown.
        predicts: "clean" or "noise".
        widths: Channels at each level. Each level has half the resolution of the one before.
        down_blocks: Residual blocks at each level on the way down.
        up_blocks: The same on the way up, for all levels but the last.
        fold: The side of the squares of pixels that are folded into channels before the first level.
        upscale: How much finer the result's grid is than the features'.
        stem: The side of the first convolution's kernel.
        views: With 8, it averages over every flip and turn of the image, except while it trains.
    """

    def __init__(
        self,
        conditioning: Conditioning,
        predicts: str,
        widths: Sequence[int],
        down_blocks: Sequence[int],
        up_blocks: Sequence[int],
        fold: int,
        upscale: int = 1,
        stem: int = 3,
        views: int = 1,
    ) -> None:
        super().__init__()
        self.predicts, self.fold, self.stride = predicts, fold, fold * 2 ** (len(widths) - 1)
        self.upscale, self.views, inputs = upscale, views, ("state", *conditioning.channels)
        planes = len(inputs) * fold**2
        self.embed = nn.Sequential(
            nn.Linear(3 + len(conditioning.optics), EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU()
        )
        self.modulate_input, self.stem = Modulation(planes), nn.Conv2d(planes, widths[0], stem, padding=stem // 2)
        self.encoders, self.decoders = _stages(widths, down_blocks), _stages(widths[:-1], up_blocks)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.modulations = nn.ModuleList(Modulation(width) for width in widths[1:])
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.gate = nn.Conv2d(widths[0], planes, 1)
        self.blend = nn.Conv2d(planes, 3 * fold**2, 1, bias=False)
        self.head = nn.Conv2d(widths[0], 3 * fold**2, 1)
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            self.gate.weight.mul_(0.1)
            self.gate.bias.fill_(0.5)  # type: ignore[union-attr]
            self.blend.weight.zero_()
            for plane in map(inputs.index, conditioning.first_guess):
                self.blend.weight[: fold**2, plane * fold**2 : (plane + 1) * fold**2, 0, 0] = torch.eye(fold**2)

    def forward(self, state: Tensor, features: Tensor, alpha_bar: Tensor, optics: Tensor) -> tuple[Tensor, Tensor]:
        times = torch.stack([alpha_bar.sqrt(), (1 - alpha_bar).sqrt(), (1.0001 - alpha_bar).log() / 4], dim=1)
        embedding = self.embed(torch.cat([times, optics], dim=1))
        signal, noise = times[:, 0, None, None, None], times[:, 1, None, None, None]

        height, width = state.shape[-2:]
        if self.upscale > 1:
            features = functional.interpolate(features, scale_factor=float(self.upscale), mode="bicubic")
        planes = torch.cat([signal * state, features], dim=1)
        planes = functional.pad(planes, (0, _shortfall(width, self.stride), 0, _shortfall(height, self.stride)))
        outputs = self._view(planes, embedding, 0)
        if self.views > 1 and not self.training:
            outputs = sum((self._view(planes, embedding, way) for way in range(1, self.views)), outputs) / self.views
        mean, log_spread, log_variance = outputs[:, :, :height, :width].chunk(3, dim=1)

        # The network gives a Gaussian belief about each pixel, which the pixel's own state then updates.
        spread = (_bounded(log_spread) - 3).exp()
        total = signal**2 * spread + noise**2
        log_variance = _bounded(log_variance) - 3 + 4 * times[:, 2, None, None, None]
        if self.predicts == "noise":
            return noise * (state - signal * mean) / total, log_variance
        return (noise**2 * mean + signal * spread * state) / total, log_variance

    def start_from(self, other: "UNet") -> None:
        """Take over the function of a network that differs at most in having fewer residual blocks."""
        for block in self.modules():
            if isinstance(block, Residual):
                block.silence()
        self.load_state_dict(self.state_dict() | other.state_dict())

    def _view(self, planes: Tensor, embedding: Tensor, way: int) -> Tensor:
        """The outputs for the image as seen in one of eight ways, put back as the image lies."""
        flips = [axis for axis, bit in ((2, 1), (3, 2)) if way & bit]
        planes = planes.flip(flips) if flips else planes
        outputs = self._levels(_folded(planes.transpose(2, 3) if way & 4 else planes, self.fold), embedding)
        outputs = functional.pixel_shuffle(outputs.float(), self.fold)
        outputs = outputs.transpose(2, 3) if way & 4 else outputs
        return outputs.flip(flips) if flips else outputs

    def _levels(self, planes: Tensor, embedding: Tensor) -> Tensor:
        planes = planes.to(embedding.dtype).contiguous(memory_format=torch.channels_last)
        planes = self.modulate_input(planes, embedding)
        x, skips = self.encoders[0](self.stem(planes).relu()), []
        for down, modulate, encoder in zip(self.downs, self.modulations, self.encoders[1:], strict=True):
            skips.append(x)
            x = encoder(modulate(down(x), embedding))
        for up, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
            x = decoder(skips.pop() + self._doubled(up(x)))
        return self.head(x) + self.blend(self.gate(x) * planes)

    def _doubled(self, x: Tensor) -> Tensor:
        if not self.training:
            return functional.interpolate(x, scale_factor=2.0)  # It exports as one fast operator.
        # The same values. Under torch.compile (2.13, CPU), `interpolate` here passes back no gradient at all.
        count, channels, height, width = x.shape
        repeated = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
        return repeated.reshape(count, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def _stages(widths: Sequence[int], blocks: Sequence[int]) -> nn.ModuleList:
    pairs = zip(widths, blocks, strict=True)
    return nn.ModuleList(nn.Sequential(*(Residual(width) for _ in range(count))) for width, count in pairs)


def _folded(planes: Tensor, fold: int) -> Tensor:
    """`pixel_unshuffle` as two moves of one axis each, which onnxruntime does ten times as fast."""
    count, channels, height, width = planes.shape
    rows = planes.reshape(count * channels, height // fold, fold, width).transpose(1, 2)
    both = rows.reshape(count, channels * fold, -1, fold).transpose(2, 3)
    return both.reshape(count, channels * fold**2, height // fold, width // fold)


def _bounded(logarithm: Tensor) -> Tensor:
    return 10 * (logarithm / 10).tanh()


def _shortfall(size: int, stride: int) -> int:
    return (size + stride - 1) // stride * stride - size
