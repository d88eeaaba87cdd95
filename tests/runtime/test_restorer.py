import subprocess
import sys
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from piddpm_runtime import Camera, InputError, Microscope, Restorer, psf, restore, simulate
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.models.catalogue import SHIPPED
from piddpm_runtime.models.session import Model
from piddpm_runtime.physics.binning import binned
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.specimens import specimen
from piddpm_runtime.tiles.geometry import core_size, tiles


def test_the_model_beats_richardson_lucy_at_its_best(filaments, scope):
    image, truth = filaments
    best = max(psnr(restore(image, scope, method="richardson-lucy", iterations=n), truth) for n in (5, 10, 20, 40, 80))
    assert psnr(restore(image, scope), truth) > best + 0.3


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (0.003, -1), (250, -30000), (1e9, 0)])
def test_the_cameras_units_do_not_matter(filaments, scope, gain, offset):
    expected = restore(filaments[0], scope)
    found = (restore(filaments[0] * gain + offset, scope) - offset) / gain
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.ptp(expected))


@pytest.mark.parametrize(
    "save",
    [
        lambda x: np.round((x - x.min()) / np.ptp(x) * 255).astype(np.uint8),
        lambda x: np.round((x - x.min()) / np.ptp(x) * 65535).astype(np.uint16),
        lambda x: np.round(x - 400).astype(np.int16),
        lambda x: np.maximum(x.round() - 115, 0).astype(np.uint16),
        lambda x: (x / x.max()).astype(">f8"),
    ],
    ids=["8-bit", "stretched", "signed", "clipped zeros", "float"],
)
def test_any_way_of_saving_restores_about_as_well(filaments, scope, save):
    image, truth = filaments
    agreement = [np.corrcoef(restore(x, scope).ravel(), truth.ravel())[0, 1] for x in (image, save(image))]
    assert agreement[1] > agreement[0] - 0.005


def test_counted_photons_are_restored(scope, rng):
    image, truth = simulate(specimen(160, rng, "nuclei"), scope, 3, camera=Camera(offset=0, read_noise=0))
    result = restore(image.astype(np.uint8), scope)
    assert psnr(result, truth) > psnr(image, truth) + 8
    assert result.sum() == pytest.approx(image.sum(), rel=1e-3)


