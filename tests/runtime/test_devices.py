"""GPUs are mocked: a session computes on the CPU, and says that it is the provider which was asked for."""

import os
import subprocess
import sys
import time
from importlib import import_module, metadata
from types import SimpleNamespace

import numpy as np
import pytest

from piddpm_runtime import InputError
from piddpm_runtime.models.devices import DEVICES, onnxruntime

HOUR = 3600  # Beside it, the time that a run really takes is nothing.


@pytest.fixture
def new_process():
    """The runtime tries each device once in a process. Imported anew, it has tried none."""

    def forget():
        names = [name for name in sys.modules if name.startswith("piddpm_runtime") and name != InputError.__module__]
        return {name: sys.modules.pop(name) for name in names}

    modules = forget()
    yield
    forget()
    sys.modules.update(modules)


@pytest.fixture
def machine(monkeypatch, tmp_path, new_process):
    """Sets up devices that each "work", or have a fault that is named below. Returns the providers asked for.

    `driver` is what nvidia-smi prints, or None if there is none. The clock is mocked too: a device that works is four
    times as fast as the CPU.
    """
    real, now, asked, clock = onnxruntime.InferenceSession, time.perf_counter, [], [0.0]

    def set_up(driver="CUDA Version: 13.0", **behaviours):
        by_provider = {DEVICES[name].provider: how for name, how in (behaviours | {"cpu": "work"}).items()}

        class Session(real):
            def __init__(self, contents, options, providers, **keywords):
                super().__init__(contents, options, ["CPUExecutionProvider"])
                asked.append(dict(providers))
                self.provider, self.how = providers[0][0], by_provider[providers[0][0]]

            def get_providers(self):
                return ["CPUExecutionProvider" if self.how == "fall back" else self.provider]

            def run(self, names, inputs):
                height, width = inputs["state"].shape[2:]
                if self.how == "crash" or (self.how == "small memory" and height > 100):
                    raise RuntimeError("no kernel image is\navailable")
                hours = 4 if self.provider == DEVICES["cpu"].provider else {"crawl": 9, "tie": 3.9}.get(self.how, 1)
                clock[0] += hours * HOUR
                if height > 100:  # Such tiles are only timed.
                    return [np.zeros_like(inputs["state"])] * 2
                prediction, log_variance = super().run(names, inputs)
                rounds = self.how == "round" or (self.how == "one shape" and height != width)
                return [prediction * (1.01 if rounds else 1), log_variance * (np.nan if self.how == "nan" else 1)]

        (programs := tmp_path / "bin").mkdir()
        if driver:
            program = programs / ("nvidia-smi.bat" if os.name == "nt" else "nvidia-smi")
            program.write_text(f"#!/bin/sh\necho '{driver}'\n")
            program.chmod(0o755)
        monkeypatch.setenv("PATH", str(programs))
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        monkeypatch.setattr(time, "perf_counter", lambda: now() + clock[0])
        monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(by_provider))
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
        return asked

    return set_up


def working_device(name):
    return import_module("piddpm_runtime.models.devices").working_device(name)


@pytest.mark.parametrize(
    ("behaviours", "best"),
    [
        ({"tensorrt": "work", "cuda": "work"}, "cuda"),
        ({"cuda": "work", "driver": None}, "cpu"),
        ({"cuda": "fall back", "directml": "work"}, "directml"),
        ({"cuda": "crash"}, "cpu"),
        ({"coreml": "work"}, "coreml"),
        *(({"coreml": how}, "cpu") for how in ("round", "one shape", "nan", "crawl", "tie", "small memory")),
        ({"cuda": "crawl", "directml": "work"}, "directml"),
    ],
)
def test_auto_takes_the_best_device_that_really_works(machine, behaviours, best):
    asked = machine(**behaviours)
    assert working_device("auto") == best
    assert not any(DEVICES["tensorrt"].provider in providers for providers in asked)


@pytest.mark.parametrize(
    ("how", "cause"), [("fall back", "did not load"), ("crash", "no kernel image is available"), ("round", "differ")]
)
def test_a_named_device_that_fails_is_refused_with_its_cause(machine, how, cause):
    machine(cuda=how)
    with pytest.raises(InputError, match=cause):
        working_device("cuda")
    with pytest.raises(InputError, match="onnxruntime-directml"):
        working_device("directml")
    with pytest.raises(InputError, match="not known"):
        working_device("gpu")


def test_auto_tries_nothing_where_there_is_only_a_cpu(machine):
    asked = machine(driver=None, cuda="work")
    assert (working_device("auto"), asked) == ("cpu", [])


def test_a_slow_device_can_be_named_and_the_doctor_says_why_auto_leaves_it(machine, piddpm):
    machine(driver=None, coreml="crawl")
    assert working_device("coreml") == "coreml"
    done = piddpm("doctor")
    assert done.status == 0 and "uses cpu: coreml runs the network 0.44 times as fast" in done.out


def test_tensorrt_keeps_its_engines_and_cuda_keeps_full_precision(machine, tmp_path):
    asked = machine(tensorrt="work", cuda="work")
    assert working_device("tensorrt") == "tensorrt"
    assert asked[0]["TensorrtExecutionProvider"]["trt_engine_cache_path"] == str(tmp_path)
    assert asked[0]["CUDAExecutionProvider"]["use_tf32"] == "0"


def test_the_doctor_times_each_device_that_works(machine, piddpm):
    machine(cuda="work", tensorrt="fall back")
    done = piddpm("doctor")
    lines = dict(line.split(maxsplit=1) for line in done.out.splitlines())
    assert done.status == 0
    assert "CUDAExecutionProvider" in lines["providers"] and lines["auto"].startswith(
        "uses cuda: cuda runs the network 4 times"
    )
    assert [name for name in DEVICES if " ms " in lines[name]] == ["cuda", "cpu"]


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for nvidia-smi is a shell script")
@pytest.mark.parametrize(
    ("said", "libraries", "advice"),
    [
        ("Failed to initialize NVML", [], "reinstall the driver"),
        ("Driver Version: 535.1  CUDA Version: 12.2", [], "stops at CUDA 12"),
        ("CUDA Version: 13.0", [], "onnxruntime-gpu[cuda,cudnn]"),
        ("CUDA Version: 13.0", ["nvidia-cudnn-cu13"], "Turing"),
    ],
)
def test_the_doctor_explains_a_broken_cuda_install(machine, piddpm, monkeypatch, said, libraries, advice):
    machine(said, cuda="fall back")
    installed(monkeypatch, "onnxruntime-gpu", *libraries)
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
    done = piddpm("doctor")
    assert done.status == 1 and advice in done.out and "uses cpu" in done.out


def test_the_doctor_explains_two_packages_that_clash(machine, piddpm, monkeypatch):
    machine()
    installed(monkeypatch, "onnxruntime", "onnxruntime-gpu")
    done = piddpm("doctor")
    assert done.status == 1
    assert "`pip uninstall -y onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu`" in done.out
    assert "There is an NVIDIA driver" in done.out


@pytest.mark.parametrize("contents", ["raise ImportError('DLL load failed')", ""], ids=["broken", "emptied"])
def test_the_doctor_speaks_without_onnxruntime(tmp_path, contents):
    (tmp_path / "onnxruntime.py").write_text(contents)
    done = subprocess.run([sys.executable, "-m", "piddpm", "doctor"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "cannot be loaded" in done.stdout and "pip install onnxruntime" in done.stdout


def installed(monkeypatch, *names):
    versions = {name: [SimpleNamespace(version="1.0")] for name in names}
    monkeypatch.setattr(metadata, "distributions", lambda name=None: versions.get(name, []))
