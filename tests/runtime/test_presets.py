from dataclasses import replace

import numpy as np
import onnx
import pytest
import tifffile
from scipy import ndimage

from piddpm_runtime import InputError, Microscope, Restorer, restore, simulate
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.models.catalogue import SHIPPED
from piddpm_runtime.options import PRESETS
from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.volumes import volume


def test_each_preset_is_nearer_to_the_truth_than_the_one_before(scope):
    pairs = [simulate(specimen(96, np.random.default_rng(seed)), scope, 400, background=10) for seed in range(6)]
    scores = [np.mean([psnr(restore(x, scope, preset=preset), truth) for x, truth in pairs]) for preset in PRESETS]
    assert scores == sorted(set(scores))


def test_best_is_better_on_a_stack_and_keeps_its_light(rng):
    scope = Microscope(1.2, 520, 0.09, z_step_um=0.3)
    image, truth = simulate(volume((16, 64, 64), 3, rng, "filaments"), scope, 20_000, background=5)
    usual, best = (restore(image, scope, preset=preset) for preset in ("standard", "best"))
    assert psnr(best, truth) > psnr(usual, truth)
    assert best.mean() == pytest.approx(usual.mean(), rel=1e-4)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_keeps_the_sum_and_leaves_no_seams(filaments, scope, preset):
    image = np.pad(filaments[0], ((0, 45), (0, 70)), "symmetric")
    whole, tiled = (restore(image, scope, preset=preset, tile=tile) for tile in (512, 96))
    assert whole.mean() == pytest.approx(image.mean(), rel=1e-4)
    assert np.abs(tiled - whole).max() < 2e-3 * np.ptp(whole)


@pytest.mark.parametrize("preset", ["live", "best"])
@pytest.mark.parametrize(("known", "upscale"), [(False, 1), (True, 2)])
def test_jobs_with_one_model_use_it_under_every_preset(filaments, scope, preset, known, upscale):
    image, optics = filaments[0][:48, :48], scope if known else None
    np.testing.assert_array_equal(*(restore(image, optics, preset=p, upscale=upscale) for p in (preset, "standard")))


@pytest.mark.parametrize("other", [{"model": "standard"}, {"method": "wiener"}, {"preset": "fast"}])
def test_a_preset_that_would_be_ignored_is_refused(scope, other):
    with pytest.raises(InputError, match="preset"):
        Restorer(scope, **{"preset": "best"} | other)


def test_the_shipped_models_stay_small():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 25e6


@pytest.fixture
def understated():
    """An image and its truth from an NA of 1.45, and the optics as its owner states them."""
    stated = Microscope(1.3, 520, 0.06)
    sharp = ndimage.gaussian_filter(specimen(256, np.random.default_rng(3), "spots"), 0.5)
    return *simulate(sharp, replace(stated, na=1.45), 100_000, background=20), stated


def test_widening_the_band_mends_an_understated_aperture(understated, tmp_path):
    image, truth, stated = understated
    widened = psnr(restore(image, stated), truth)
    model = onnx.load(SHIPPED / "standard.onnx")
    next(item for item in model.metadata_props if item.key == "piddpm.widens_band").value = "false"
    onnx.save(model, tmp_path / "as-stated.onnx")
    assert widened > psnr(restore(image, stated, model=tmp_path / "as-stated.onnx"), truth) + 0.2


def test_the_command_says_that_it_widened_the_band(understated, piddpm):
    tifffile.imwrite("a.tif", understated[0])
    result = piddpm("restore", "a.tif", "-o", "out", "--na=1.3", "--emission=520", "--pixel-size=0.06")
    assert "past the stated cutoff" in result.out
    assert "band_factor" in piddpm("inspect", "out/a.ome.tif", "--json").out


def test_the_one_graph_widens_the_band_as_restorer_does(understated, tmp_path):
    from piddpm_export import export_whole_sampler
    from piddpm_runtime.models.session import Model

    image, _, stated = understated
    export_whole_sampler("standard", file := tmp_path / "whole.onnx", stated)
    expected = restore(image, stated)
    for found in (
        Model(file).run(["image"], {"frame": image[None, None]})[0][0, 0],
        restore(image, model=file, tile=128),
    ):
        assert np.abs(found - expected).max() < 1e-3 * np.ptp(expected)


@pytest.mark.parametrize("preset", ["standard", "best"])
def test_a_real_nucleus_leaves_no_haze_above_or_below_it(data, preset):
    stack = tifffile.imread(data / "samples" / "dapi_widefield_stack.tif")
    result = restore(stack, Microscope(1.45, 461, 0.13, z_step_um=0.3), preset=preset)
    profile = result[:, 80:150, 35:65].mean(axis=(1, 2))
    assert max(profile[:7].max(), profile[33:].max()) - profile.min() < 0.05 * np.ptp(profile)
