"""Scoring a model file on a recipe's held-out examples."""

import time
import warnings
from pathlib import Path
from typing import Any, TypedDict, cast

from lightning import Trainer

from piddpm.data.datamodule import Micrographs
from piddpm.modules import DDPM
from piddpm.networks.weights import load_network
from piddpm.training import NEEDLESS_WARNINGS
from piddpm_runtime.methods.conditioning import conditioning_from

SCORES = ("psnr", "gain_db", "ms_ssim", "nrmse")


class Validation(TypedDict):
    """The mean of each of `SCORES`, over so many examples, and the time that they took."""

    scores: dict[str, float]
    examples: int
    seconds: float


def validate(file: Path, module: DDPM, data: Micrographs) -> Validation:
    """Score the file as it is, even if its network or sampling is not the recipe's. The module is used up.

    It runs on the CPU, so that the figures do not depend on the computer's GPU.
    """
    warnings.filterwarnings("ignore", NEEDLESS_WARNINGS)
    start = time.monotonic()
    module.average, module.spec = load_network(file)
    module.conditioning = cast(Any, conditioning_from(module.spec.conditioning))
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, enable_checkpointing=False)
    (means,) = trainer.validate(module, data, verbose=False)
    scores = {name: means[f"val/{name}"] for name in SCORES}
    return Validation(scores=scores, examples=data.validation_images, seconds=time.monotonic() - start)
