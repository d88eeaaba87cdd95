from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from piddpm_runtime import InputError
from piddpm_runtime.lightfield import Calibration, Optics, Voxels, calibrate
from piddpm_runtime.lightfield.psf import white_lenslet


def lattice(pitch, degrees, origin, shape=(150, 170)):
    """Each pixel's place in lenslets, as x + iy."""
    y, x = np.indices(shape)
    return (x + 1j * y - origin) / (pitch * np.exp(1j * np.radians(degrees)))


def discs(places):
    within = np.hypot(places.real - places.real.round(), places.imag - places.imag.round())
    return np.clip((0.47 - within) * 6 + 0.5, 0, 1)


@given(st.floats(6.7, 7.3), st.floats(-7, 7), st.complex_numbers(max_magnitude=20), st.booleans())
def test_the_grid_is_found_in_a_white_image_or_a_frame(optics, pitch, degrees, origin, white):
    rng, places = np.random.default_rng(0), lattice(pitch, degrees, origin)
    sample = 1 if white else np.exp(20 * ndimage.gaussian_filter(rng.standard_normal(places.shape), 10))
    image = 100 + rng.poisson(200 * sample * discs(places))
    grid = (calibrate(optics, white=image) if white else calibrate(optics, image)).grid
    y, x = grid.places(1)
    found = (x + 1j * y - origin) / (pitch * np.exp(1j * np.radians(degrees)))
    assert np.abs(found - found.round()).max() * pitch < (0.05 if white else 0.15)
    assert abs(grid.rows - 150 / pitch) < 1
    assert abs(grid.columns - 170 / pitch) < 1


@pytest.mark.parametrize("pitch", [7.2, 24.5])
def test_flat_fielding_undoes_vignetting_and_keeps_the_counts(optics, pitch):
    optics = replace(optics, camera_pixel_um=70 / pitch)
    light = 1000 * discs(lattice(pitch, 2, 3 + 4j, (200, 220))) * np.linspace(0.6, 1.4, 220)
    dark = 100 + np.indices(light.shape)[0] % 5
    calibration = calibrate(optics, white=light + dark, dark=dark)
    even = np.tile(white_lenslet(optics), (calibration.grid.rows, calibration.grid.columns))
    rectified, lit = calibration.rectify(light / 4 + dark), calibration.weights > 0.1
    levels = rectified[lit] / (even * calibration.weights)[lit]
    assert np.ptp(levels) < 1e-3 * levels.mean()
    assert levels.mean() == pytest.approx(light.mean() / 4 * (pitch / optics.views) ** 2, rel=0.05)


def test_a_sparse_rectified_frame_is_left_as_it_is_and_shows_its_offset(optics, project, ball, rng):
    for depth in (0, 2, 4):
        frame = (
            87 + rng.poisson(np.maximum(project(ball(depth, 20, 30)), 0) * 3000) + rng.normal(0, 2, project.frame_shape)
        )
        calibration = calibrate(optics, frame)
        assert calibration.dark == pytest.approx(87, abs=0.3)
        np.testing.assert_allclose(calibration.rectify(frame), frame - calibration.dark, atol=1e-3)


def test_without_a_white_image_a_wide_frame_shows_a_vignetted_pupil(optics, rng):
    vignetting = np.outer(*[np.hanning(11)[2:-2]] * 2)
    plain, dimmed = (rng.poisson(np.tile(50 * white_lenslet(optics) * each, (40, 40))) for each in (1, vignetting))
    for frame in (plain, rng.normal(0, 3, plain.shape)):
        assert calibrate(optics, frame, dark=0).response is None
    response = calibrate(optics, dimmed, dark=0).response[:7, :7]
    np.testing.assert_allclose(response / response.max(), vignetting, atol=0.02)


def test_a_dark_level_above_the_frames_is_lowered_with_a_note(optics, rng):
    frame = 20 + rng.poisson(np.tile(100 * white_lenslet(optics), (12, 12)))
    assert not calibrate(optics, frame, dark=20).notes
    lowered = calibrate(optics, frame, dark=100)
    assert lowered.dark == pytest.approx(20, abs=2)
    assert "lowered" in lowered.notes[0]


@pytest.mark.parametrize("pitch", [6, 8.5, 1e6])
def test_an_image_without_the_grid_is_refused(optics, rng, pitch):
    with pytest.raises(InputError, match="No square grid"):
        calibrate(optics, white=rng.poisson(10 + 200 * discs(lattice(pitch, 1, 0))))


def test_a_stored_calibration_is_the_same_and_refuses_other_optics(optics, tmp_path):
    white = 100 + 900 * discs(lattice(7.1, 1, 2j))
    (made := calibrate(optics, white=white, dark=100)).save(path := tmp_path / "c.npz")
    np.testing.assert_array_equal(Calibration.load(path, optics).rectify(white), made.rectify(white))
    with pytest.raises(InputError, match=r"na 0\.4, not 0\.3"):
        Calibration.load(path, replace(optics, na=0.3))
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | {"header": str(arrays["header"]).replace('"format": 1', '"format": 2')})
    with pytest.raises(InputError, match="format 2"):
        Calibration.load(path)
    np.savez(path, **arrays | {"dark": np.array([{}], object)})
    with pytest.raises(InputError, match="damaged"):
        Calibration.load(path)


def test_the_real_grid_is_the_same_in_the_white_image_and_the_frame(data):
    folder = data / "lightfield" / "guv"
    optics = Optics.load(folder / "optics.yaml")
    white, frame = (tifffile.imread(folder / f"{name}.tif") for name in ("white", "lightfield"))
    grids = calibrate(optics, white=white).grid, calibrate(optics, frame).grid
    assert grids[0].pitch == pytest.approx(15.40, abs=0.01)
    assert np.abs(grids[0].places(1) - grids[1].places(1)).max() < 0.5


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("lenslet_pitch_um", "lenslet_pich_um", "lenslet_pich_um .* Use lenslet_pitch_um"),
        ("na: 0.4\n", "", "lacks na"),
        ("na: 0.4", "na: 0,4", "na in .* plain number"),
        ("na: 0.4", "na: [0.4, 0.5]", "plain number"),
        ("na: 0.4", "na: nan", "na is nan"),
        ("na: 0.4", "na: 0.4\nNA: 0.3", "second time"),
        ("na: 0.4", "na: 1.2", "impossible"),
        ("600.0", "0.6", "nanometres"),
        ("1750", "17500", "lenslet_focal_um"),
    ],
)
def test_a_fault_in_the_optics_is_named(optics_file, old, new, named):
    optics_file.write_text(optics_file.read_text().replace(old, new))
    with pytest.raises(InputError, match=named):
        Optics.load(optics_file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_optics_are_read_as_windows_saves_them(optics, optics_file, encoding):
    optics_file.write_text(f"# µm\n{optics_file.read_text()}", encoding, newline="\r\n")
    assert Optics.load(optics_file) == optics


def test_depths_end_at_the_last_whole_step():
    assert Voxels.parse("-0.3:0.35:0.1") == Voxels(-0.3, 0.3, 0.1)
    assert len(Voxels(-0.3, 0.3, 0.1).depths_um) == 7
    for typed in ("1:2", "3:1:1", "0:1:0", "0:inf:1", "0:1e9:1", "a:b:c"):
        with pytest.raises(InputError):
            Voxels.parse(typed)
