"""LightningCLI, with configs found by name, a folder for each run, and W&B."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import torch
import wandb
import yaml
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_info

from piddpm.callbacks import ImagePanels, SaveOnTerminate
from piddpm.configs import Configs
from piddpm.data.datamodule import Micrographs
from piddpm.modules import DDPM
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic

CHECKPOINT_STEPS = 250
TRAINER_DEFAULTS = {
    "gradient_clip_val": 1.0,
    "check_val_every_n_epoch": None,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,  # Each process seeds a stream of its own.
}
# Lightning's advice on settings that are chosen on purpose here.
NEEDLESS_WARNINGS = ".*(does not have many workers|args parameter is intended|exists and is not empty|LeafSpec).*"


def run(arguments: list[str]) -> "Training":
    """Run `fit`, `validate` or `test`, given the words that follow `piddpm` on the command line."""
    configs = Configs()
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    places = [place for place, word in enumerate(words[:-1]) if word in ("--config", "-c")]
    if not places and not any(word.endswith(("-h", "help", "--print_config")) for word in words):
        raise InputError(f"Choose a recipe with --config: a YAML file, or one of {', '.join(configs.files)}.")
    names = [words[place + 1] for place in places]
    for place, flags in reversed(list(zip(places, configs.arguments(names), strict=True))):
        words[place : place + 2] = flags
    return Training(words, name="-".join(Path(name).stem for name in names))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a constructor's `InputError` itself, which jsonargparse wraps in a page about types."""
    try:
        yield
    except ValueError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        raise cause or error from None


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning copies a checkpoint into place from the system's temporary folder, so a kill can leave half of one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)


class Training(LightningCLI):
    """Keeps a run's config, checkpoint and logs in `--trainer.default_root_dir`, or else in a new folder in runs/.

    Args:
        arguments: The subcommand and its flags, as LightningCLI takes them.
        name: Of the new folder.
        callbacks: Added to the config's.
        resume: What a terminated run tells the user to do, if not to run `piddpm fit` on its checkpoint.
    """

    def __init__(self, arguments: list[str], name: str, callbacks: Sequence[Callback] = (), resume: str = "") -> None:
        self.name, self.callbacks, self.resume = name, callbacks, resume
        warnings.filterwarnings("ignore", NEEDLESS_WARNINGS)
        with plain_errors():
            super().__init__(
                DDPM,
                Micrographs,
                subclass_mode_model=True,
                args=arguments,
                seed_everything_default=0,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                trainer_defaults=TRAINER_DEFAULTS,
                parser_kwargs={"prog": "piddpm"},
            )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        summary = "Also log the validation pictures, which show your images, to W&B."
        parser.add_argument("--upload_pictures", type=bool, default=False, help=summary)

    def before_instantiate_classes(self) -> None:
        """Choose the run's folder, and refuse one that holds another run."""
        config = self.config[self.subcommand]
        if config.ckpt_path and not Path(config.ckpt_path).is_file():
            raise InputError(f"The checkpoint {config.ckpt_path} does not exist.")
        config.trainer.default_root_dir = config.trainer.default_root_dir or str(
            Path(config.ckpt_path).parent if config.ckpt_path else f"runs/{self.name}-{datetime.now():%Y%m%d-%H%M%S}"
        )
        self.folder = Path(config.trainer.default_root_dir)
        if self.subcommand == "fit" and not config.ckpt_path and self.checkpoint.exists():
            raise InputError(
                f"{self.folder} holds a run. Resume it with --ckpt_path {self.checkpoint}, or choose another."
            )

    @property
    def checkpoint(self) -> Path:
        """Where the run saves its state."""
        return self.folder / "last.ckpt"

    def instantiate_trainer(self, **overrides: Any) -> Trainer:
        config = self.config_init[self.subcommand].trainer
        panels = ImagePanels(self.folder / "pictures", self.config[self.subcommand].upload_pictures)
        command = f"piddpm fit --config {self.folder / 'config.yaml'} --ckpt_path {self.checkpoint}"
        saving = SaveOnTerminate(self.checkpoint, self.resume or f"To resume: {command}")
        config.callbacks = [*(config.callbacks or []), *self.callbacks, panels, saving]
        config.plugins = config.plugins or [AtomicCheckpoints()]
        if config.enable_checkpointing is not False and not any(isinstance(c, Checkpoint) for c in config.callbacks):
            every = min(CHECKPOINT_STEPS, max(config.max_steps, 1))
            config.callbacks.append(
                ModelCheckpoint(
                    self.folder, self.checkpoint.stem, every_n_train_steps=every, enable_version_counter=False
                )
            )
        if config.logger in (None, True):
            config.logger = [self._wandb(), CSVLogger(self.folder, name="csv")]
        config.val_check_interval = min(config.val_check_interval or config.max_steps, max(config.max_steps, 1))
        return super().instantiate_trainer(**overrides)

    def before_fit(self) -> None:
        """Check the data, and record the settings."""
        self.datamodule.check()
        if self.trainer.is_global_zero:
            self.folder.mkdir(parents=True, exist_ok=True)
            settings = self._parser(self.subcommand).dump(self.config[self.subcommand], skip_none=False)
            (self.folder / "config.yaml").write_text(settings, encoding="utf-8")
            if isinstance(self.trainer.logger, WandbLogger):
                self.trainer.logger.log_hyperparams(yaml.safe_load(settings))

    def after_fit(self) -> None:
        """Save the last step."""
        if self.trainer.checkpoint_callback:
            self.trainer.save_checkpoint(self.checkpoint, weights_only=False)
            rank_zero_info(f"Trained. To use the model: piddpm export {self.checkpoint} -o model.onnx")

    def _wandb(self) -> WandbLogger:
        offline = os.environ.get("WANDB_MODE") in ("offline", "disabled") or not wandb.login(prompt=False, verify=False)
        if offline:
            rank_zero_info(f"W&B logs offline, in {self.folder}. To upload, use `wandb login` and `wandb sync`.")
        # An account's settings can turn on the upload of the script, and of uncommitted changes around it.
        return WandbLogger(
            self.folder.name, self.folder, project="piddpm", mode="offline" if offline else None, save_code=False
        )
