"""A trained model, run by onnxruntime."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock

import numpy as np

from piddpm_runtime.diffusion.contract import INPUTS, ModelSpec
from piddpm_runtime.errors import InputError
from piddpm_runtime.inference.devices import SHIPPED, open_session, working_device
from piddpm_runtime.inference.whole_sampler import BuiltIn

OUT_OF_MEMORY = re.compile("failed to allocate|bad.alloc|out of memory|E_OUTOFMEMORY", re.IGNORECASE)


def model_path(model: str | Path) -> Path:
    """A model file, given by its path or by the name of a shipped one."""
    if is_shipped(model):
        return _shipped()[str(model)]
    if not Path(model).is_file():
        raise InputError(f"The model {model} does not exist. Give an ONNX file, or one of {', '.join(_shipped())}.")
    return Path(model)


def is_shipped(model: str | Path) -> bool:
    return str(model) in _shipped()


@cache
def _shipped() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED.glob("*.onnx"))}


class Model:
    """A model file as the reverse loop's network. It may be called from several threads at once.

    A whole-sampler file has `built_in` set, and is used through `run`.
    """

    def __init__(self, model: str | Path, threads: int = 1, device: str = "cpu") -> None:
        self.path, self.device = model_path(model), working_device(device)
        contents = self.path.read_bytes()
        self.sha256 = hashlib.sha256(contents).hexdigest()
        try:
            self._session = open_session(contents, self.device, threads)
        except Exception as error:  # onnxruntime's exceptions share no base class.
            raise InputError(f"{self.path} is not a readable ONNX model. Make one with `piddpm export`.") from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.built_in = BuiltIn.from_metadata(metadata, str(self.path))
        self.spec = self.built_in.model if self.built_in else ModelSpec.from_metadata(metadata, str(self.path))
        # DirectML allows one run at a time, and any GPU has memory for fewer tiles than the host has cores.
        self._turn = nullcontext() if self.device == "cpu" else Lock()

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self._turn, _as_memory_error():
            prediction, log_variance = self._session.run(None, dict(zip(INPUTS, inputs, strict=True)))
        return prediction, log_variance

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        with self._turn, _as_memory_error():
            return self._session.run(outputs, inputs)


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
