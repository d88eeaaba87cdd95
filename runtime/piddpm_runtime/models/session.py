"""A trained model, run by onnxruntime."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.models.catalogue import is_shipped, model_path
from piddpm_runtime.models.devices import open_session, working_device
from piddpm_runtime.models.spec import INPUTS, ModelSpec

OUT_OF_MEMORY = re.compile("failed to allocate|bad.alloc|out of memory|E_OUTOFMEMORY", re.IGNORECASE)


class Model:
    """A model file as the reverse loop's network. It may be called from several threads at once."""

    def __init__(self, model: str | Path, threads: int = 1, device: str = "cpu") -> None:
        self.path, self.device = model_path(model), working_device(device)
        self.sha256 = hashlib.sha256(self.path.read_bytes()).hexdigest()
        try:
            self._session = open_session(self.path, self.device, threads)
        except Exception as error:  # onnxruntime's exceptions share no base class.
            raise InputError(f"{self.path} is not a readable ONNX model. Make one with `piddpm export`.") from error
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        # DirectML allows one run at a time, and any GPU has memory for fewer tiles than the host has cores.
        self._turn = nullcontext() if self.device == "cpu" else Lock()

    @cached_property
    def spec(self) -> ModelSpec:
        """What the file says about its network."""
        return ModelSpec.from_metadata(self.metadata, str(self.path))

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self._turn, _as_memory_error():
            prediction, log_variance = self._session.run(None, dict(zip(INPUTS, inputs, strict=True)))
        return prediction, log_variance

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        """Any graph's outputs, by name."""
        with self._turn, _as_memory_error():
            return self._session.run(outputs, inputs)


class ModelFile(NamedTuple):
    """A model and its device, which another process can load for itself."""

    model: str | Path
    device: str

    def load(self, threads: int = 1) -> Model:
        """The session, which is shared."""
        return load_model(self.model, threads, self.device)

    def identity(self) -> dict[str, str]:
        """What a result records of it."""
        model = self.load()
        return {"model": model.path.name, "model_sha256": model.sha256, "device": model.device}


@contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if OUT_OF_MEMORY.search(str(error)):
            raise MemoryError(str(error)) from error
        raise


def load_model(model: str | Path, threads: int = 1, device: str = "cpu") -> Model:
    """A `Model` that is shared for as long as its file is unchanged."""
    path = model_path(model)
    changed = 0 if is_shipped(model) else path.stat().st_mtime_ns  # Live frames ask several times each.
    device = working_device(device)
    with _loading:  # A GPU has no use for the host's threads, and no memory for a second copy.
        return _cached(path.absolute(), changed, threads if device == "cpu" else 1, device)


_loading = Lock()


@lru_cache(maxsize=8)
def _cached(path: Path, changed: int, threads: int, device: str) -> Model:
    return Model(path, threads, device)
