"""Faults that users of other tools have reported. Those about reading files are with the readers' tests."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnxruntime
import pytest
import tifffile
from scipy import ndimage

from piddpm_runtime import Camera, InputError, psf, restore, simulate
from piddpm_runtime.models.devices import working_device
from piddpm_runtime.options import PRESETS
from piddpm_runtime.physics.binning import binned
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.specimens import specimen

CAMERA = Camera(offset=100, read_noise=1.5)
METHODS = ["pi-ddpm", "richardson-lucy", "wiener"]


@pytest.fixture
def expose(scope, rng):
    return lambda light: CAMERA.expose(Blur(psf(scope), light.shape[-2:])(light.astype(np.float32)), rng)


@pytest.fixture(params=PRESETS)
def each_preset(request):
    return partial(restore, preset=request.param)


def spots(shape, places, light):
    field = np.zeros(shape)
    field[tuple(np.transpose(places))] = light
    return ndimage.gaussian_filter(field, 1)


def aperture(image, y, x, background):
    return (image[..., y - 10 : y + 11, x - 10 : x + 11] - background).sum(axis=(-2, -1))


def test_channels_keep_their_ratio(piddpm, optics_flags, expose):
    field = spots((128, 128), [(y, x) for y in (20, 64, 105) for x in (25, 60, 100)], 1)
    channels = np.stack([expose(photons * field / field.max() * 3) for photons in (200, 1000)])
    tifffile.imwrite("in.tif", channels, imagej=True, metadata={"axes": "CYX"})
    assert piddpm("restore", "in.tif", "-o", "out.tif", *optics_flags).status == 0
    dim, bright = (tifffile.imread("out.tif") - 100).sum(axis=(1, 2))
    assert bright / dim == pytest.approx(5, rel=0.02)


def test_two_spots_keep_their_ratio(each_preset, scope, expose):
    result = each_preset(expose(spots((96, 160), [(48, 40), (48, 120)], [2e4, 2e5]) + 5), scope)
    assert aperture(result, 48, 120, 105) / aperture(result, 48, 40, 105) == pytest.approx(10, rel=0.03)


def test_a_series_is_not_normalised_frame_by_frame(each_preset, scope, expose):
    frames = np.repeat(spots((96, 96), [(24, 24)], 2e4)[None], 10, axis=0)
    frames[5:, 60:85, 60:85] = 5000
    frames[7] = 0
    result = each_preset(expose(frames + 5), scope)
    sums = np.delete(aperture(result, 24, 24, 105), 7)
    assert np.ptp(sums) < 0.05 * sums.mean()
    assert np.abs(result[7] - 105).max() < 2 * CAMERA.variance(105) ** 0.5


def test_no_structure_is_invented_beside_a_honeycomb(each_preset, scope, expose):
    y, x = np.indices((128, 192))
    waves = sum(np.cos((x * np.cos(angle) + y * np.sin(angle)) / 2.5) for angle in np.arange(3) * np.pi / 3 * 2)
    image = expose(200 * (waves < -0.7) * (x < 96) + 10)
    bare = each_preset(image, scope)[:, 116:]
    assert bare.std() < 0.2 * image[:, 116:].std()
    assert np.abs(bare - 110).max() < image[:, 116:].std()


@pytest.mark.parametrize("known", [True, False])
def test_a_dark_frame_comes_back_flat(scope, expose, known):
    image = expose(np.zeros((160, 160)))
    assert np.abs(restore(image, scope if known else None) - 100).max() < image.std()


@pytest.mark.parametrize("brightness", [0.01, 100])
def test_a_featureless_frame_keeps_its_mean(each_preset, scope, expose, rng, brightness):
    image = expose(300 * brightness * specimen(128, rng, "haze"))
    assert each_preset(image, scope).mean() - 100 == pytest.approx(image.mean() - 100, rel=1e-3)


@pytest.mark.parametrize("photons", [1, 5, 50])
def test_a_flat_patch_shows_no_checkerboard(each_preset, scope, expose, photons):
    image = expose(np.full((128, 128), photons))
    result = each_preset(image, scope)
    amplitudes = np.abs(np.fft.fft2(result - result.mean(), norm="ortho"))
    # The input's noise has this amplitude at every frequency.
    assert max(amplitudes[64, 0], amplitudes[0, 64], amplitudes[64, 64]) < 0.3 * image.std()


@pytest.mark.parametrize(
    "options",
    [*({"preset": name} for name in PRESETS), {"upscale": 2}, {"steps": 5}, {"method": "wiener"}, {"optics": None}],
)
def test_a_ramp_has_no_steps(scope, options):
    ramp = np.tile(np.linspace(0, 65000, 256).round().astype(np.uint16), (64, 1))
    result = restore(ramp, **{"optics": scope} | options)
    edge = result.shape[1] // 8
    rises = np.diff(result[:, edge:-edge].mean(axis=0))
    np.testing.assert_allclose(rises, 65000 / result.shape[1], rtol=0.15)


@pytest.mark.parametrize("options", [{}, {"steps": 4}, {"upscale": 2}, {"method": "richardson-lucy"}])
def test_tiles_leave_no_seams(scope, rng, options):
    image, truth = simulate(specimen(420, rng, "filaments")[:300], scope, 800, background=5)
    whole, tiled = (restore(image, scope, tile=tile, **options) for tile in (512, 128))
    assert np.abs(tiled - whole).max() < (0.03 if "steps" in options else 0.02) * np.ptp(whole)
    seams = np.add.outer([112, 224, 336], [-1, 0]).ravel()
    errors = [((binned(x) if "upscale" in options else x) - truth)[:, seams].std() for x in (tiled, whole)]
    assert errors[0] < 1.03 * errors[1]
    assert np.sqrt(np.mean((tiled - whole) ** 2)) < 0.001 * np.ptp(whole)


@pytest.mark.parametrize("shape", [(17, 17), (97, 101), (1001, 33), (513, 40)])
def test_any_size_keeps_its_shape_and_position(each_preset, scope, expose, shape):
    place = (shape[0] // 2, shape[1] // 2)
    result = each_preset(expose(spots(shape, [place], 1e5) + 5), scope)
    assert result.shape == shape
    np.testing.assert_allclose(ndimage.center_of_mass((result - 0.1 * result.max()).clip(min=0)), place, atol=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (2, 3)])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("known", [True, False])
def test_a_sliver_is_restored(scope, rng, shape, method, known):
    image = rng.poisson(100, shape)
    assert restore(image, scope if known else None, method=method).mean() == pytest.approx(image.mean(), rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_flat_field_is_flat_to_the_border(scope, method):
    np.testing.assert_allclose(restore(np.full((70, 90), 1234, np.uint16), scope, method=method), 1234, rtol=1e-5)


def test_a_bar_on_the_left_edge_does_not_reach_the_right(each_preset, scope, expose):
    light = np.full((96, 160), 10.0)
    light[30:60, :12] = 30000
    image = expose(light)
    assert np.abs(each_preset(image, scope)[:, -30:] - 110).max() < image[:, -30:].std()


@pytest.mark.parametrize("method", METHODS)
def test_zeros_and_values_below_the_offset_give_a_finite_result(filaments, scope, method):
    blocked = filaments[0].copy()
    blocked[30:70, 30:70] = 0
    for image in (np.zeros((40, 40)), blocked, filaments[0] - 300):
        assert np.isfinite(restore(image, scope, method=method, offset=100)).all()


def test_a_nan_pixel_stays_alone_and_an_empty_psf_is_named(filaments, scope):
    image = filaments[0]
    with pytest.raises(InputError, match="PSF is empty"):
        restore(image, np.zeros((9, 9)))
    image[3, 4] = np.nan
    assert np.argwhere(~np.isfinite(restore(image, scope))).tolist() == [[3, 4]]


def test_a_bright_disc_has_bounded_overshoot(each_preset, scope, expose):
    distance = np.hypot(*(np.indices((128, 128)) - 64))
    result = each_preset(expose(20 + 3000 * (distance < 20)), scope) - 120
    assert -0.03 * 3000 < result.min() < result.max() < 1.3 * 3000
    assert np.abs(result[distance > 40]).max() < 8


@pytest.mark.parametrize("value", [65535, 0])
def test_a_saturated_or_blanked_patch_stays_where_it_is(each_preset, filaments, scope, value):
    region = np.s_[55:67, 64:76]
    image = filaments[0].round().astype(np.uint16)
    spoilt, far = image.copy(), np.hypot(*(np.indices(image.shape) - np.reshape([60, 70], (2, 1, 1)))) > 24
    spoilt[region] = value
    clean, result = each_preset(image, scope), each_preset(spoilt, scope)
    assert np.all(result[region] == value)
    assert np.abs(result - clean)[far].max() < 0.03 * np.ptp(clean)
    assert np.abs(result - clean)[spoilt != value].max() < 0.7 * np.ptp(clean)


@pytest.mark.parametrize(("size", "shift", "pixel_um"), [(201, 0, 0.1), (32, 0, 0.1), (41, 6.4, 0.1), (64, -3, 0.05)])
def test_any_psf_file_leaves_a_bead_in_place(piddpm, scope, rng, size, shift, pixel_um):
    scope = replace(scope, pixel_um=0.1, na=1.1)
    kernel = ndimage.shift(psf(replace(scope, pixel_um=pixel_um), size=size), shift)
    tifffile.imwrite("psf.tif", kernel, imagej=True, resolution=(1 / pixel_um,) * 2, metadata={"unit": "um"})
    image, _ = simulate(spots((64, 64), [(30, 35)], 1), scope, 2e4, background=5)
    tifffile.imwrite("in.tif", image)
    assert piddpm("restore", "in.tif", "-o", "out.tif", "--psf", "psf.tif", "--pixel-size", 0.1).status == 0
    result = tifffile.imread("out.tif")
    np.testing.assert_allclose(ndimage.center_of_mass((result - 0.1 * result.max()).clip(min=0)), (30, 35), atol=0.1)
    assert result.max() == pytest.approx(restore(image, scope).max(), rel=0.1)


def test_a_provider_that_runs_out_of_memory_gets_smaller_tiles(piddpm, optics_flags, scope, rng, monkeypatch):
    image = rng.poisson(50, (400, 400)).astype(np.uint16)
    tifffile.imwrite("in.tif", image)
    expected, run = restore(image, scope), onnxruntime.InferenceSession.run

    def limited(session, outputs, inputs):
        if inputs["state"].size > 200**2:
            raise RuntimeError("[ONNXRuntimeError] : 6 : Failed to allocate memory for requested buffer")
        return run(session, outputs, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", limited)
    assert "tiles were made smaller" in piddpm("restore", "in.tif", "-o", "out.tif", *optics_flags).out
    np.testing.assert_allclose(tifffile.imread("out.tif"), expected, atol=0.5)


def test_a_missing_gpu_is_an_error_and_auto_names_its_device(piddpm, refused, optics_flags, filaments):
    if working_device("auto") != "cpu":
        pytest.skip("this computer has a GPU")
    tifffile.imwrite("in.tif", filaments[0])
    assert "driver" in refused("restore", "in.tif", "-o", "out", "--device", "cuda")
    assert "on cpu" in piddpm("restore", "in.tif", "-o", "out", *optics_flags).out
