import csv
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import zarr
from scipy import ndimage

from piddpm_runtime.batch.outputs.resuming import job_name
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.lightfield import Dictionary, Reconstructor, examples

QUICK = ["--method=richardson-lucy", "--iterations=6", "--threads=1"]


@pytest.fixture
def frames(project, ball, tmp_path, rng):
    """Eleven frames, 0.5 s apart, in which a ball at z = 10 µm flashes once over a haze."""
    volumes = np.stack([200 + ball(3, 20, 40) * (6000 if time == 7 else 1000) for time in range(11)])
    frames = (100 + rng.poisson(project(volumes))).astype(np.uint16)
    tifffile.imwrite(tmp_path / "frames µ.tif", frames, imagej=True, metadata={"axes": "TYX", "finterval": 0.5})
    return frames


@pytest.fixture
def command(frames, optics_file):
    return ["lightfield", "reconstruct", "frames µ.tif", "--optics", optics_file, "--depths=-20:20:10"]


def read(path):
    with open_image(path) as (scene,):
        return scene, whole(scene)


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["out.ome.tif", "out.ome.zarr"])
def test_from_frames_to_traces(piddpm, command, frames, calibration, voxels, tmp_path, name):
    assert piddpm(*command, *QUICK, "--offset=100", "-o", name).status == 0
    scene, volumes = read(tmp_path / name)
    assert (scene.axes, scene.z_step_um, scene.pixel_um, scene.time_step_s) == ("TZYX", 10, 0.875, 0.5)
    expected = Reconstructor(calibration, voxels, method="richardson-lucy", iterations=6)(frames)
    np.testing.assert_allclose(volumes, expected, rtol=1e-3)
    assert {path.name for path in tmp_path.glob("*.png")} == {"out.depth.png", "out.grid.png"}

    assert piddpm("lightfield", "summarize", name, "-o", "summary", "--cell-diameter=10", "--threshold=0.5").status == 0
    (cell,), rows = table(tmp_path / "summary" / "cells.csv"), table(tmp_path / "summary" / "traces.csv")
    assert [float(cell[key]) for key in ("z_um", "y_um", "x_um")] == pytest.approx([10, 17.5, 35], abs=1)
    assert max(rows, key=lambda row: float(row["cell_1"]))["time_s"] == "3.5"
    std = read(tmp_path / "summary" / "std.ome.tif")[1]
    assert np.unravel_index(std.argmax(), volumes.shape[1:]) == pytest.approx((3, 20, 40), abs=2)


def test_a_folder_is_read_in_the_order_of_its_numbers_with_a_stored_calibration(piddpm, command, frames, tmp_path):
    (tmp_path / "run").mkdir()
    for time, frame in enumerate(frames):
        tifffile.imwrite(tmp_path / "run" / f"t{time}.tif", frame)
    assert piddpm("lightfield", "calibrate", *command[2:5], "-o", "camera.npz").status == 0
    assert piddpm(*command, *QUICK, "-o", "file.tif").status == 0
    assert piddpm(*command[:2], "run", *command[3:], *QUICK, "--calibration=camera.npz", "-o", "out").status == 0
    np.testing.assert_array_equal(read(tmp_path / "out" / "run.ome.tif")[1], read(tmp_path / "file.tif")[1])


@pytest.mark.parametrize("name", ["out.ome.tif", "out.ome.zarr"])
def test_what_is_left_out_is_counted_and_is_no_activity(piddpm, command, frames, tmp_path, name):
    frames[[2, 3, 4]], frames[9, :, :35] = 0, 0
    frames[5, 80, 90:93] = 30_000
    frames[5:, 70, 60], frames[:2, 70, 60] = 20_000, 20_000
    tifffile.imwrite(tmp_path / "frames µ.tif", frames, imagej=True, metadata={"axes": "TYX"})
    said = piddpm(*command, *QUICK, "-o", name).out
    for line in ("3 frame(s) are blank", "3,430 pixel(s) hold no", " 1 hot pixel(s) are", " 3 hot pixel(s) or"):
        assert line in said
    said = piddpm("lightfield", "summarize", name, "-o", "summary", "--cell-diameter=10", "--threshold=0.3").out
    assert "Found 1 active" in said
    assert "3 blank volume(s)" in said
    trace = np.array([float(row["cell_1"]) for row in table(tmp_path / "summary" / "traces.csv")])
    assert np.flatnonzero(np.isnan(trace)).tolist() == [2, 3, 4]
    assert np.abs(trace[[0, 1, 5, 6, 8, 10]]).max() < 0.1


