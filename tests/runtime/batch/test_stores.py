import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import tifffile
import zarr
from distributed import Client

from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff, ome_zarr
from piddpm_runtime.tiles.plan import Plan

CHANNEL = Channel("GFP", (0, 255, 0), "widefield", {"na": 1.2, "emission_nm": 520})
FLAGS = ("--na", "1.2", "--emission", "520", "--tile", "64")


def store(path, pixels, axes, **known):
    scene = Scene(pixels, axes, (CHANNEL,), pixel_um=0.1, **known)
    with ome_zarr.create(path, [scene], [(100, 100)], "job", 1) as (array,):
        for index in np.ndindex(pixels.shape[:-2]):
            array[*index, :, :] = pixels[index]
    return path


def test_a_store_holds_the_tiffs_pixels_and_a_pyramid(piddpm, tmp_path, rng):
    pixels = rng.poisson(80, (2, 2, 530, 301)).astype(np.float32)
    ome_tiff.write(tmp_path / "in.tif", [Scene(pixels, "CTYX", (CHANNEL,) * 2, pixel_um=0.1, time_step_s=3)])
    for output in ("out.tif", "out.ome.zarr"):
        assert piddpm("restore", "in.tif", "-o", output).status == 0
    group = zarr.open_group("out.ome.zarr", mode="r")
    np.testing.assert_array_equal(group["0"][:], tifffile.imread("out.tif").swapaxes(0, 1))
    np.testing.assert_allclose(
        group["1"][1, 0, :, :150], group["0"][1, 0, :, :300].reshape(265, 2, 150, 2).mean((1, 3)), rtol=1e-6
    )
    (multiscale,) = group.attrs["multiscales"]
    assert [level["coordinateTransformations"][0]["scale"] for level in multiscale["datasets"]] == [
        [3, 1, s, s] for s in (0.1, 0.2, 0.4)
    ]
    with open_image(tmp_path / "out.ome.zarr") as (scene,):
        assert (scene.axes, scene.pixel_um, scene.channels[1].colour) == ("TCYX", 0.1, (0, 255, 0))
    assert "finished before" in piddpm("restore", "in.tif", "-o", "out.ome.zarr").out
    assert piddpm("restore", "in.tif", "-o", "out.ome.zarr", "--method", "wiener", "--overwrite").status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", "out.ome.zarr", "out.tif"]


def test_several_scenes_share_a_store(piddpm, tmp_path, rng):
    ome_tiff.write(
        tmp_path / "in.tif", [Scene(rng.poisson(80, (n, 30)), "YX", (CHANNEL,), pixel_um=0.1) for n in (20, 40)]
    )
    piddpm("restore", "in.tif", "-o", "out.zarr")
    with open_image(tmp_path / "out.zarr") as scenes:
        assert [scene.pixels.shape for scene in scenes] == [(20, 30), (40, 30)]


def test_a_folder_that_is_no_store_is_never_replaced(refused, tmp_path, rng):
    (tmp_path / "mine.zarr").mkdir()
    tifffile.imwrite("in.tif", rng.random((20, 20)))
    assert "never replaced" in refused("restore", "in.tif", "-o", "mine.zarr", "--overwrite")


def test_a_large_tiff_is_bigtiff(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(ome_tiff, "CLASSIC_BYTES", 1000)
    pixels = rng.random((3, 20, 20), np.float32)
    ome_tiff.write(tmp_path / "a.tif", [Scene(pixels, "TYX", (CHANNEL,))])
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.is_bigtiff and np.array_equal(tiff.asarray(), pixels)


def test_an_interrupted_store_is_unreadable_and_resumes(piddpm, tmp_path, rng, monkeypatch):
    source = store(tmp_path / "in.zarr", rng.poisson(80, (5, 128, 128)).astype(np.uint16), "TYX")
    piddpm("restore", source, "-o", "whole.zarr", *FLAGS)
    calls, restore = [], Plan.restore

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 13:
            raise KeyboardInterrupt
        return restore(*arguments)

    monkeypatch.setattr(Plan, "restore", counted)
    assert piddpm("restore", source, "-o", "out.zarr", *FLAGS, "--threads", 1).status == 130
    (unfinished,) = tmp_path.glob(".*.partial")
    assert not (tmp_path / "out.zarr").exists() and "multiscales" not in zarr.open_group(unfinished, mode="r").attrs
    assert piddpm("restore", source, "-o", "out.zarr", *FLAGS, "--threads", 1).status == 0
    assert len(calls) == 20 + 1
    np.testing.assert_array_equal(zarr.open("out.zarr/0")[:], zarr.open("whole.zarr/0")[:])


@pytest.fixture
def cluster(tmp_path_factory):
    """A real scheduler and two worker processes, started as the manual says."""
    folder = tmp_path_factory.mktemp("cluster")
    shared = [
        "--scheduler-file",
        "scheduler.json",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    with ExitStack() as stack:
        processes = []
        for command in commands:
            arguments = [sys.executable, "-m", "dask", *command, *shared]
            processes.append(stack.enter_context(subprocess.Popen(arguments, cwd=folder, stderr=subprocess.DEVNULL)))
            stack.callback(processes[-1].kill)
        with Client(scheduler_file=folder / "scheduler.json", set_as_default=False, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield address, processes[1:]


def test_a_cluster_gives_the_same_result_even_if_a_worker_is_killed(piddpm, cluster, tmp_path, rng):
    address, workers = cluster
    source = store(tmp_path / "in.zarr", rng.poisson(80, (6, 4, 190, 190)).astype(np.uint16), "TZYX", z_step_um=0.4)
    piddpm("restore", source, "-o", "one.zarr", *FLAGS, "--uncertainty")
    arguments = ["restore", "in.zarr", "-o", "many.zarr", *FLAGS, "--uncertainty", "--scheduler", address]
    with subprocess.Popen([sys.executable, "-m", "piddpm", *arguments]) as run:
        while len(list(tmp_path.glob(".*.partial/finished/0/*"))) < 12 and run.poll() is None:
            time.sleep(0.01)
        assert run.poll() is None
        workers[0].kill()
    assert run.returncode == 0
    for layer in ("", ".std"):
        np.testing.assert_array_equal(zarr.open(f"many{layer}.zarr/0")[:], zarr.open(f"one{layer}.zarr/0")[:])

    bright = store(tmp_path / "bright.zarr", rng.poisson(80, (2, 100, 100)).astype(np.float32) * 2000, "TYX")
    for output, where in {"one16.zarr": (), "many16.zarr": ("--scheduler", address)}.items():
        assert "scaled to fit" in piddpm("restore", bright, "-o", output, *FLAGS, "--dtype=uint16", *where).out
    np.testing.assert_array_equal(zarr.open("many16.zarr/0")[:], zarr.open("one16.zarr/0")[:])

    (tmp_path / "files").mkdir()
    for name in "abc":
        tifffile.imwrite(f"files/{name}.tif", rng.poisson(80, (50, 50)).astype(np.uint16))
    assert piddpm("restore", "files", "-o", "there", "--scheduler", address).status == 0
    piddpm("restore", "files", "-o", "here")
    np.testing.assert_array_equal(*(tifffile.imread(f"{place}/b.ome.tif") for place in ("here", "there")))
