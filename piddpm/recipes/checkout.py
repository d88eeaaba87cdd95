"""Where a rebuild finds the recipes, the shipped files and the model card, and how it replaces the last two."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from piddpm.configs import CONFIGS
from piddpm.networks.weights import weights_files
from piddpm.recipes.card import EMPTY_CARD, Figures, rewritten
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic
from piddpm_runtime.models.catalogue import SHIPPED


class Checkout(NamedTuple):
    """A copy of the project. An installed wheel has no card, and is never written to."""

    configs: Path
    models: Path
    card: Path | None

    @classmethod
    def at(cls, root: Path | None) -> Self:
        """The checkout in this folder, or else the project that is running."""
        if root is None and not (CONFIGS.parent / "pyproject.toml").is_file():
            return cls(CONFIGS, SHIPPED, None)
        root = root or CONFIGS.parent
        places = (root / "lightning_configs", root / "runtime/piddpm_runtime/models", root / "docs/models.md")
        for place in places:
            if not place.exists():
                raise InputError(f"{root} is not a checkout of piddpm: it lacks {place.relative_to(root)}.")
        return cls(*places)

    def shipped(self, model: str) -> Path | None:
        """The model's file, unless its recipe is new."""
        file = self.models / f"{model}.onnx"
        return file if file.is_file() else None

    def card_with(self, figures: Mapping[str, Figures]) -> str:
        """The text of the model card, with these models' rows."""
        return rewritten(self.card.read_text("utf-8") if self.card else EMPTY_CARD, figures)

    def install(self, folder: Path, figures: Mapping[str, Figures]) -> None:
        """Replace these models by those in the folder. Each graph has its weights at every moment."""
        assert self.card
        unused: set[Path] = set()
        for model in figures:
            if old := self.shipped(model):
                unused |= weights_files(old)
            graph = folder / f"{model}.onnx"
            for file in (*weights_files(graph), graph):
                replace_file(self.models / file.name, file.read_bytes())
        replace_file(self.card, self.card_with(figures).encode())
        for file in unused.difference(*map(weights_files, self.models.glob("*.onnx"))):
            file.unlink(missing_ok=True)


def replace_file(path: Path, contents: bytes) -> None:
    """Write all of the file, or leave it as it was."""
    with atomic(path) as partial:
        partial.write_bytes(contents)
