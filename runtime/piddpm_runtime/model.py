"""A trained model, run by onnxruntime."""

import hashlib
import os
import re
import shutil
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock

import numpy as np

from piddpm_runtime.diffusion.contract import INPUTS, ModelSpec
from piddpm_runtime.errors import InputError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read when onnxruntime is imported.
import onnxruntime

SHIPPED = Path(__file__).parent / "models"
DEVICES = {"cuda": "CUDAExecutionProvider", "directml": "DmlExecutionProvider", "cpu": "CPUExecutionProvider"}
OUT_OF_MEMORY = re.compile("failed to allocate|bad.alloc|out of memory|E_OUTOFMEMORY", re.IGNORECASE)


def model_path(model: str | Path) -> Path:
    """A model file, given by its path or by the name of a shipped one."""
    if str(model) in _shipped():
        return _shipped()[str(model)]
    if not Path(model).is_file():
        raise InputError(f"The model {model} does not exist. Give an ONNX file, or one of {', '.join(_shipped())}.")
    return Path(model)


@cache
def _shipped() -> dict[str, Path]:
    return {file.stem: file for file in sorted(SHIPPED.glob("*.onnx"))}


class Model:
    """A model file as the reverse loop's network. It may be called from several threads at once."""

    def __init__(self, model: str | Path, threads: int = 1, device: str = "cpu") -> None:
        self.path, self.device = model_path(model), working_device(device)
        contents = self.path.read_bytes()
        self.sha256 = hashlib.sha256(contents).hexdigest()
        try:
            self._session = _session(contents, self.device, threads)
        except Exception as error:  # onnxruntime's exceptions share no base class.
            raise InputError(f"{self.path} is not a readable ONNX model. Make one with `piddpm export`.") from error
        self.spec = ModelSpec.from_metadata(self._session.get_modelmeta().custom_metadata_map, str(self.path))
        # DirectML allows one run at a time, and any GPU has memory for fewer tiles than the host has cores.
        self._turn = nullcontext() if self.device == "cpu" else Lock()

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            with self._turn:
                prediction, log_variance = self._session.run(None, dict(zip(INPUTS, inputs, strict=True)))
        except Exception as error:
            if OUT_OF_MEMORY.search(str(error)):
                raise MemoryError(str(error)) from error
            raise
        return prediction, log_variance


def load_model(model: str | Path, threads: int = 1, device: str = "cpu") -> Model:
    """A `Model` that is shared for as long as its file is unchanged."""
    path = model_path(model)
    changed = 0 if str(model) in _shipped() else path.stat().st_mtime_ns  # Live frames ask several times each.
    with _loading:
        return _cached(path.absolute(), changed, threads, device)


_loading = Lock()


@lru_cache(maxsize=8)
def _cached(path: Path, changed: int, threads: int, device: str) -> Model:
    return Model(path, threads, device)


@cache
def working_device(device: str) -> str:
    """The device itself if it works, and for "auto" the best one that does."""
    if device == "auto":
        return next(name for name in DEVICES if _works(name))
    if device not in DEVICES:
        raise InputError(f"The device {device!r} is not known. Give auto, {', '.join(DEVICES)}.")
    if not _works(device):
        package = (
            "'onnxruntime-gpu[cuda,cudnn]'" if device == "cuda" else "onnxruntime-directml in place of onnxruntime-gpu"
        )
        raise InputError(
            f"The device {device} does not work here. Check the GPU's driver and install {package}, or use cpu."
        )
    return device


def _works(device: str) -> bool:
    """onnxruntime lists providers that cannot start, and then falls back to the CPU: only a session tells."""
    if device == "cpu" or DEVICES[device] not in onnxruntime.get_available_providers():
        return device == "cpu"
    if device == "cuda":
        if not shutil.which("nvidia-smi"):  # It comes with the driver, without which loading CUDA only wastes time.
            return False
        onnxruntime.preload_dlls()
    try:
        return DEVICES[device] in _session(model_path("standard").read_bytes(), device, 1).get_providers()
    except Exception:
        return False


def _session(contents: bytes, device: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # Tiles vary in shape, and DirectML forbids it.
    # Idle workers would otherwise spin on the cores that the transforms and other programs need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(contents, options, [DEVICES[device]], enable_fallback=False)
