"""Pixels that are not data change nothing, and data is left alone."""

import logging

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from piddpm_runtime.lightfield import Calibration, Optics, Reconstructor, calibrate, objects
from piddpm_runtime.lightfield.screening import Omissions, screen
from piddpm_runtime.lightfield.unseen import unseen


@pytest.fixture(scope="module", params=["dilfm", "richardson-lucy"])
def reconstruct(request, calibration, voxels, dictionary):
    options = {"dictionary": dictionary} if request.param == "dilfm" else {"iterations": 16}
    return Reconstructor(calibration, voxels, method=request.param, **options)


@pytest.fixture(scope="module")
def usual(reconstruct, record):
    """A frame's volume, and how far that of another exposure lies from it."""
    first, second = reconstruct(record([1, 1]))
    return first, np.linalg.norm(first - second)


@pytest.mark.parametrize("blank", [0, 100, 65535, np.nan])
def test_a_blank_frame_gives_a_blank_volume_and_changes_no_other(reconstruct, record, usual, blank):
    frames = record([1, 1])
    frames[1] = blank
    volumes, omissions = reconstruct.counted(frames)
    assert not volumes[1].any()
    assert np.linalg.norm(volumes[0] - usual[0]) < 0.01 * usual[1]
    assert omissions == [Omissions(), Omissions(blank=1)]


@pytest.mark.parametrize(
    ("place", "value", "omitted"),
    [
        (np.s_[:8], 0, Omissions(missing=896)),
        (np.s_[28:30, 28:30], 0, Omissions(missing=4)),
        (np.s_[28:34, 24:30], 100, Omissions(missing=36)),
        (np.s_[24:28, 26:30], 100, Omissions(missing=16)),
        (np.s_[70:80, 10:20], 3000, Omissions(saturated=100)),
        (np.s_[::9, ::10], np.nan, Omissions(missing=132)),
        (np.s_[30, 30], np.inf, Omissions(missing=1)),
        (np.s_[28, 28], 9000, Omissions(defects=1)),
        (np.s_[80, 12], 260, Omissions(defects=1)),
        (np.s_[50:52, 50:52], 5000, Omissions(defects=4)),
        (np.s_[80:83, 12:15], 600, Omissions(defects=9)),
        (np.s_[np.arange(60, 74) // 2, np.arange(80, 94)], 4000, Omissions(defects=14)),
    ],
)
def test_a_flaw_is_counted_and_changes_less_than_noise(reconstruct, record, usual, place, value, omitted):
    frames = record([1, 1])
    frames[0][place] = value
    volumes, omissions = reconstruct.counted(frames)
    assert omissions == [omitted, Omissions()]
    assert np.linalg.norm(volumes[0] - usual[0]) < usual[1]


def test_voxels_behind_padding_are_unseen_and_the_rest_keep_their_light(reconstruct, record, usual):
    frame = record([1, 1])[0]
    frame[:, 56:] = 0
    volume = reconstruct(frame)
    assert unseen(volume)[..., 40:].all()
    assert not unseen(volume)[..., :30].any()
    assert volume[..., :26].sum() == pytest.approx(usual[0][..., :26].sum(), rel=0.02)


def test_light_that_saturates_is_made_up_from_the_other_pixels(reconstruct, record, usual):
    frame = record([1, 1])[0]
    clipped = np.minimum(frame, frame.max() / 2)
    assert abs(reconstruct(clipped).sum() - usual[0].sum()) < (frame - clipped).sum() * 0.6


def test_a_flaw_does_not_spread_when_the_frame_is_resampled(optics, record):
    frame = ndimage.rotate(record([1])[0], 3, reshape=False, order=1, mode="nearest")[7:-7, 7:-8]
    calibration = calibrate(optics, frame, dark=100)
    usual = screen(frame, calibration)
    frame[70, 20], frame[:, -15:] = 60_000, 0
    flawed = screen(frame, calibration)
    kept = flawed.weights > 0
    assert flawed.omitted == Omissions(missing=15 * len(frame), defects=1)
    assert kept.mean() > 0.75
    assert np.abs(flawed.counts - usual.counts)[kept].max() < 0.03 * usual.counts.max()


def test_padding_is_told_from_the_zeros_of_a_photon_counter(calibration, project, rng):
    frame = rng.poisson(project(np.full(project.volume_shape, 8)) * 0.6)
    assert (frame == 0).any()
    assert screen(frame, calibration).omitted == Omissions()
    frame[:, :21] = 0
    assert not screen(frame, calibration).weights[:, :21].any()


@pytest.mark.parametrize("peak", [100, 20_000])
def test_points_and_specimens_are_left_alone(calibration, project, optics, voxels, rng, peak):
    volumes = [objects.generated(number, project.volume_shape, voxels.aspect(optics), rng) for number in range(6)]
    for depth, y, x in np.ndindex(5, 2, 2):
        volumes.append(np.zeros(project.volume_shape))
        volumes[-1][depth, 28 + y, 28 + x] = 1
    for light in np.maximum(project(np.stack(volumes)), 0):
        light *= peak / light.max()
        for frame in (100 + light, np.round(rng.poisson(light) + rng.normal(100, 2, light.shape))):
            assert screen(frame, calibration).omitted == Omissions()


def test_single_photons_at_a_high_gain_are_no_defects(calibration, project, ball, rng):
    light = np.maximum(project(ball(0, 20, 20) + ball(4, 36, 40)), 0)
    frame = 50 * rng.poisson(5 * light / light.max() + 0.002) + rng.normal(100, 3, light.shape)
    assert screen(frame, calibration).omitted == Omissions()
    frame[90, 100] = 5000
    assert screen(frame, calibration).omitted == Omissions(defects=1)


@pytest.mark.parametrize("name", ["guv", "guv_simulated", "worm"])
def test_sample_frames_are_all_data(data, name):
    folder = data / "lightfield" / name
    frame = tifffile.imread(next(folder.glob("lightfield*.tif")))
    assert screen(frame, calibrate(Optics.load(folder / "optics.yaml"), frame)).omitted == Omissions()


def test_warm_pixels_show_in_a_long_series_or_a_dark_one_and_are_stored(optics, record, tmp_path):
    frames, dark = record([1] * 60), record([0] * 60)
    frames[:, 85, 9] += 12
    dark[:, [28, 85], [28, 9]] += 12
    frames[7, 10, 100] += 5000
    assert np.argwhere(calibrate(optics, frames).defects).tolist() == [[85, 9]]
    calibrate(optics, frames, dark=dark).save(tmp_path / "c.npz")
    assert np.argwhere(screen(frames[0], Calibration.load(tmp_path / "c.npz")).weights == 0).tolist() == [
        [28, 28],
        [85, 9],
    ]


def test_python_is_told_what_was_left_out(calibration, voxels, record, caplog):
    frames = record([1, 1])
    frames[0], frames[1, 80, 12] = 0, 5000
    with caplog.at_level(logging.INFO, "piddpm"):
        Reconstructor(calibration, voxels, method="richardson-lucy", iterations=1)(frames)
    assert [(each.levelname, each.message[:7]) for each in caplog.records] == [
        ("WARNING", "1 frame"),
        ("INFO", "1 hot p"),
    ]
