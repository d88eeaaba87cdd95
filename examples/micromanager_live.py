"""Restore a two-channel time-lapse while it is acquired: python examples/micromanager_live.py FOLDER

The camera is simulated. On a real microscope, `core` is a CMMCorePlus with your configuration loaded.
"""

import sys
from pathlib import Path

import numpy as np
from pymmcore_plus.experimental.unicore import SimpleCameraDevice, UniMMCore
from useq import MDASequence

from piddpm_runtime import Microscope, simulate
from piddpm_runtime.integrations.micromanager import LiveRestorer
from piddpm_runtime.specimens import specimen


class SimulatedCamera(SimpleCameraDevice):
    """Shows the given frames in turn."""

    def __init__(self, frames: list[np.ndarray]) -> None:
        super().__init__()
        self.frames, self.snapped, self.exposure_ms = frames, 0, 1.0

    def get_exposure(self) -> float:
        return self.exposure_ms

    def set_exposure(self, exposure: float) -> None:
        self.exposure_ms = exposure

    def sensor_shape(self) -> tuple[int, ...]:
        return self.frames[0].shape

    def dtype(self) -> np.dtype:
        return self.frames[0].dtype

    def snap(self, buffer: np.ndarray) -> dict:
        buffer[:] = self.frames[self.snapped % len(self.frames)]
        self.snapped += 1
        return {}


def simulated_core(frames: list[np.ndarray], pixel_um: float = 0.065) -> UniMMCore:
    core = UniMMCore()
    core.loadPyDevice("Camera", SimulatedCamera(frames))
    core.initializeDevice("Camera")
    core.setCameraDevice("Camera")
    for channel in ("DAPI", "GFP"):
        core.defineConfig("Channel", channel)
    core.setAutoShutter(False)
    core.definePixelSizeConfig("100x", "Core", "AutoShutter", "0")
    core.setPixelSizeUm("100x", pixel_um)
    return core


def main(folder: Path) -> None:
    objects = {460: specimen(256, np.random.default_rng(0)), 520: specimen(256, np.random.default_rng(1), "filaments")}
    frames = [simulate(truth, Microscope(1.4, nm, 0.065), 300)[0] for nm, truth in objects.items()]
    core = simulated_core([frame.astype(np.uint16) for frame in frames])

    handler = LiveRestorer(
        {"na": 1.4},  # The pixel size comes with each frame.
        channels={"DAPI": {"emission_nm": 460}, "GFP": {"emission_nm": 520}},
        folder=folder / "restored",
        on_result=lambda result: print(result.channel, result.index, "->", result.path),
    )
    sequence = MDASequence(channels=["DAPI", "GFP"], time_plan={"interval": 0.1, "loops": 3})
    core.run_mda(sequence, output=[folder / "raw.ome.zarr", handler], block=True)
    handler.wait()
    print(handler.summary())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
