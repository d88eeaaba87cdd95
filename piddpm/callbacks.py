"""What a run does beside training: pictures of its validation results, and stopping when it is told to."""

import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from piddpm_runtime.pictures import side_by_side

TERMINATED = 128 + signal.SIGTERM  # The exit status, as a shell gives it.


class ImagePanels(Callback):
    """Saves the input, the result and the truth of the first validation batch in `folder`.

    They show the user's images, so only `upload` puts them in W&B's log, which even if offline may be synced later.
    """

    def __init__(self, folder: Path, upload: bool) -> None:
        self.folder, self.upload = folder, upload

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, restored: Any, batch: Any, index: int, loader: int = 0
    ) -> None:
        if index or not (trainer.logger and trainer.is_global_zero):
            return
        rows = np.stack([part[:, 0].cpu().numpy() for part in (batch.before, restored, batch.truth)], axis=1)
        panels = [side_by_side(dict(zip(("Input", "Restored", "Truth"), row, strict=True))) for row in rows]
        self.folder.mkdir(parents=True, exist_ok=True)
        for number, panel in enumerate(panels):
            panel.save(self.folder / f"step{trainer.global_step:06}-{number}.png")
        if self.upload and isinstance(trainer.logger, WandbLogger):
            trainer.logger.log_image("val/panels", panels)


class SaveOnTerminate(Callback):
    """After SIGTERM to any process, all stop at the end of the same step, save `checkpoint` and print `advice`.

    Lightning's own handler is replaced: it saves nothing, exits with 0, and starts a broadcast in the middle of a step.
    """

    def __init__(self, checkpoint: Path, advice: str) -> None:
        self.checkpoint, self.advice = checkpoint, advice
        self.asked, self.between_steps = False, False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, self._ask)  # Lightning puts back the earlier handler when it ends.

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, loss: Any, batch: Any, index: int) -> None:
        self.between_steps = (index + 1) % trainer.accumulate_grad_batches == 0  # No checkpoint holds gradients.
        self._stop_if_asked(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._stop_if_asked(trainer)

    def _ask(self, *_: object) -> None:
        self.asked = True

    def _stop_if_asked(self, trainer: Trainer) -> None:
        if not (self.between_steps and trainer.strategy.reduce_boolean_decision(self.asked, all=False)):
            return
        advice = "Checkpoints are turned off."
        if trainer.checkpoint_callback:
            trainer.save_checkpoint(self.checkpoint, weights_only=False)
            advice = self.advice
        if not trainer.is_global_zero:
            sys.exit(0)  # Lightning kills the first process as soon as another fails.
        print(f"piddpm: terminated at step {trainer.global_step}. {advice}", file=sys.stderr)
        sys.exit(TERMINATED)
