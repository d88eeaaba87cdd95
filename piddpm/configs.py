"""Training configs: finding them by name, and the keys by which one refers to another."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from piddpm_runtime.errors import InputError

_PACKAGE = Path(__file__).parent
# A wheel holds the configs inside this package, and a checkout beside it.
CONFIGS = (_PACKAGE if (_PACKAGE / "lightning_configs").is_dir() else _PACKAGE.parent) / "lightning_configs"
# Before another shipped config, these names stand for their first stage, which is what the others are changes to.
FIRST_STAGES = {"standard": "standard-base", "standard-3d": "standard-3d-base"}


@dataclass(frozen=True)
class Config:
    """One YAML file.

    Args:
        path: The file.
        settings: What LightningCLI reads of it.
        extends: The config whose settings it changes.
        starts_from: The stage whose weights it starts from, in a rebuild.
        weights_of: The model whose weights it shares. Such a model is not trained.
    """

    path: Path
    settings: dict[str, Any]
    extends: str | None = None
    starts_from: str | None = None
    weights_of: str | None = None

    @property
    def argument(self) -> str:
        """As a flag for LightningCLI, which would refuse the three keys that it does not know."""
        refers = self.extends or self.starts_from or self.weights_of
        return f"--config={json.dumps(self.settings, default=str) if refers else self.path}"


class Configs:
    """The configs in a folder laid out as lightning_configs/ is."""

    def __init__(self, folder: Path = CONFIGS) -> None:
        self.files = {file.stem: file for file in sorted(folder.rglob("*.yaml"), key=lambda file: file.stem)}
        self.shipped = [name for name, file in self.files.items() if folder / "shipped" in file.parents]
        self.models = [name for name, file in self.files.items() if folder / "shipped" == file.parent]

    def __getitem__(self, name: str) -> Config:
        """The config with this path or this name."""
        path = Path(name) if Path(name).is_file() else self.files.get(name)
        if path is None:
            raise InputError(f"The config {name} is neither a file nor one of {', '.join(self.files)}.")
        try:
            settings = yaml.safe_load(path.read_bytes()) or {}
        except yaml.YAMLError as error:
            raise InputError(f"The config {path} is not valid YAML: {error}") from error
        if not isinstance(settings, dict):
            raise InputError(f"The config {path} must hold keys such as model, data and trainer.")
        links = {key: str(settings.pop(key)) for key in ("extends", "starts_from", "weights_of") if key in settings}
        return Config(path, settings, **links)

    def chain(self, name: str, link: str) -> list[str]:
        """The configs that are reached by following `link` from this one, which comes last."""
        names = [name]
        while earlier := getattr(self[names[0]], link):
            if earlier in names:
                raise InputError(f"The config {earlier} leads back to itself by `{link}`.")
            names.insert(0, earlier)
        return names

    def arguments(self, names: Sequence[str]) -> list[list[str]]:
        """For each config in turn, the flags for what it extends and for itself. What is extended is read once."""
        flags: list[list[str]] = []
        read: set[str] = set()
        for place, name in enumerate(names):
            if name in FIRST_STAGES and any(later in self.shipped for later in names[place + 1 :]):
                name = FIRST_STAGES[name]
            chain = [each for each in self.chain(name, "extends") if each == name or each not in read]
            flags.append([self[each].argument for each in chain])
            read.update(chain)
        return flags
