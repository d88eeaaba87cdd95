"""Pixels that hold no measurement come back as they were, and do not change the others."""

from functools import cache
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from piddpm_runtime import Microscope, Restorer, restore, simulate
from piddpm_runtime.estimation.gaps import find_gaps
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.volumes import volume

PLANE = Microscope(1.4, 520, 0.065)
WIDEFIELD = Microscope(1.2, 520, 0.08, z_step_um=0.25)
CONFOCAL = Microscope(1.3, 525, 0.06, z_step_um=0.18, modality="confocal")
Z, Y, X = np.ogrid[:16, :64, :64]


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


@cache
def acquired(scope):
    """An image, its result, and how far a second exposure's result differs."""
    rng = np.random.default_rng(4)
    sharp = volume((16, 64, 64), 3, rng, "filaments") if scope.z_step_um else specimen(64, rng, "filaments")
    photons = 3000 if scope.z_step_um else 200
    first, second = (simulate(sharp, scope, photons, background=3, seed=seed)[0].round() for seed in (1, 2))
    return first, (result := restore(first, scope)), rms(restore(second, scope) - result)


def assert_left_out(scope, mask, value):
    image, expected, noise = acquired(scope)
    mask = np.broadcast_to(mask, image.shape)
    blanked = np.where(mask, np.float32(value), image)
    result = restore(blanked, scope)
    np.testing.assert_array_equal(result[mask], blanked[mask])
    assert rms((result - expected)[~mask]) < noise


@settings(max_examples=40)
@given(*[st.integers(0, 50)] * 2, *[st.integers(1, 24)] * 2, st.sampled_from([0, np.nan, np.inf]))
def test_a_blanked_patch_of_any_size(y, x, height, width, value):
    assert_left_out(PLANE, ((y <= Y) & (y + height > Y) & (x <= X) & (x + width > X))[0], value)


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize("mask", [np.random.default_rng(0).random((64, 64)) < 0.05, Y[0] % 7 == 0])
def test_gaps_all_over_the_field(mask, value):
    assert_left_out(PLANE, mask, value)


@pytest.mark.parametrize("value", [0, 100, 140.5, np.nan])
@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL])
def test_the_wedges_of_a_deskewed_stack(scope, value):
    assert_left_out(scope, (X < Z) | (X > 48 + Z), value)


@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL])
@pytest.mark.parametrize(
    "mask", [Z == 7, (Z == 8) & (Y > 20), (Y == 30) & (Z == 8), (abs(Y - 30) < 4) & (abs(X - 9) < 6)]
)
def test_a_slice_or_a_part_of_one(scope, mask):
    assert_left_out(scope, mask, 0)


@pytest.mark.parametrize("method", ["pi-ddpm", "richardson-lucy", "wiener"])
@pytest.mark.parametrize("value", [0, 100, np.nan])
def test_blank_slices_at_the_ends_are_as_good_as_cropped(method, value):
    image = acquired(WIDEFIELD)[0].copy()
    cropped = restore(image[2:13], WIDEFIELD, method=method)
    image[:2] = image[13:] = value
    result = restore(image, WIDEFIELD, method=method)
    assert rms(result[2:13] - cropped) < 0.01 * cropped.std()
    np.testing.assert_array_equal(result[13:], image[13:])


