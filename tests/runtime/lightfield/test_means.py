"""A calibration does not depend on the order of the frames, or on those that say nothing."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from piddpm_runtime.lightfield import Reconstructor, calibrate
from piddpm_runtime.lightfield.psf import white_lenslet

seeds = st.integers(0, 2**16)


def distance(found, usual):
    return np.linalg.norm(found - usual) / np.linalg.norm(usual)


def shuffled(rng, *series):
    return rng.permutation(np.concatenate(series))


@pytest.fixture(scope="module")
def volume(optics, voxels):
    def of(frame, *frames, **images):
        calibration = calibrate(optics, *frames, **images)
        return Reconstructor(calibration, voxels, method="richardson-lucy", iterations=10)(frame)

    return of


@pytest.fixture(scope="module")
def noise(volume, record):
    """How far apart the volumes of two exposures lie."""
    return distance(*(volume(frame, frame, dark=100) for frame in record([1, 1])))


@pytest.fixture(scope="module")
def sheet(optics):
    """Makes frames of a sheet of dye that is lit unevenly, one for each brightness."""
    light = np.tile(white_lenslet(optics), (14, 16)) * np.linspace(600, 1400, 112)

    def frames(levels, seed=0):
        rng, expected = np.random.default_rng(seed), np.multiply.outer(levels, light)
        return np.round(rng.poisson(expected) + rng.normal(100, 2, expected.shape))

    return frames


@given(seeds, st.integers(1, 12))
def test_repeating_and_reordering_frames_changes_nothing(volume, record, seed, repeats):
    frames = record([1, 1, 3, 0.5, 0], seed)
    longer = shuffled(np.random.default_rng(seed), *[frames] * repeats)
    assert distance(volume(frames[0], longer), volume(frames[0], frames)) < 1e-4


@given(seeds, st.integers(0, 80), st.sampled_from([0, 100, 65535, np.nan]), st.floats(0, 30))
def test_empty_frames_blank_ones_and_a_flash_change_less_than_noise(volume, record, noise, seed, count, blank, flash):
    frames = record([1, 1, 1], seed)
    others = record([0] * count + [flash], seed + 1), np.full((5, *frames.shape[1:]), blank)
    longer = shuffled(np.random.default_rng(seed), frames, *others)
    assert distance(volume(frames[0], longer), volume(frames[0], frames)) < noise / 2


@given(seeds, st.integers(0, 99))
def test_a_turned_grid_is_found_in_one_frame_of_a_hundred(optics, seed, place):
    rng, light = np.random.default_rng(seed), np.tile(4 * white_lenslet(optics), (18, 18))
    light = ndimage.rotate(light, 3, reshape=False, order=1)[12:-12, 12:-13]
    frames = rng.normal(100, 2, (100, *light.shape))
    frames[place] += rng.poisson(light)
    alone, among = calibrate(optics, frames[place]), calibrate(optics, frames)
    assert abs(among.grid.rotation_degrees) == pytest.approx(3, abs=0.2)
    assert np.abs(among.grid.places(1) - alone.grid.places(1)).max() < 0.02


@given(seeds, st.integers(1, 4), st.sampled_from([0, 65535, np.nan]))
def test_white_and_dark_series_obey_the_same_laws(volume, record, sheet, noise, seed, repeats, blank):
    rng, (frame,), white, dark = np.random.default_rng(seed), record([1]), sheet([1] * 4), sheet([0] * 4, 1)
    usual, blanks = volume(frame, frame, white=white, dark=dark), np.full_like(white, blank)
    white[0, :, :20], dark[0, 30:50, 30:50] = 0, 0
    white[1, 20, 10:19] += 30_000
    dark[1, 18, 25:28] += 3000
    white = shuffled(rng, *[white] * repeats, sheet([0] * 30 + [9], seed), blanks)
    dark = shuffled(rng, *[dark] * repeats, sheet([0.2], seed), blanks)
    assert distance(volume(frame, frame, white=white, dark=dark), usual) < noise / 2


@pytest.mark.parametrize("value", [0, 65535, np.nan])
def test_gaps_in_the_white_and_the_dark_image_are_filled_and_named(optics, volume, record, sheet, noise, value):
    (frame,), (white, dark) = record([1]), sheet([1, 0])
    usual = volume(frame, frame, white=white, dark=dark)
    white[20:36, 22:40], dark[55:70, 70:80] = value, value
    assert distance(volume(frame, frame, white=white, dark=dark), usual) < noise
    notes = calibrate(optics, frame, white=white, dark=dark).notes
    assert [note.split(" image")[0] for note in notes] == ["150 pixel(s) of the dark", "288 pixel(s) of the white"]


def test_empty_frames_correct_a_dark_level_that_a_bright_haze_hides(optics, project, record, rng):
    hazy = 100 + rng.poisson(project(np.full((2, *project.volume_shape), 300)))
    stray = 100 + rng.poisson(2000, hazy.shape)
    assert abs(calibrate(optics, hazy).dark - 100) > 10
    assert calibrate(optics, np.concat([hazy, stray])).dark == calibrate(optics, hazy).dark
    assert calibrate(optics, np.concat([hazy, stray, record([0])])).dark == pytest.approx(100, abs=0.2)


def test_a_blank_frame_with_a_time_stamp_sets_no_dark_level(optics, record):
    frames = record([1, 1, 1, 1])
    frames[3], frames[3, 0, :14] = 0, np.arange(14)
    assert calibrate(optics, frames).dark == pytest.approx(calibrate(optics, frames[:3]).dark, abs=0.1)
    assert calibrate(optics, 0 * frames, dark=100).dark == 100


def test_padding_in_every_frame_is_kept_out_of_the_grid_and_the_dark_level(optics, record):
    frames = record([1, 1, 1])
    usual, padded = calibrate(optics, frames), calibrate(optics, np.pad(frames, [(0, 0), (35, 14), (70, 7)]))
    assert padded.dark == pytest.approx(usual.dark, abs=0.3)
    assert replace(padded.grid, rows=14, columns=16) == usual.grid
