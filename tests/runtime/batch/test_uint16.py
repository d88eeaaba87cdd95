from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from piddpm_runtime.batch.outputs.quantising import Scaling, Span, in_counts
from piddpm_runtime.evaluation import evaluate
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff

COUNTS = st.floats(-3, 3, width=32) | st.floats(65530, 65540, width=32) | st.floats(-(2.0**40), 2.0**40, width=32)


def read(path):
    """The stored values, the counts that they stand for, and each channel's scaling."""
    with open_image(Path(path)) as (scene,):
        return whole(scene), in_counts(scene), [channel.get("uint16") for channel in scene.record["channels"]]


@pytest.fixture
def restore(piddpm, optics_flags, filaments):
    """Two frames of three channels: one that fits, one that does not in its second frame, and one below zero."""
    image = filaments[0][:80, :72]
    frames = [[image, 20 * image, image - 300], [image, 900 * image, image - 300]]
    ome_tiff.write(Path("in.tif"), [Scene(np.array(frames), "TCYX", (Channel(),) * 3)])
    return lambda output, *more: piddpm("restore", "in.tif", "-o", output, "--tile=48", *optics_flags, *more)


@settings(max_examples=500)
@given(st.lists(COUNTS | st.just(np.nan), min_size=1, max_size=4))
def test_every_count_comes_back_within_half_a_level(values):
    counts = np.array(values, np.float32)
    scaling = Scaling.fitting(Span.of(counts))
    np.testing.assert_allclose(scaling.counts(scaling.stored(counts)), counts, rtol=0, atol=0.5001 * scaling.scale)


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
def test_each_channel_is_stored_as_it_is_or_with_one_recorded_scale(restore, suffix):
    restore("float.tif")
    lines = restore(f"out.{suffix}", "--dtype=uint16").out.splitlines()
    (stored, counts, scalings), wanted = read(f"out.{suffix}"), tifffile.imread("float.tif")
    assert stored.dtype == np.uint16 and wanted[:, 1].max() > 65535 and wanted[:, 2].min() < -1
    np.testing.assert_array_equal(stored[:, 0], np.rint(wanted[:, 0]))
    assert [(each["scale"] > 1, each["offset"] < 0) for each in scalings] == [(0, 0), (1, 0), (0, 1)]
    assert stored[:, 1].max() > 65000
    for channel, scaling in enumerate(scalings):
        np.testing.assert_allclose(counts[:, channel], wanted[:, channel], rtol=0, atol=0.501 * scaling["scale"])
    said = [line for line in lines if "scaled" in line]
    assert len(said) == 2 and "channel 1" in said[0] and f"x {scalings[1]['scale']}" in said[0]
    assert sorted(path.name for path in Path().iterdir()) == ["float.tif", "in.tif", f"out.{suffix}"]
    assert evaluate(Path(f"out.{suffix}"), Path("float.tif"))["out"]["nrmse"] < 1e-5


def test_a_plane_of_several_megapixels_is_scaled_by_all_of_its_rows(piddpm):
    pixels = np.arange(1500 * 1500, dtype=np.float32).reshape(1500, 1500) / 20
    ome_tiff.write(Path("in.tif"), [Scene(pixels, "YX", (Channel(instrument="transmitted light"),))])
    piddpm("restore", "in.tif", "-o", "out.tif", "--dtype=uint16")
    _, counts, (scaling,) = read("out.tif")
    assert scaling["scale"] == 1.72
    np.testing.assert_allclose(counts, pixels, rtol=0, atol=0.501 * 1.72)


def test_draws_share_the_scale_and_deviations_stay_in_counts(restore):
    more = "--channels=1", "--samples=2", "--steps=2", "--save-draws", "--uncertainty"
    restore("float.tif", *more)
    restore("out.tif", "--dtype=uint16", *more)
    (scaling,) = read("out.tif")[2]
    for layer in ("draw1", "draw2"):
        _, counts, scalings = read(f"out.{layer}.tif")
        assert scalings == [scaling]
        np.testing.assert_allclose(counts, read(f"float.{layer}.tif")[0], rtol=0, atol=0.501 * scaling["scale"])
    for layer in ("std", "spread"):
        np.testing.assert_array_equal(read(f"out.{layer}.tif")[0], read(f"float.{layer}.tif")[0])


def test_positions_share_a_channels_scale(piddpm, filaments):
    ome_tiff.write(Path("in.tif"), [Scene(filaments[0] * gain, "YX", (Channel(),)) for gain in (20, 400)])
    piddpm("restore", "in.tif", "-o", "out.tif", "--dtype=uint16", "--method=wiener")
    with open_image(Path("out.tif")) as scenes:
        dim, bright = (whole(scene).mean() for scene in scenes)
    assert bright / dim == pytest.approx(20, rel=0.01)


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
def test_nan_is_stored_as_a_recorded_value_that_no_count_has(piddpm, rng, suffix):
    pixels = rng.poisson(2, (40, 40)).astype(np.float32)
    pixels[5:9, 7] = np.nan
    ome_tiff.write(Path("in.tif"), [Scene(pixels, "YX", (Channel(),))])
    piddpm("restore", "in.tif", "-o", "float.tif")
    assert "stored as 0" in piddpm("restore", "in.tif", "-o", f"out.{suffix}", "--dtype=uint16").out
    stored, counts, (scaling,) = read(f"out.{suffix}")
    np.testing.assert_array_equal(stored == scaling["missing"], np.isnan(pixels))
    np.testing.assert_allclose(counts, tifffile.imread("float.tif"), rtol=0, atol=0.501)


def test_an_image_that_rounding_would_flatten_is_pointed_out(piddpm, filaments):
    tifffile.imwrite("in.tif", filaments[0] / filaments[0].max())
    assert "Use float32" in piddpm("restore", "in.tif", "-o", "out.tif", "--dtype=uint16").out


@pytest.mark.parametrize("step", ["restoring", "converting"])
def test_an_interrupted_store_restores_no_tile_twice(restore, network, monkeypatch, step):
    flags, converted, write = ("--dtype=uint16", "--threads=1"), [], zarr.Array.__setitem__
    restore("whole.zarr", *flags)
    assert network.runs == 2 * 3 * 4

    def interrupted(array, *arguments):
        if array.dtype == np.uint16:
            converted.append(arguments)
            if len(converted) == 13:
                raise KeyboardInterrupt
        write(array, *arguments)

    network.runs = 0
    if step == "restoring":
        network.fail_at(13, KeyboardInterrupt)
    else:
        monkeypatch.setattr(zarr.Array, "__setitem__", interrupted)
    assert restore("out.zarr", *flags).status == 130 and not Path("out.zarr").exists()
    assert restore("out.zarr", *flags).status == 0
    assert network.runs == {"restoring": 25, "converting": 24}[step] and not list(Path().glob(".*"))
    np.testing.assert_array_equal(zarr.open("out.zarr/0")[:], zarr.open("whole.zarr/0")[:])