def test_a_folder_that_is_not_one_whole_series_is_questioned(piddpm, refused, command, frames, tmp_path, caplog):
    (tmp_path / "run").mkdir()
    for time in (0, 1, 2, 4):
        tifffile.imwrite(tmp_path / "run" / f"t{time}.tif", frames[time])
    (tmp_path / "run" / "t5.oir").write_bytes(bytes(100))
    command = [*command[:2], "run", *command[3:], *QUICK, "--overwrite", "-o", "out.tif"]
    run = piddpm(*command)
    assert "t4.tif" in run.out
    assert "t5.oir" in run.err + caplog.text
    (tmp_path / "run" / "t5.oir").unlink()
    tifffile.imwrite(tmp_path / "run" / "white.tif", frames[0])
    assert "white.tif" in piddpm(*command).out
    assert "among the frames" in refused(*command, "--white=run/white.tif")
    assert "inside an input" in refused(*command, "-o", "run/out.tif")
    assert "inside an input" in refused("lightfield", "calibrate", *command[2:5], "-o", "run/camera.npz")


def test_a_training_series_gives_its_best_stack_without_padding_or_hot_pixels(optics, voxels, ball, tmp_path, rng):
    def loaded(stacks):
        scene = Scene(stacks.astype(np.float32), "TZYX", (Channel(),), pixel_um=0.875, z_step_um=10)
        ome_tiff.write(tmp_path / "cells.tif", [scene])
        (volume,) = examples.training_volumes([tmp_path / "cells.tif"], optics, voxels)
        return volume

    stack = 100 + rng.poisson(2 + 900 * ndimage.gaussian_filter(ball(2, 20, 20), (0, 1, 1)))
    flawed = np.stack([0 * stack, stack]).astype(float)
    flawed[1, :, :, -12:], flawed[1, 0, 5, 5], flawed[1, :, 40, 30] = 0, np.nan, 9000
    np.testing.assert_allclose(loaded(flawed), loaded(np.stack([stack, stack])), atol=10)


def test_the_first_run_trains_and_the_next_uses_the_cache(piddpm, command, tmp_path):
    runs = [piddpm(*command, "--depths=0:0:10", "--iterations=2", "-o", name) for name in ("a.tif", "b.tif")]
    assert ["Training" in run.out for run in runs] == [True, False]
    np.testing.assert_array_equal(read(tmp_path / "a.tif")[1], read(tmp_path / "b.tif")[1])


def test_training_on_the_users_stacks(piddpm, refused, command, ball, tmp_path):
    stack = 100 + 900 * np.repeat(ball(2, 20, 20) + ball(1, 40, 40), 2, axis=0)
    ome_tiff.write(tmp_path / "cells.tif", [Scene(stack, "ZYX", (Channel(),), pixel_um=0.5, z_step_um=5)])
    train = ["lightfield", "train", *command[3:], "--examples=3", "--iterations=3", "--atoms=8"]
    assert "z step" in refused(*train, "frames µ.tif", "-o", "mine.npz")
    assert piddpm(*train, "cells.tif", "-o", "mine.npz").status == 0
    assert [len(pair.low) for pair in Dictionary.load(tmp_path / "mine.npz").pairs] == [8] * 5
    assert piddpm(*command, "--dictionary=mine.npz", "-o", "out.tif").status == 0
    assert "step_um 10, not 5" in refused(*command, "--depths=-20:20:5", "--dictionary=mine.npz", "-o", "other.tif")


@pytest.fixture
def disk(monkeypatch):
    """Counts the planes that are written to stores. Ctrl-C comes with the one whose number is `stop_at`."""
    disk, write = SimpleNamespace(planes=0, stop_at=None), zarr.Array.__setitem__

    def counted(array, key, plane):
        disk.planes += 1
        if disk.planes == disk.stop_at:
            disk.planes, disk.stop_at = 0, None
            raise KeyboardInterrupt
        write(array, key, plane)

    monkeypatch.setattr(zarr.Array, "__setitem__", counted)
    return disk


