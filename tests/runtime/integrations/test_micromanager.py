import os
import runpy
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import zarr

from piddpm_runtime import InputError, Microscope, restore
from piddpm_runtime.integrations.micromanager import LiveRestorer
from piddpm_runtime.io.readers import open_image

os.environ["PYTEST_RUNNING"] = "1"  # Or pymmcore-plus keeps a log in the user's folder.
unicore = pytest.importorskip("pymmcore_plus.experimental.unicore")
useq = pytest.importorskip("useq")
example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "examples" / "micromanager_live.py")))

OPTICS = {"na": 1.4, "emission_nm": 520}


class Focus(unicore.StageDevice):
    height_um = 0.0

    def set_position_um(self, height_um):
        self.height_um = height_um

    def get_position_um(self):
        return self.height_um

    home = stop = set_origin = lambda self: None


@pytest.fixture
def frames(rng):
    return rng.poisson(80, (40, 32, 32)).astype(np.uint16)


@pytest.fixture
def core(frames):
    core = example.simulated_core(list(frames))
    core.loadPyDevice("Focus", Focus())
    core.initializeDevice("Focus")
    core.setFocusDevice("Focus")
    core.mda.engine.restore_initial_state = False
    return core


@pytest.fixture
def held(network):
    """No tile is restored until `go` is set."""
    gate = SimpleNamespace(go=Event(), reached=Event())
    network.before = lambda number: (gate.reached.set(), gate.go.wait(60))
    yield gate
    gate.go.set()


def series(loops, **plans):
    return useq.MDASequence(time_plan={"interval": 0, "loops": loops}, **plans)


def acquire(core, sequence, *arguments, **keywords):
    results = []
    handler = LiveRestorer(*arguments, on_result=results.append, every_frame=True, **keywords)
    core.mda.run(sequence, output=handler)
    handler.wait()
    return handler, results


def test_the_example_saves_raw_frames_and_results(tmp_path):
    example.main(tmp_path)
    raw = zarr.open_array(tmp_path / "raw.ome.zarr" / "0")[:]
    assert raw.shape == (3, 2, 256, 256) and len(list(tmp_path.glob("restored/run1/*.ome.tif"))) == 6
    for t, c in np.ndindex(3, 2):
        (path,) = tmp_path.glob(f"restored/run1/*_t{t}_c{c}.ome.tif")
        with open_image(path) as (scene,):
            optics = Microscope(1.4, scene.channels[0].optics["emission_nm"], scene.pixel_um)
        np.testing.assert_allclose(tifffile.imread(path), restore(raw[t, c], optics, preset="live"), rtol=1e-4)


def test_each_channel_has_its_own_optics_and_the_frames_pixel_size(core, frames, scope, tmp_path):
    core.defineConfig("Channel", "DIC")
    channels = {"DAPI": {"emission": 460}, "DIC": None}
    sequence = series(2, channels=["DAPI", "GFP", "DIC"])
    handler, results = acquire(core, sequence, OPTICS, channels=channels, folder=tmp_path, uncertainty=True)
    assert [(result.index["t"], result.channel) for result in results] == [
        (t, c) for t in (0, 1) for c in ("DAPI", "GFP")
    ]
    for result, frame, nm in zip(results, frames[[0, 1, 3, 4]], (460, 520) * 2, strict=True):
        np.testing.assert_allclose(
            result.image, restore(frame, replace(scope, emission_nm=nm), preset="live"), rtol=1e-4
        )
        np.testing.assert_array_equal(tifffile.imread(result.path), result.image)
        np.testing.assert_array_equal(tifffile.imread(str(result.path).replace(".ome", ".std.ome")), result.std)
    with open_image(results[0].path) as (scene,):
        assert (scene.pixel_um, scene.channels[0].name, scene.channels[0].optics["emission_nm"]) == (0.065, "DAPI", 460)
    assert handler.latest["GFP"] is results[-1] and not handler.skipped
    assert acquire(core, series(1), OPTICS, folder=tmp_path)[1][0].path.parent == tmp_path / "run2"


