import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import zarr
from distributed import Client

from piddpm_runtime import Microscope, restore
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff, ome_zarr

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
        assert piddpm("restore", "in.tif", "-o", output, "--preset=live").status == 0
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
    assert "finished before" in piddpm("restore", "in.tif", "-o", "out.ome.zarr", "--preset=live").out
    assert piddpm("restore", "in.tif", "-o", "out.ome.zarr", "--method", "wiener", "--overwrite").status == 0
    wanted = restore(pixels[1], Microscope(1.2, 520, 0.1), method="wiener")
    np.testing.assert_allclose(zarr.open("out.ome.zarr/0")[:, 1], wanted, rtol=1e-5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", "out.ome.zarr", "out.tif"]


def test_each_scene_and_channel_of_a_store_holds_its_own_result(piddpm, tmp_path, rng):
    channels = CHANNEL, replace(CHANNEL, name="Cy5", optics={"na": 1.2, "emission_nm": 670})
    scenes = [
        Scene(rng.poisson(80, (2, height, 30)), "CYX", channels, name=name, pixel_um=pixel_um)
        for name, height, pixel_um in (("A1", 20, 0.1), ("A2", 20, 0.08), ("B1", 40, 0.1))
    ]
    ome_tiff.write(tmp_path / "in.tif", scenes)
    piddpm("restore", "in.tif", "-o", "out.zarr")
    with open_image(tmp_path / "out.zarr") as results:
        for number, (scene, result) in enumerate(zip(scenes, results, strict=True)):
            optics = [Microscope(1.2, channel.optics["emission_nm"], scene.pixel_um) for channel in channels]
            wanted = list(map(restore, scene.pixels, optics))
            assert (result.name, result.pixel_um) == (scene.name, scene.pixel_um)
            np.testing.assert_allclose(whole(result), wanted, rtol=1e-5)
            np.testing.assert_allclose(zarr.open(f"out.zarr/{number}/0")[:], wanted, rtol=1e-5)


def test_a_folder_that_is_no_store_is_never_replaced(refused, tmp_path, rng):
    (tmp_path / "mine.zarr").mkdir()
    tifffile.imwrite("in.tif", rng.random((20, 20)))
    assert "never replaced" in refused("restore", "in.tif", "-o", "mine.zarr", "--overwrite")


@pytest.mark.skipif(sys.platform == "win32", reason="the file would not be sparse")
@pytest.mark.parametrize(("planes", "big"), [(15, False), (17, True)])
def test_a_tiff_beyond_4_gb_is_bigtiff(tmp_path, rng, planes, big):
    path, corner = tmp_path / "a.tif", rng.random((3, 5), np.float32)
    blank = ome_tiff.Blank((planes, 8192, 8192), np.dtype("float32"))
    with ome_tiff.create(path, [Scene(blank, "TYX", (CHANNEL,))]) as (array,):
        array[planes - 1, 8189:, 8187:] = corner
    with tifffile.TiffFile(path) as tiff:
        assert tiff.is_bigtiff == big
    np.testing.assert_array_equal(tifffile.memmap(path, page=planes - 1, mode="r")[-3:, -5:], corner)
    path.unlink()


def test_an_interrupted_store_is_unreadable_and_resumes(piddpm, tmp_path, rng, network):
    source = store(tmp_path / "in.zarr", rng.poisson(80, (5, 128, 128)).astype(np.uint16), "TYX")
    piddpm("restore", source, "-o", "whole.zarr", *FLAGS)
    network.runs = 0
    network.fail_at(13, KeyboardInterrupt)
    assert piddpm("restore", source, "-o", "out.zarr", *FLAGS, "--threads", 1).status == 130
    (unfinished,) = tmp_path.glob(".*.partial")
    assert not (tmp_path / "out.zarr").exists() and "multiscales" not in zarr.open_group(unfinished, mode="r").attrs
    assert piddpm("restore", source, "-o", "out.zarr", *FLAGS, "--threads", 1).status == 0
    assert network.runs == 20 + 1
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
    source = store(tmp_path / "in.zarr", rng.poisson(80, (4, 4, 190, 190)).astype(np.uint16), "TZYX", z_step_um=0.4)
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

    bright = tmp_path / "bright.tif"
    series = rng.poisson(80, (2, 2, 100, 70)).astype(np.float32) * 2000
    ome_tiff.write(bright, [Scene(pixels, "TYX", (CHANNEL,), pixel_um=0.1) for pixels in series])
    for output, where in {"one16.zarr": (), "many16.zarr": ("--scheduler", address)}.items():
        assert "scaled to fit" in piddpm("restore", bright, "-o", output, *FLAGS, "--dtype=uint16", *where).out
    for scene in "01":
        np.testing.assert_array_equal(zarr.open(f"many16.zarr/{scene}/0")[:], zarr.open(f"one16.zarr/{scene}/0")[:])

    (tmp_path / "files").mkdir()
    for name in "abc":
        tifffile.imwrite(f"files/{name}.tif", rng.poisson(80, (50, 50)).astype(np.uint16))
    assert piddpm("restore", "files", "-o", "there", "--scheduler", address).status == 0
    piddpm("restore", "files", "-o", "here")
    for name in "abc":
        np.testing.assert_array_equal(*(tifffile.imread(f"{place}/{name}.ome.tif") for place in ("here", "there")))