@pytest.mark.parametrize("change", ["--iterations=5", "--offset=90", "frames"])
def test_a_store_that_another_job_began_is_begun_again(piddpm, command, frames, disk, tmp_path, change):
    command, disk.stop_at = [*command, *QUICK, "--offset=100", "-o", "out.zarr"], 23
    assert piddpm(*command).status == 130
    if change == "frames":
        tifffile.imwrite(tmp_path / "frames µ.tif", frames[::-1])
    else:
        command.append(change)
    assert piddpm(*command).status == 0
    assert disk.planes == 11 * 5
    assert not list(tmp_path.glob(".*"))


def test_another_revision_of_the_algorithm_is_another_job(piddpm, command, tmp_path):
    assert piddpm(*command, *QUICK, "-o", "out.tif").status == 0
    record = read(tmp_path / "out.tif")[0].record
    assert job_name(record) == job_name(dict(record)) != job_name(record | {"revision": record["revision"] + 1})


@pytest.mark.parametrize(("depths", "slices"), [("-20:20:10", 5), ("0:0:10", 1)])
def test_an_interrupted_store_goes_on_from_where_it_stopped(piddpm, command, frames, disk, tmp_path, depths, slices):
    frames[[1, 9]] = 0
    tifffile.imwrite(tmp_path / "frames µ.tif", frames)
    command, disk.stop_at = [*command, *QUICK, f"--depths={depths}"], 9 * slices  # The ninth volume's last plane.
    assert piddpm(*command, "-o", "out.zarr").status == 130
    assert not (tmp_path / "out.zarr").exists()
    assert "2 frame(s) are blank" in piddpm(*command, "-o", "out.zarr").out
    assert disk.planes == 3 * slices
    assert piddpm(*command, "-o", "whole.tif").status == 0
    np.testing.assert_array_equal(read(tmp_path / "out.zarr")[1], read(tmp_path / "whole.tif")[1])
    assert (tmp_path / "out.depth.png").read_bytes() == (tmp_path / "whole.depth.png").read_bytes()


def test_a_cluster_gives_the_same_volumes(piddpm, command, frames, dictionary, tmp_path):
    frames[2], frames[3, :, :20] = 0, 0
    tifffile.imwrite(tmp_path / "frames µ.tif", frames)
    distributed = pytest.importorskip("distributed")
    dictionary.save(tmp_path / "d.npz")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "protocol": "tcp://"}
    with distributed.LocalCluster(processes=False, dashboard_address="127.0.0.1:0", **settings) as cluster:
        run = piddpm(*command, "--dictionary=d.npz", "--scheduler", cluster.scheduler_address, "-o", "a.zarr")
    assert "1 frame(s) are blank" in run.out
    assert piddpm(*command, "--dictionary=d.npz", "-o", "b.tif").status == 0
    np.testing.assert_allclose(read(tmp_path / "a.zarr")[1], read(tmp_path / "b.tif")[1], rtol=0.01, atol=0.1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--depths=5"], "FIRST:LAST:STEP"),
        (["--depths=-900:900:100"], "spreads"),
        (["--white=small.tif"], "white image has"),
        (["--dark=small.tif"], "dark frame has"),
        (["--white=absent.tif"], "does not exist"),
        (["--calibration=small.tif"], "not a light-field calibration"),
        (["--calibration=c.npz", "--offset=3"], "takes the place"),
        (["--iterations=0"], "iterations"),
        (["--offset=nan"], "offset"),
        (["--voxels-per-lenslet=1"], "2 to 17"),
        (["-o", "small.tif"], "already exists"),
        (["-o", "frames µ.tif", "--overwrite"], "replace an input"),
        (["-o", "out.png"], "must end in"),
        (["-o", "small.tif/out.tif"], "not a folder"),
    ],
)
def test_bad_input_is_refused_before_any_training(refused, command, tmp_path, flags, cause):
    tifffile.imwrite(tmp_path / "small.tif", np.zeros((50, 50), np.uint16))
    assert cause in refused(*command, "-o", "out.tif", *flags)


def test_bad_frames_leave_nothing_behind(refused, command, frames, tmp_path):
    tifffile.imwrite(tmp_path / "frames µ.tif", frames * np.float32("nan"))
    for name in ("out.tif", "out.zarr"):
        assert "No pixel" in refused(*command, *QUICK, "-o", name)
    tifffile.imwrite(tmp_path / "frames µ.tif", frames[:2], imagej=True, metadata={"axes": "CYX"})
    assert "--channel" in refused(*command, "-o", "out.tif")
    assert "time series" in refused("lightfield", "summarize", "frames µ.tif", "-o", "summary")