@pytest.mark.parametrize("order", ["cz", "zc"])
def test_a_z_stack_is_restored_in_3d(core, frames, scope, order):
    channels = ["DAPI", "GFP", {"config": "GFP", "do_stack": False}]
    sequence = useq.MDASequence(channels=channels, z_plan={"range": 0.6, "step": 0.2}, axis_order=order)
    raw = [frames[[number for number, event in enumerate(sequence) if event.index["c"] == c]] for c in range(3)]
    results = {result.index["c"]: result.image for result in acquire(core, sequence, OPTICS)[1]}
    for c in (0, 1):
        np.testing.assert_allclose(results[c], restore(raw[c], replace(scope, z_step_um=0.2), preset="live"), rtol=1e-4)
    np.testing.assert_allclose(results[2], restore(raw[2][0], scope, preset="live"), rtol=1e-4)
    assert len(acquire(core, sequence, OPTICS, stacks=False)[1]) == 9


def test_a_stack_that_is_cut_short_and_events_without_a_sequence_are_restored(core, frames, scope):
    events = list(useq.MDASequence(z_plan={"range": 1, "step": 0.2}))[:3]
    results = acquire(core, iter([useq.MDAEvent(), useq.MDAEvent(), *events]), OPTICS)[1]
    for result, raw in zip(results, (frames[0], frames[1], frames[2:5]), strict=True):
        np.testing.assert_allclose(result.image, restore(raw, replace(scope, z_step_um=0.2), preset="live"), rtol=1e-4)


@pytest.mark.parametrize("every_frame", [False, True])
def test_a_stuck_restoration_costs_no_raw_frame_and_every_skip_is_logged(
    core, frames, held, tmp_path, caplog, every_frame
):
    handler = LiveRestorer(OPTICS, every_frame=every_frame, memory_mb=0.03)  # Five frames.
    handler.frameReady(frames[0], useq.MDAEvent(channel="DAPI"))
    held.reached.wait()
    core.mda.run(series(20, channels=["DAPI", "GFP"]), output=[tmp_path / "raw.ome.zarr", handler])
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "raw.ome.zarr" / "0")[:].reshape(frames.shape), frames)
    assert handler.restored == 0 and not handler.wait(0)
    held.go.set()
    handler.wait()
    assert handler.restored == (6 if every_frame else 3)
    assert len({tuple(skip.index.values()) for skip in handler.skipped}) == 41 - handler.restored
    assert [result.index["t"] for result in handler.latest.values()] == [19, 19]
    assert f"Skipped {41 - handler.restored}" in caplog.text


def test_memory_is_bounded_and_the_cameras_buffer_is_its_own(held, scope, rng):
    handler, buffer = LiveRestorer(scope, every_frame=True, memory_mb=1), rng.poisson(80, (128, 128)).astype(np.uint16)
    handler.frameReady(buffer)
    held.reached.wait()
    tracemalloc.start()
    for _ in range(1000):
        handler.frameReady(buffer)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 2**20
    handler.cancel()
    raw = buffer.copy()
    handler.frameReady(buffer)
    np.testing.assert_array_equal(buffer, raw)
    buffer[:] = 0
    held.go.set()
    handler.wait()
    assert (handler.restored, handler.skip_counts.total()) == (1, 1001)
    np.testing.assert_allclose(handler.latest[""].image, restore(raw, scope, preset="live"), rtol=1e-4)


def test_bad_frames_and_a_failing_callback_stop_nothing(frames, scope, caplog):
    handler = LiveRestorer(scope, every_frame=True, on_result=lambda result: 1 / 0)
    for frame in (np.zeros((8, 8, 3)), None, frames[0], frames[1], np.full((8, 8), np.nan)):
        handler.frameReady(frame)
    handler.wait()
    assert (handler.restored, len(handler.skipped)) == (3, 2)
    assert "monochrome" in handler.summary() and "ZeroDivision" in caplog.text
    assert np.isnan(handler.latest[""].image).all() and "no measurement" in caplog.text


def test_results_leave_the_disk_to_the_raw_frames(core, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**29))
    handler = acquire(core, series(2), OPTICS, folder=tmp_path)[0]
    assert "Skipped 2: the disk" in handler.summary() and not list(tmp_path.iterdir())


def test_an_uncalibrated_camera_gets_an_estimate_and_one_line(frames, caplog):
    assert len(acquire(example.simulated_core(list(frames), pixel_um=1), series(3), OPTICS)[1]) == 3
    assert caplog.text.count("The blur was estimated") == 1


@pytest.mark.parametrize("optics", [{"emission": 0.52}, {"nA ": 1.4}, {"emission": [460, 520]}])
def test_wrong_optics_are_refused_before_the_acquisition(optics):
    with pytest.raises(InputError):
        LiveRestorer(optics)
