"""What a rebuild has done so far, kept in its output folder so that the same command can go on from there."""

import json
import shutil
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from piddpm.recipes.checkout import replace_file
from piddpm.recipes.validation import Validation
from piddpm_export.onnx_file import History
from piddpm_runtime.errors import InputError


@dataclass
class Entries:
    """The contents of rebuild.json."""

    request: dict[str, Any]  # All that decides the result, by the words that an error has for it.
    shipped: dict[str, str | None]  # The digest of each model's shipped file, when the rebuild began.
    spent_s: float = 0.0
    machines: dict[str, list[str]] = field(default_factory=dict)  # The flags for each stage on each computer.
    trained: dict[str, History] = field(default_factory=dict)  # Each finished stage, after those that it came from.
    exported: dict[str, str] = field(default_factory=dict)  # The digest of each finished model's file.
    validations: dict[str, Validation] = field(default_factory=dict)  # By the file's digest.


class Ledger:
    """Opens the rebuild in `folder` if it is the same as `fresh`, and otherwise starts one.

    Another rebuild's training is thrown away only with `overwrite`. `started` is when this process's work began.
    """

    def __init__(self, folder: Path, fresh: Entries, overwrite: bool, started: float) -> None:
        self.file, self.stages, self.models = folder / "rebuild.json", folder / "stages", folder / "models"
        self.entries, self._counted_until = fresh, started
        if self.file.is_file():
            stored = self._read()
            change = _change(stored, fresh) if stored else "record is damaged"
            if stored and not change and not overwrite:
                self.entries = stored
            elif overwrite or not any(self.stages.glob("*/last.ckpt")):
                for part in filter(Path.exists, (self.stages, self.models)):
                    shutil.rmtree(part)
            else:
                raise InputError(f"{folder} holds a rebuild whose {change}. Choose another -o, or pass --overwrite.")
        elif folder.exists() and any(not file.name.startswith(".") for file in folder.iterdir()):
            raise InputError(f"{folder} holds other files than a rebuild's. Choose another folder with -o.")
        self.save()

    @property
    def spent_s(self) -> float:
        """The time that has gone into work that is kept, in this process and earlier ones."""
        return self.entries.spent_s + time.monotonic() - self._counted_until

    def save(self) -> None:
        """Write the entries."""
        self.entries.spent_s, self._counted_until = self.spent_s, time.monotonic()
        replace_file(self.file, json.dumps(asdict(self.entries), indent=1).encode())

    def _read(self) -> Entries | None:
        try:
            return Entries(**json.loads(self.file.read_bytes()))
        except (TypeError, ValueError):
            return None


def _change(stored: Entries, fresh: Entries) -> str | None:
    for name, value in fresh.request.items():
        if stored.request.get(name) != value:
            return f"{name} were different"
    for model, digest in fresh.shipped.items():
        if digest not in (stored.shipped[model], stored.exported.get(model, "")):  # It may have installed its own.
            return f"shipped {model} was another file"
    return None
