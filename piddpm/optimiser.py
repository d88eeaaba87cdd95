"""Muon (Jordan et al., 2024) for convolutions, which `torch.optim.Muon` does not take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class ConvolutionMuon(torch.optim.AdamW):
    """Steps each wide convolution along its orthogonalised momentum, and everything else by AdamW."""

    def __init__(self, network: nn.Module, lr: float, weight_decay: float) -> None:
        wide = [p for p in network.parameters() if p.ndim == 4 and p.shape[-1] > 1]
        rest = [p for p in network.parameters() if not (p.ndim == 4 and p.shape[-1] > 1)]
        groups = [{"params": wide, "weight_decay": weight_decay}, {"params": rest, "weight_decay": 0.0}]
        super().__init__(groups, lr=lr, betas=(0.9, 0.99), fused=False, foreach=True)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        group = self.param_groups[0]
        for weight in group["params"]:
            if not self.state[weight]:
                # AdamW looks for a step in every state that it loads.
                self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
            momentum = self.state[weight]["momentum"]
            momentum.lerp_(weight.grad, 0.05)
            direction = _orthogonalise(weight.grad.lerp(momentum, 0.95).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            # This factor gives the step the size of AdamW's, so that one learning rate serves both.
            weight.sub_(direction.view(weight.shape), alpha=0.2 * group["lr"] * max(direction.shape) ** 0.5)
            weight.grad = None  # AdamW passes over it.
        super().step()
        return loss


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by five Newton-Schulz iterations."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
