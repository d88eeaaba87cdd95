"""Finding out what an installation can run on, and why not. It still speaks when onnxruntime cannot be imported."""

import platform
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from importlib import import_module, metadata
from statistics import median
from typing import Any, NamedTuple

from piddpm_runtime import __version__

# Each installs into the same folder, over the others' files.
BUILDS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino", "onnxruntime-qnn")
WITH_CUDA = '"onnxruntime-gpu[cuda,cudnn]"'  # These quotes suit every shell.
FRAME_SIDE, TIMED_FRAMES = 512, 5


class Diagnosis(NamedTuple):
    """One line of the doctor's answer."""

    topic: str
    text: str
    fault: bool = False  # Something that is installed here, or should be, does not work.


def examine() -> Iterator[Diagnosis]:
    """Each diagnosis as soon as it is made."""
    yield Diagnosis("piddpm", f"{__version__}, Python {platform.python_version()}, {platform.platform(terse=True)}")
    builds = _versions(BUILDS)
    yield Diagnosis("packages", ", ".join(f"{name} {version}" for name, version in builds.items()) or "no onnxruntime")
    if len(builds) > 1:
        yield Diagnosis("packages", f"They overwrite each other's files, which can lose the GPU. {_cure(builds)}", True)
    try:
        devices = import_module("piddpm_runtime.models.devices")
        providers = devices.onnxruntime.get_available_providers()
    except Exception as error:  # Mixed or missing files can fail in any way.
        advice = _cure(builds)
        if platform.system() == "Windows":
            advice += " If a DLL is missing, install Microsoft's Visual C++ Redistributable."
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        yield Diagnosis("onnxruntime", f"It cannot be loaded ({cause}). {advice}", True)
        return
    yield Diagnosis("providers", ", ".join(providers))
    for name in devices.DEVICES:
        cause = devices.failure(name)
        yield _explained(name, cause, devices, builds) if cause else _timed(name)
    speeds = [
        f"{name} runs the network {devices.speedup(name):.2g} times as fast as the CPU"
        for name in devices.AUTO
        if not devices.failure(name)
    ]
    reason = f": {', '.join(speeds)}, and {devices.LEAST_SPEEDUP} is the least that counts" if speeds else ""
    yield Diagnosis("auto", f"uses {devices.working_device('auto')}{reason}")


def _versions(names: tuple[str, ...]) -> dict[str, str]:
    return {name: package.version for name in names for package in metadata.distributions(name=name)}


def _cure(builds: dict[str, str], wanted: str | None = None) -> str:
    """Removing only one build would take the other's files with it."""
    usual = (
        "onnxruntime-gpu" if platform.machine() in ("x86_64", "AMD64") and platform.system() != "Darwin" else BUILDS[0]
    )
    wanted = wanted or next(reversed(builds), usual)
    removal = f"`pip uninstall -y {' '.join(builds)}`, then " if builds else ""
    return f"Run {removal}`pip install {wanted}`."


def _explained(name: str, cause: str, devices: Any, builds: dict[str, str]) -> Diagnosis:
    if name == "cuda" and cause == devices.NOT_BUILT_IN and shutil.which("nvidia-smi") and BUILDS[2] not in builds:
        cure = _cure(builds, WITH_CUDA)
        return Diagnosis(name, f"There is an NVIDIA driver, but {cause}. {cure}", True)
    if cause in (devices.NOT_BUILT_IN, devices.NO_DRIVER):
        return Diagnosis(name, f"not available: {cause}")
    advice = _cuda_advice(devices.onnxruntime) if name == "cuda" else f"{devices.DEVICES[name].advice}."
    # Every GPU build lists TensorRT, whose libraries few people install.
    return Diagnosis(name, f"does not work: {cause}. {advice}", name != "tensorrt")


def _cuda_advice(onnxruntime: Any) -> str:
    try:
        said = subprocess.run(["nvidia-smi"], capture_output=True, text=True, errors="replace", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    driver, needed = re.search(r"CUDA (?:UMD )?Version: *(\d+)", said), str(onnxruntime.cuda_version).partition(".")[0]
    if not driver:
        return "nvidia-smi cannot reach the GPU. Restart the computer, and if that fails reinstall the driver."
    if needed.isdigit() and int(driver[1]) < int(needed):
        return (
            f"This onnxruntime needs CUDA {needed}, and the driver stops at CUDA {driver[1]}. "
            f"Update the driver, or install an older onnxruntime-gpu that was built for CUDA {driver[1]}."
        )
    if not _versions((f"nvidia-cudnn-cu{needed}",)):
        return f"CUDA {needed} and cuDNN seem to be missing. Run `pip install {WITH_CUDA}`."
    return (
        "The driver and the libraries are there. Check that CUDA_VISIBLE_DEVICES hides no GPU, and that the card "
        f"is new enough: CUDA 13 needs Turing or later, and this onnxruntime uses CUDA {needed}."
    )


def _timed(device: str) -> Diagnosis:
    import numpy as np

    from piddpm_runtime import Microscope, Restorer

    frame, seconds = np.random.default_rng(0).poisson(100, (FRAME_SIDE, FRAME_SIDE)).astype(np.uint16), []
    try:
        restorer = Restorer(Microscope(na=1.4, emission_nm=520, pixel_um=0.065), device=device)
        for _ in range(1 + TIMED_FRAMES):
            start = time.perf_counter()
            restorer(frame)
            seconds.append(time.perf_counter() - start)
    except Exception as error:  # onnxruntime's exceptions share no base class.
        return Diagnosis(device, f"starts, but fails on a frame: {' '.join(str(error).split())}", True)
    return Diagnosis(device, f"works: {1000 * median(seconds[1:]):.0f} ms for a {FRAME_SIDE} x {FRAME_SIDE} frame")
