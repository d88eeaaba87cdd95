"""Pictures of validation results, for the run's log."""

from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from piddpm_runtime.pictures import side_by_side


class ImagePanels(Callback):
    """Logs the input, the result and the truth of the first validation batch to W&B."""

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, restored: Any, batch: Any, index: int, loader: int = 0
    ) -> None:
        if index == 0 and isinstance(trainer.logger, WandbLogger):
            rows = np.stack([part[:, 0].cpu().numpy() for part in (batch.before, restored, batch.truth)], axis=1)
            panels = [side_by_side(dict(zip(("Input", "Restored", "Truth"), row, strict=True))) for row in rows]
            trainer.logger.log_image("val/panels", panels)
