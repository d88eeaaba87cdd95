"""How to train on this computer: the device, the loader's workers, the precision, and whether to compile."""

import platform
import time
from collections.abc import Callable

import torch
from torch import Tensor

from piddpm.data.datamodule import Micrographs
from piddpm.modules import DDPM
from piddpm_export.onnx_file import random_inputs
from piddpm_runtime.parallel import usable_cores

LEAST_SPEEDUP = 1.1  # For bfloat16 or compiling to be used.
MOST_WORKERS = 16
TIMED_S = 0.5


def training_device() -> str:
    """An NVIDIA GPU if there is one, and otherwise the CPU."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def machine_name() -> str:
    """What tells this computer from another, on which the fastest settings may differ."""
    return f"{platform.node()} {training_device()}"


def machine_flags(module: DDPM, data: Micrographs, try_bfloat16: bool, try_compiling: bool) -> list[str]:
    """LightningCLI's flags for training this module here. bfloat16 and compiling must each prove right and faster."""
    device, cores = training_device(), usable_cores()
    # On a CPU the network needs most of the cores itself.
    workers = min(cores - 1 if device == "cuda" else cores // 4, MOST_WORKERS)
    side = data.patch // module.spec.upscale
    inputs = [part.to(device) for part in random_inputs(module.spec, data.batch_size, side, side)]
    bfloat16, compiled = _fastest(module.network.to(device), inputs, try_bfloat16, try_compiling)
    return [
        f"--trainer.accelerator={device}",
        f"--data.workers={workers}",
        f"--trainer.precision={'bf16-mixed' if bfloat16 else 32}",
        f"--model.compiled={str(compiled).lower()}",
    ]


def _fastest(
    network: torch.nn.Module, inputs: list[Tensor], try_bfloat16: bool, try_compiling: bool
) -> tuple[bool, bool]:
    """Whether to use bfloat16, and whether to compile. Compiling is slow, so it is tried at one precision."""
    if not (try_bfloat16 or try_compiling):
        return False, False

    def gradients(bfloat16: bool, forward: Callable = network) -> tuple[Tensor, ...]:
        with torch.autocast(inputs[0].device.type, torch.bfloat16, enabled=bfloat16):
            loss = torch.stack(forward(*inputs)).float().square().mean()
        return torch.autograd.grad(loss, list(network.parameters()))

    expected = gradients(False)
    plain = _seconds(lambda: gradients(False), expected)
    halved = _seconds(lambda: gradients(True), expected) if try_bfloat16 else plain
    bfloat16 = halved * LEAST_SPEEDUP < plain
    if not try_compiling:
        return bfloat16, False
    compiled = torch.compile(network)
    seconds = _seconds(lambda: gradients(bfloat16, compiled), expected)
    return bfloat16, seconds * LEAST_SPEEDUP < (halved if bfloat16 else plain)


def _seconds(gradients: Callable[[], tuple[Tensor, ...]], expected: tuple[Tensor, ...]) -> float:
    """The best time of a pass, or infinity if it fails or loses any weight's gradient."""
    try:
        found = gradients()
    except Exception:  # A missing compiler or instruction can fail in any way.
        return torch.inf
    if not all((a - b).norm() <= 0.5 * b.norm() + 1e-8 for a, b in zip(found, expected, strict=True)):
        return torch.inf
    times: list[float] = []
    while sum(times) < TIMED_S:
        start = time.perf_counter()
        gradients()[0].sum().item()  # This waits for a GPU.
        times.append(time.perf_counter() - start)
    return min(times)
