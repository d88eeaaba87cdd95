"""The hardware that onnxruntime can run a model on, and whether it really does here."""

import os
import shutil
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from platformdirs import user_cache_path

from piddpm_runtime.errors import InputError
from piddpm_runtime.models.catalogue import model_path
from piddpm_runtime.parallel import usable_cores

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read when onnxruntime is imported.
import onnxruntime

TOLERANCE = 1e-3  # Of the largest output, between a device and the CPU.
CHECKED_SHAPES = ((64, 64), (48, 80))  # Tiles vary, and a provider may go wrong only once the shape changes.
TIMED_SHAPE, TIMED_RUNS = (256, 256), 3
LEAST_SPEEDUP = 1.2  # So that a near tie does not change the device from run to run.


class Device(NamedTuple):
    """onnxruntime's provider with its settings, and what to tell a user for whom it fails."""

    provider: str
    settings: dict[str, str]
    advice: str


NVIDIA = "Check the GPU's driver and install onnxruntime-gpu[cuda,cudnn]"
DEVICES = {
    # TF32 keeps 10 bits, too few for the transforms. An exhaustive search would start again for each tile's shape.
    "cuda": Device("CUDAExecutionProvider", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}, NVIDIA),
    "tensorrt": Device("TensorrtExecutionProvider", {"trt_engine_cache_enable": "True"}, f"{NVIDIA} and TensorRT"),
    "directml": Device(
        "DmlExecutionProvider",
        {},
        "On Windows, check the GPU's driver and install onnxruntime-directml in place of onnxruntime-gpu",
    ),
    # The older format computes in half precision.
    "coreml": Device("CoreMLExecutionProvider", {"ModelFormat": "MLProgram"}, "Use macOS 12 or later"),
    "cpu": Device("CPUExecutionProvider", {}, "Reinstall onnxruntime"),
}
# TensorRT is left out: it builds an engine, which can take minutes, whenever a tile's shape is new.
AUTO = ("cuda", "directml", "coreml")
NOT_BUILT_IN = "this build of onnxruntime does not have it"
NO_DRIVER = "there is no NVIDIA driver"


def working_device(device: str) -> str:
    """The device itself if it works, and for "auto" the first that does and that is faster than the CPU."""
    if device == "auto":
        return next((name for name in AUTO if not failure(name) and speedup(name) >= LEAST_SPEEDUP), "cpu")
    if device not in DEVICES:
        raise InputError(f"The device {device!r} is not known. Give auto, {', '.join(DEVICES)}.")
    if cause := failure(device):
        raise InputError(
            f"The device {device} does not work here: {cause}. {DEVICES[device].advice}, or use cpu. "
            "`piddpm doctor` says more."
        )
    return device


@cache
def failure(device: str) -> str | None:
    """Why a device cannot be used, if it cannot.

    onnxruntime lists providers that cannot start, and some start and then fail or round badly: only a run tells.
    """
    if device == "cpu":
        return None
    if DEVICES[device].provider not in onnxruntime.get_available_providers():
        return NOT_BUILT_IN
    nvidia = device in ("cuda", "tensorrt")
    if nvidia and not shutil.which("nvidia-smi"):  # It comes with the driver, without which loading CUDA wastes time.
        return NO_DRIVER
    try:
        if nvidia:
            onnxruntime.preload_dlls()
        session = _trial_session(device, 1)
        if DEVICES[device].provider not in session.get_providers():
            return "its libraries did not load"
        pairs = zip(_outputs(session), _outputs(_trial_session("cpu", 1)), strict=True)
        difference = np.max([np.abs(found - expected).max() / np.abs(expected).max() for found, expected in pairs])
    except Exception as error:  # onnxruntime's exceptions share no base class.
        return " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return None if difference <= TOLERANCE else f"its results differ from the CPU's by {difference:.1g}"


@cache
def speedup(device: str) -> float:
    """How many times as fast as all the CPU's cores a working device runs the network. 0 if the tile is too much."""
    try:
        seconds = _seconds(_trial_session(device, 1))
    except Exception:  # onnxruntime's exceptions share no base class.
        return 0
    return _seconds(_trial_session("cpu", usable_cores())) / seconds


def open_session(path: Path, device: str, threads: int) -> onnxruntime.InferenceSession:
    """A model file on a device, with the settings that keep its results right."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # Tiles vary in shape, and DirectML forbids it.
    # Idle workers would otherwise spin on the cores that the transforms and other programs need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [(DEVICES[device].provider, DEVICES[device].settings)]
    if device == "tensorrt":
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # The provider has no setting for it.
        engines = {"trt_engine_cache_path": str(user_cache_path("piddpm", ensure_exists=True))}
        # CUDA takes whatever TensorRT leaves.
        providers = [(providers[0][0], providers[0][1] | engines), (DEVICES["cuda"].provider, DEVICES["cuda"].settings)]
    # Some releases refuse the weights beside a linked file, unless they are given its real place.
    return onnxruntime.InferenceSession(path.resolve(), options, providers, enable_fallback=False)


def _trial_session(device: str, threads: int) -> onnxruntime.InferenceSession:
    return open_session(model_path("standard"), device, threads)


def _outputs(session: Any) -> list[np.ndarray]:
    return [output for shape in CHECKED_SHAPES for output in session.run(None, _random_tile(session, shape))]


def _seconds(session: Any) -> float:
    """The best of a few runs, after one in which the provider may compile for the shape."""
    inputs, seconds = _random_tile(session, TIMED_SHAPE), []
    for _ in range(1 + TIMED_RUNS):
        start = perf_counter()
        session.run(None, inputs)
        seconds.append(perf_counter() - start)
    return min(seconds[1:])


def _random_tile(session: Any, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        item.name: rng.random([1, *item.shape[1:2], *(shape if len(item.shape) == 4 else ())], np.float32)
        for item in session.get_inputs()
    }