@pytest.mark.parametrize("scope", [PLANE, WIDEFIELD])
def test_gaps_in_some_frames_of_a_long_series(scope):
    image, expected, noise = acquired(scope)
    series = np.stack([image] * 12)
    series[3], series[5, ..., :9], series[7, ..., 20:30, 20:30] = 0, 0, 4095
    found = Restorer(scope, uncertainty=True).run(series)
    assert rms(found.image[[0, 4, 11]] - expected) < 0.2 * noise
    assert not found.image[3].any() and not found.image[5, ..., :9].any() and not found.std[3].any()
    pixels = found.record["channels"][0]["pixels"]
    assert (pixels["missing"], pixels["saturated"]) == (image.size * 73 // 64, image.size * 100 // 64**2)


def test_the_rim_that_a_registration_dims_is_left_out_too():
    image = ndimage.shift(acquired(PLANE)[0], (0, 2.4), order=1, mode="grid-constant")
    np.testing.assert_array_equal(find_gaps(image[None]).missing[0], np.broadcast_to(X[0] < 3, image.shape))


def test_padding_is_found_in_counted_photons(rng):
    image = rng.poisson(6, (1, 64, 64)).astype(np.float32)
    image[:, :, :12] = 0
    missing = find_gaps(image).missing
    assert missing[:, :, :12].all() and not missing[:, :, 14:].any()


@given(st.sampled_from([3, 30, 3000]), st.sampled_from([0, 0.02, 0.3]), st.integers(0, 99))
def test_a_black_background_is_no_gap(photons, background, seed):
    rng = np.random.default_rng(seed)
    light = photons * ndimage.gaussian_filter(np.pad(specimen(48, rng, "nuclei"), 24), 2) + background
    assert find_gaps(rng.poisson(light)[None].astype(np.float32)) is None


def test_a_noise_peak_at_the_top_of_the_range_is_no_white_speck(rng):
    image = np.minimum(rng.poisson(4, (96, 96)) * 25, 255).astype(np.uint8)
    assert (image == 255).sum() > 10
    assert restore(image, PLANE).max() < 130


def test_a_blank_slice_in_a_real_stack_is_not_taken_for_flicker(data):
    stack, scope = tifffile.imread(data / "samples/dapi_widefield_stack.tif"), Microscope(1.45, 461, 0.13, 0.3)
    expected, others = restore(stack, scope), np.arange(40) != 25
    stack[25] = 0
    found = Restorer(scope).run(stack)
    assert "flicker" not in " ".join(found.notes)
    assert rms((found.image - expected)[others]) < 0.1 * expected.std()


def test_the_real_nucleus_has_no_white_specks(piddpm, data):
    source = data / "benchmark/lowlight/input/hagen_nucleus.ome.tif"
    assert piddpm("restore", source, "-o", "out.tif").status == 0
    raw, result = tifffile.imread(source), tifffile.imread("out.tif")
    assert (result - ndimage.median_filter(result, 5))[raw == raw.max()].max() < 0.15 * np.ptp(raw)


@pytest.mark.parametrize("options", [{"tile": 32}, {"upscale": 2}, {"samples": 2, "steps": 2, "save_draws": True}])
def test_nan_stays_in_its_place_in_every_layer(options):
    image = acquired(PLANE)[0].copy()
    image[:40, :40] = image[50, 50] = np.nan
    found = Restorer(PLANE, uncertainty=True, **options).run(image)
    expected = np.kron(np.isnan(image), np.ones([options.get("upscale", 1)] * 2, bool))
    for layer in (found.image, found.std, *found.draws):
        np.testing.assert_array_equal(np.isnan(layer), expected)


@pytest.mark.parametrize("output", ["out.tif", "out.zarr"])
def test_files_arrays_and_dask_agree_on_gaps(piddpm, output):

    image = np.where((X < Z) | (Z > 13), np.nan, acquired(WIDEFIELD)[0]).astype(np.float32)
    tifffile.imwrite("in.tif", image)
    flags = "--na 1.2 --emission 520 --pixel-size 0.08 --z-step 0.25 --check"
    assert "no measurement" in piddpm("restore", "in.tif", "-o", output, *flags.split()).out
    expected = restore(image, WIDEFIELD)
    with open_image(Path(output)) as (scene,):
        np.testing.assert_allclose(whole(scene), expected, rtol=1e-5)
    np.testing.assert_allclose(restore(da.from_array(image, chunks=9), WIDEFIELD).compute(), expected, rtol=1e-5)
