from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from piddpm_runtime import Camera, InputError, Microscope, Restorer, psf, restore, simulate
from piddpm_runtime.estimation.flicker import cell_means, lit_patches, slice_gains
from piddpm_runtime.evaluation import score
from piddpm_runtime.optics.kernels import stack_psf
from piddpm_runtime.physics.stack_blur import StackBlur, ring_transfer
from piddpm_runtime.specimens.volumes import KINDS, volume

WIDEFIELD = Microscope(1.1, 540, 0.1, z_step_um=0.35)
CONFOCAL = Microscope(1.35, 540, 0.07, z_step_um=0.22, modality="confocal")
METHODS = ["pi-ddpm", "richardson-lucy", "wiener"]


def acquire(scope, kind="vesicles", shape=(20, 80, 80), photons=8000, seed=1):
    return simulate(volume(shape, 3, np.random.default_rng(seed), kind), scope, photons, background=3)


def fitted_psnr(image, truth):
    return score(image, truth, fit=True)["psnr"]


@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL, replace(CONFOCAL, sample_index=1.4, depth_um=6)])
def test_the_blur_is_a_convolution_that_does_not_wrap_along_z(scope, rng):
    sharp, kernel = np.pad(volume((8, 32, 32), 3, rng, "spots"), ((0, 0), (64, 64), (64, 64))), stack_psf(scope, 8)
    expected, found = signal.fftconvolve(sharp, kernel, "same"), StackBlur(ring_transfer(kernel), 8, beyond=0)(sharp)
    np.testing.assert_allclose(
        found / found.sum(), expected / expected.sum(), atol=0.02 * expected.max() / expected.sum()
    )


@given(st.integers(3, 9), st.integers(0, 3), st.integers(4, 20))
def test_the_adjoint_is_exact(slices, beyond, width):
    rng = np.random.default_rng(slices)
    blur = StackBlur(ring_transfer(rng.random((5, 7, 7))), slices, beyond)
    x, y = (rng.random((n, 11, width), np.float32) for n in (slices + 2 * beyond, slices))
    assert np.vdot(blur(x), y) == pytest.approx(np.vdot(x, blur.adjoint(y)), rel=1e-5)


@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL])
def test_3d_beats_slice_by_slice_and_the_baselines(scope):
    image, truth = acquire(scope)
    found = {method: fitted_psnr(restore(image, scope, method=method), truth) for method in METHODS}
    assert found["pi-ddpm"] > fitted_psnr(restore(image, replace(scope, z_step_um=None)), truth) + 1
    assert found["pi-ddpm"] > max(found["richardson-lucy"], found["wiener"])
    assert min(found.values()) > fitted_psnr(image, truth) + 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL])
def test_a_flat_stack_stays_flat_and_the_signal_is_kept(scope, method):
    np.testing.assert_allclose(restore(np.full((6, 30, 30), 500), scope, method=method), 500, rtol=1e-3)
    image = acquire(scope)[0][6:14]
    found = Restorer(scope, method=method).run(image)
    (record,) = found.record["channels"]
    factor, level = record.get("brightness_factor", 1), record.get("background", 100)
    assert factor == pytest.approx(scope.depth_of_field_um / (8 * scope.z_step_um) if scope is WIDEFIELD else 1)
    assert found.image.mean() - level == pytest.approx(factor * (image.mean() - level), rel=1e-3)


def test_a_specimen_that_goes_on_past_the_stack_does_not_pile_up_at_its_ends():
    image, truth = (part[10:26] for part in acquire(WIDEFIELD, "filaments", (36, 80, 80), 3e4))
    result = restore(image, WIDEFIELD)
    assert fitted_psnr(result, truth) > fitted_psnr(image, truth) + 3
    contrast = result.std(axis=(1, 2)) / truth.std(axis=(1, 2))
    assert contrast[[0, -1]].max() < 1.4 * np.median(contrast)


@pytest.mark.parametrize("slices", [3, 300])
def test_shallow_and_deep_stacks_gain(slices):
    image, truth = acquire(CONFOCAL, "filaments", (slices, 40, 40))
    assert fitted_psnr(restore(image, CONFOCAL), truth) > fitted_psnr(image, truth) + 2


def test_too_deep_a_stack_is_refused():
    with pytest.raises(InputError, match="limit of 512"):
        restore(np.zeros((600, 8, 8)), CONFOCAL)


@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL])
def test_two_beads_keep_their_ratio(scope):
    sharp = np.zeros((20, 64, 128))
    sharp[8:11, 31:34, 31:34], sharp[10:13, 31:34, 95:98] = 0.2, 1
    result = restore(simulate(sharp, scope, 3e4, background=3)[0], scope)
    result -= np.median(result)
    assert result[4:16, 24:40, 88:104].sum() / result[4:16, 24:40, 24:40].sum() == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL])
def test_tiles_leave_no_seams(scope):
    image, _ = acquire(scope, "filaments", (10, 100, 330))
    whole, tiled = (restore(image, scope, tile=tile) for tile in (512, 112))
    assert np.sqrt(np.mean((tiled - whole) ** 2)) < 0.002 * np.ptp(whole)


def test_a_measured_psf_serves_as_well_as_the_optics():
    image, truth = acquire(WIDEFIELD)
    measured = restore(image, psf(WIDEFIELD, slices=41))
    assert fitted_psnr(measured, truth) > fitted_psnr(restore(image, WIDEFIELD), truth) - 0.5


@pytest.mark.parametrize("fault", ["lamp flicker", "bleaching"])
def test_uneven_lighting_is_evened_out(fault, rng, caplog):
    clean, truth = acquire(WIDEFIELD, "filaments", (24, 128, 128), 1e5)
    gains = rng.lognormal(0, 0.08, 24) if fault == "lamp flicker" else np.geomspace(1.4, 0.7, 24)
    result = restore(Camera().expose((clean - 100) * gains[:, None, None], rng), WIDEFIELD)
    assert fault in caplog.text
    assert fitted_psnr(result, truth) > fitted_psnr(restore(Camera().expose(clean - 100, rng), WIDEFIELD), truth) - 0.7


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scope", [WIDEFIELD, CONFOCAL])
def test_a_steady_lamp_is_left_alone(kind, scope):
    for seed, photons in enumerate((100, 3000, 1e5)):
        image, _ = acquire(scope, kind, photons=photons, seed=seed)
        assert not slice_gains(lit_patches(np.array([cell_means(plane) for plane in image])) - 97, scope is WIDEFIELD)[
            1
        ]