def test_threads_do_not_change_the_result(filaments, scope):
    one, many = (restore(filaments[0], scope, tile=64, steps=3, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one, many)


def test_draws_differ_by_seed_and_each_fits_the_input(filaments, scope):
    image, blur = filaments[0], Blur(psf(scope), (128, 128))
    first, again, other = (restore(image, scope, steps=20, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.std(first - other) > 0.01 * np.ptp(first)
    assert np.mean((blur(first) - image) ** 2 / (blur(first) - 100 + 1.5**2)) == pytest.approx(1, abs=0.12)


def test_samples_give_their_mean_and_spread(filaments, scope):
    image, truth = filaments
    found = Restorer(scope, samples=4, save_draws=True).run(image)
    np.testing.assert_allclose(found.image, np.mean(found.draws, axis=0), rtol=1e-4)
    np.testing.assert_allclose(found.spread, np.std(found.draws, axis=0), atol=1e-2)
    assert psnr(found.image, truth) > psnr(restore(image, scope), truth) - 0.4


@pytest.mark.parametrize("photons", [30, 300, 3000])
def test_the_uncertainty_covers_the_truth(scope, photons):
    restorer, covered = Restorer(scope, uncertainty=True), []
    real = replace(scope, aberrations={4: 0.2, 7: 0.1, 11: 0.15})  # It allows for errors of this size.
    for seed in range(8):
        image, truth = simulate(specimen(96, np.random.default_rng(seed)), real, photons, background=photons / 30)
        found = restorer.run(image)
        covered.append(np.mean(np.abs(found.image - truth) <= 1.645 * found.std))
    assert 0.84 < np.mean(covered) < 0.97


def test_an_image_without_optics_is_still_improved(filaments, scope):
    image, truth = filaments
    assert psnr(restore(image), truth) > psnr(image, truth) + 2


def test_upscaling_beats_interpolation_and_keeps_the_mean_and_position(rng):
    scope, fine = Microscope(1.2, 520, 0.16), Microscope(1.2, 520, 0.08)
    truth = 600 * np.pad(specimen(160, rng, "filaments"), 16) + 5
    image = Camera(offset=0).expose(binned(Blur(psf(fine), truth.shape)(truth)), rng)
    result = restore(image, scope, upscale=2)
    interpolated = ndimage.zoom(restore(image, scope), 2, order=3, mode="reflect", grid_mode=True)
    assert psnr(result, truth) > psnr(interpolated, truth) + 0.3
    assert result.mean() == pytest.approx(image.mean(), rel=1e-4)
    np.testing.assert_allclose(ndimage.center_of_mass(result), ndimage.center_of_mass(truth), atol=0.2)


@pytest.mark.parametrize(
    ("optics", "options"),
    [(Microscope(1.4, 520, 0.065), {"upscale": 2}), (None, {}), (Microscope(1.2, 520, 0.1, z_step_um=0.4), {})],
)
def test_a_dask_array_stays_lazy_and_gives_the_same_result(optics, options, rng):
    image = rng.poisson(50 + 200 * specimen(100, rng, "rings")[:, :90], (2, 4, 100, 90))
    restorer = Restorer(optics, tile=64, uncertainty=True, **options)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
        lazy = restorer.run(da.from_array(image, chunks=(1, 3, 70, 50)))
    expected = restorer.run(image)
    for found, wanted in zip(dask.compute(lazy.image, lazy.std), (expected.image, expected.std), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5)


@given(st.integers(1, 3000), st.integers(32, 600), st.integers(0, 70))
def test_cores_cover_an_axis_once_and_windows_hold_their_halo(length, largest, halo):
    found = tiles([length], [core_size(length, largest, 8)], [halo], [8])
    assert [i for tile in found for i in range(length)[tile.core[0]]] == list(range(length))
    for (core,), (window,) in found:
        assert window.start % 8 == 0
        assert window.start <= max(core.start - halo, 0) and window.stop >= min(core.stop + halo, length)


@pytest.mark.parametrize(
    "options",
    [{"steps": 0}, {"steps": 5000}, {"steps": 1, "samples": 4}, {"method": "rl"}, {"tile": 8}, {"model": "none.onnx"},
     {"method": "wiener", "uncertainty": True}, {"iterations": 5}, {"gain": -1}, {"upscale": 3}, {"seed": -1}],
)  # fmt: skip
def test_options_that_cannot_work_are_refused_at_once(scope, options):
    with pytest.raises(InputError):
        Restorer(scope, **options)


@pytest.mark.parametrize("image", [np.zeros(5), np.zeros((0, 4)), np.zeros((4, 4), complex), np.zeros((20, 20, 3))])
def test_an_array_that_is_no_image_is_refused(scope, image):
    with pytest.raises(InputError):
        restore(image, scope)


def test_shipped_models_are_small_and_hold_no_paths():
    for file in SHIPPED.glob("*.onnx"):
        assert file.stat().st_size < 5e6
        assert b"unet.py" not in file.read_bytes() and b"site-packages" not in file.read_bytes()
        assert Model(file).spec.trained_for["na"] == [0.4, 1.49]


def test_the_runtime_needs_neither_torch_nor_the_other_packages():
    script = """
import importlib, pkgutil, sys, piddpm_runtime
for module in pkgutil.walk_packages(piddpm_runtime.__path__, "piddpm_runtime."):
    importlib.import_module(module.name)
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "piddpm_runtime.restorer" in loaded
    assert not {"torch", "lightning", "piddpm", "piddpm_export"} & set(loaded)


def test_a_frame_darker_than_any_that_was_surveyed_is_restored_as_well(scope, rng):
    sharp = specimen(96, rng, "rings")
    dark, truth = simulate(sharp, scope, 600, background=2)
    series = np.stack([simulate(sharp, scope, 600, background=40, seed=seed)[0] for seed in range(20)])
    series[1] = dark
    assert psnr(restore(series, scope)[1], truth) > psnr(restore(dark, scope), truth) - 1.5


def test_a_background_that_rounds_to_zero_is_not_taken_for_padding(scope, rng):
    sharp = np.pad(specimen(96, rng, "nuclei"), 40)
    image, truth = simulate(sharp, scope, 3000, camera=Camera(gain=0.01, offset=0))
    saved = image.round().astype(np.uint8)
    assert psnr(restore(saved, scope), truth) > psnr(saved, truth) + 1
