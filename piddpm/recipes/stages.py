"""The stages of the shipped models, as their configs state them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from piddpm.configs import Configs
from piddpm.data.datamodule import Micrographs
from piddpm.modules import DDPM
from piddpm.training import plain_errors
from piddpm_runtime.errors import InputError


class Recipes:
    """What each shipped model is, and how it is trained.

    Args:
        configs: Each file in their shipped/ folder is a model.
        images: The folder of sharp images.
        changes: Configs that are read after each stage's own.
    """

    def __init__(self, configs: Configs, images: Path | None = None, changes: Sequence[str] = ()) -> None:
        self.configs, self.images, self.changes = configs, images, changes

    def last_stage(self, model: str) -> str:
        """The stage that gives the model its weights."""
        return self.configs.chain(model, "weights_of")[0]

    def sharing(self, models: Sequence[str]) -> list[str]:
        """These models, and those that share weights with any of them."""
        for model in models:
            if model not in self.configs.models:
                raise InputError(f"There is no recipe for {model}. Give any of {', '.join(self.configs.models)}.")
        stages = set(map(self.last_stage, models))
        return [model for model in self.configs.models if self.last_stage(model) in stages]

    def stages(self, models: Sequence[str]) -> list[str]:
        """Every stage that the models need, once, and after the one that it starts from."""
        chains = (self.configs.chain(self.last_stage(model), "starts_from") for model in models)
        return list(dict.fromkeys(stage for chain in chains for stage in chain))

    def flags(self, name: str, start_from: Path | None = None, machine: Sequence[str] = ()) -> list[str]:
        """A stage's or model's settings, for LightningCLI. The user's changes also override those for the `machine`."""
        own, *changes = self.configs.arguments([name, *self.changes])
        images = [f"--data.images={self.images}"] if self.images else []
        changed = [flag for flags in changes for flag in flags]
        return [*own, *machine, *images, *changed, f"--model.start_from={start_from or 'null'}"]

    def settings(self, name: str) -> dict[str, Any]:
        """The same as plain values, with every default."""
        return yaml.safe_load(_parser().dump(self._parsed(name), skip_none=False))

    def build(self, name: str, start_from: Path | None = None) -> tuple[DDPM, Micrographs]:
        """A stage's or model's module, not compiled, and its data."""
        parsed = self._parsed(name, start_from, "--model.compiled=false")
        del parsed["trainer"]
        with plain_errors():
            built = _parser(with_trainer=False).instantiate_classes(parsed)
        return built.model, built.data

    def _parsed(self, name: str, start_from: Path | None = None, *more: str) -> Namespace:
        try:
            return _parser().parse_args([*self.flags(name, start_from), *more])
        except ArgumentError as error:
            raise InputError(f"The config of {name} is not valid: {error}") from error


@cache
def _parser(with_trainer: bool = True) -> LightningArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_lightning_class_args(DDPM, "model", subclass_mode=True)
    parser.add_lightning_class_args(Micrographs, "data")
    if with_trainer:
        parser.add_lightning_class_args(Trainer, "trainer")
    return parser
