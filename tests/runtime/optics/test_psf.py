from dataclasses import replace

import numpy as np
import psfmodels
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal, special

from piddpm_runtime import InputError, Microscope, psf
from piddpm_runtime.estimation.beads import half_maximum_widths
from piddpm_runtime.optics.zernike import zernike


def airy(scope, size, fine=1):
    axis = (np.arange(size * fine) - (size * fine - 1) / 2) / fine
    v = np.pi * scope.cutoff * np.hypot.outer(axis, axis) + 1e-9
    pattern = ((special.j1(v) / v) ** 2).reshape(size, fine, size, fine).sum(axis=(1, 3))
    return pattern / pattern.sum()


def assert_close(found, expected, share):
    assert np.abs(found - expected / expected.sum()).max() < share * found.max()


def test_low_na_gives_the_airy_pattern():
    scope = Microscope(na=0.1, emission_nm=500, pixel_um=0.2)
    assert_close(psf(scope, size=101), airy(scope, 101, fine=3), 0.005)


def test_first_dark_ring_lies_at_the_airy_radius():
    line = psf(Microscope(na=0.3, emission_nm=500, pixel_um=0.02), size=201)[100, 100:]
    assert 0.02 * signal.argrelmin(line)[0][0] == pytest.approx(0.61 * 0.5 / 0.3, rel=0.02)


def test_large_pixels_integrate_the_pattern():
    scope = Microscope(na=0.1, emission_nm=500, pixel_um=3)
    assert_close(psf(scope, size=15), airy(scope, 15, fine=21), 0.005)
    assert np.abs(psf(scope, size=15) - airy(scope, 15)).max() > 0.05


@pytest.mark.parametrize(("na", "index"), [(1.4, 1.515), (1.2, 1.333), (0.75, 1.0)])
def test_a_stack_matches_psfmodels(na, index):
    scope = Microscope(na, 520, 0.03, z_step_um=0.15, immersion_index=index)
    parameters = {"NA": na, "ni": index, "ni0": index, "ns": index}
    expected = psfmodels.vectorial_psf_centered(nz=11, dz=0.15, nx=65, dxy=0.03, pz=0, wvl=0.52, params=parameters)
    assert_close(psf(scope, size=65, slices=11), expected, 0.015)


def test_index_mismatch_matches_psfmodels():
    scope = Microscope(1.2, 520, 0.04, z_step_um=0.2, immersion_index=1.515, sample_index=1.38, depth_um=8)
    parameters = {"NA": 1.2, "ni": 1.515, "ni0": 1.515, "ns": 1.38}
    focus = 8 + 0.2 * np.arange(-10, 11)  # Its z equals the depth at the paraxial focus.
    expected = psfmodels.vectorial_psf(focus, nx=49, dxy=0.04, pz=8, wvl=0.52, params=parameters)
    assert_close(psf(scope, size=49, slices=21), expected, 0.05)


def test_a_confocal_is_the_excitation_times_the_emission_seen_through_the_pinhole():
    scope = Microscope(0.2, 520, 0.08, modality="confocal", excitation_nm=480, pinhole_au=0.8)
    axis = np.arange(-100, 101)
    pinhole = np.clip(0.8 * 0.61 * 0.52 / 0.2 / 0.08 - np.hypot.outer(axis, axis) + 0.5, 0, 1)
    expected = airy(replace(scope, emission_nm=480), 201) * signal.fftconvolve(airy(scope, 201), pinhole, "same")
    assert_close(psf(scope, size=201), expected, 0.015)


def test_a_widefield_keeps_its_light_out_of_focus_and_a_confocal_rejects_it():
    scope = Microscope(1.2, 520, 0.08, z_step_um=0.5)
    wide, confocal = (
        psf(replace(scope, modality=kind), slices=9).sum(axis=(1, 2)) for kind in ("widefield", "confocal")
    )
    assert wide[0] == pytest.approx(wide[4], rel=0.02)
    assert confocal[0] < 0.03 * confocal[4]


def test_a_closed_pinhole_narrows_the_psf_by_root_two():
    scope = Microscope(0.5, 500, 0.02, excitation_nm=500, pinhole_au=0.05)
    wide, confocal = (
        half_maximum_widths(psf(replace(scope, modality=kind), size=81))[0] for kind in ("widefield", "confocal")
    )
    assert wide / confocal == pytest.approx(2**0.5, rel=0.03)


@pytest.mark.parametrize("noll", [4, 5, 6, 7, 8, 11])
def test_an_aberration_lowers_the_peak_as_marechal_says(noll):
    scope = Microscope(0.2, 500, 0.1)
    strehl = psf(replace(scope, aberrations={noll: 0.3}))[100, 100] / psf(scope)[100, 100]
    assert strehl == pytest.approx(np.exp(-(0.3**2)), abs=0.006)


def test_the_round_and_the_general_integral_agree():
    scope = Microscope(1.4, 600, 0.05, z_step_um=0.3, sample_index=1.45, depth_um=3, aberrations={11: 0.3})
    general = psf(replace(scope, aberrations={11: 0.3, 5: 1e-9}), size=41, slices=5)
    assert_close(psf(scope, size=41, slices=5), general, 0.02)


def test_zernike_polynomials_are_orthonormal():
    radius, angle = np.sqrt((np.arange(400) + 0.5) / 400)[:, None], np.linspace(0, 2 * np.pi, 64, endpoint=False)
    modes = np.array([(zernike(noll, radius, angle) + 0 * angle).ravel() for noll in range(1, 23)])
    np.testing.assert_allclose(modes @ modes.T / modes.shape[1], np.eye(22), atol=2e-3)


@given(st.floats(0.2, 1.45), st.floats(0.12, 4), st.sampled_from(["widefield", "confocal"]), st.integers(9, 24))
def test_any_psf_is_centred_and_sums_to_one(na, cutoff, modality, size):
    kernel = psf(Microscope(na, 550, cutoff * 0.55 / (2 * na), modality=modality), size=size)
    assert kernel.min() >= 0
    assert kernel.sum() == pytest.approx(1, abs=1e-5)
    assert ndimage.maximum_position(kernel) == (size // 2, size // 2)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"emission_nm": 0.52}, "nanometres"),
        ({"pixel_um": 65}, "micrometres"),
        ({"pixel_um": 6.5}, "magnification"),
        ({"immersion_index": 1.0}, "impossible"),
        ({"na": float("nan")}, "objective"),
        ({"modality": "sted"}, "widefield or confocal"),
        ({"z_step_um": 0}, "micrometres"),
    ],
)
def test_impossible_optics_are_refused(scope, change, advice):
    with pytest.raises(InputError, match=advice):
        replace(scope, **change)
