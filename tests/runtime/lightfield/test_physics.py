"""The light field as a physics, and the methods that see nothing else."""

from dataclasses import replace
from threading import Event

import numpy as np
import pytest

from piddpm_runtime import Cancelled, InputError
from piddpm_runtime.lightfield import Calibration, Reconstructor
from piddpm_runtime.lightfield.dilfm import DiLFM
from piddpm_runtime.lightfield.grid import Grid
from piddpm_runtime.lightfield.screening import screen
from piddpm_runtime.methods.classical import RichardsonLucy
from piddpm_runtime.physics.light_field import cropped, padded
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.plane import PlanePhysics
from piddpm_runtime.run import Run


def given(frames, calibration, voxels):
    reconstructor = Reconstructor(calibration, voxels, method="richardson-lucy")
    return reconstructor.counts_and_physics([screen(frame, calibration) for frame in frames])


def test_the_operator_has_an_exact_adjoint_with_a_flat_field_and_gaps(calibration, voxels, record, rng):
    frames = record([1, 1])
    frames[0, 20:40, 30:50] = np.nan
    uneven = replace(calibration, response=rng.uniform(0.3, 1.5, calibration.shape).astype(np.float32))
    counts, physics = given(frames, uneven, voxels)
    operator = physics.operator(physics.window)
    volumes = rng.standard_normal(operator.adjoint(counts).shape)
    images = rng.standard_normal(counts.shape) + operator(volumes) / operator(volumes).std()
    assert np.vdot(operator(volumes), images) == pytest.approx(np.vdot(volumes, operator.adjoint(images)), rel=1e-5)


def test_a_pixel_records_its_light_unless_it_is_missing_or_saturated(calibration, voxels, project, ball):
    volume = 10 + 2000 * ball(1, 16, 16) + 2000 * ball(3, 36, 44)
    light = project(volume)
    ceiling = round(light.max() / 2)
    frame = 100 + np.minimum(light, ceiling)
    frame[80:, :20] = np.nan
    counts, physics = given([frame], calibration, voxels)
    expected = physics.expected(padded(volume, voxels.per_lenslet)[None], counts, physics.window)
    np.testing.assert_allclose(expected, padded(np.nan_to_num(frame - 100), 7)[None], atol=1e-4 * ceiling)
    np.testing.assert_allclose(counts, expected, atol=1e-4 * ceiling)


def test_a_points_light_stays_within_the_halo(calibration, voxels, record):
    counts, physics = given(record([1]), calibration, voxels)
    point = np.zeros((1, 5, 80, 88))
    point[0, 0, 40, 44] = 1
    image = physics.expected(point, counts, physics.window)[0]
    farthest = np.abs(np.argwhere(image > 1e-5 * image.max()) - [70, 77]).max()
    assert physics.halo - 7 <= farthest < physics.halo + 7  # To within a lenslet.


def test_a_part_of_the_frame_is_refused(calibration, voxels, record):
    with pytest.raises(ValueError, match="whole frame"):
        given(record([1]), calibration, voxels)[1].operator(np.s_[0:70, 0:70])


@pytest.mark.parametrize(("pitch", "degrees"), [(7, 0), (7, 3), (34, 0)])
def test_the_noise_is_that_of_the_cameras_pixels_in_a_rectified_one(optics, voxels, rng, pitch, degrees):
    """A gain of 2, and a read noise of 3 counts. 34 pixels a lenslet are binned 2 x 2."""
    optics, side = replace(optics, camera_pixel_um=70 / pitch), 238
    grid = Grid(pitch, degrees, (pitch - 1) / 2, (pitch - 1) / 2, side // pitch, side // pitch)
    photons = np.tile(np.linspace(-10, 40, side).clip(0), (2, side, 1))
    frames = 100 + 2 * rng.poisson(photons) + rng.normal(0, 3, photons.shape)
    frames[0, :60, 100:] = np.nan
    calibration = Calibration(optics, (side, side), grid, np.array(100, np.float32))
    _, physics = given(frames, calibration, replace(voxels, first_um=0, last_um=0))
    read_variance, signals = 9 * (pitch / optics.views) ** 2, np.array([0, 60])
    assert physics.noise.floor == physics.offset == 0
    np.testing.assert_allclose(physics.noise.variance(signals), read_variance + 2 * signals, rtol=0.15)


def test_the_noise_of_a_specimens_frame_draws_others_like_it(calibration, voxels, project, ball, record, rng):
    light = project(0.2 * (10 + 2000 * (ball(1, 16, 16) + ball(3, 36, 44))))
    frames = record([0.2] * 4)
    drawn = given(frames, calibration, voxels)[1].noise.sample(np.stack([light] * 4), rng)
    assert np.std(drawn - light) == pytest.approx(np.std(frames - 100 - light), rel=0.15)


@pytest.fixture(params=["dilfm", "richardson-lucy"])
def method(request, dictionary):
    return request.param, DiLFM(dictionary) if request.param == "dilfm" else RichardsonLucy(dictionary.iterations)


def test_a_method_needs_only_the_physics_and_never_its_noise(method, calibration, voxels, dictionary, record):
    (name, method), frames = method, record([1])
    counts, physics = given(frames, calibration, voxels)
    volumes = method(counts, replace(physics, measure_noise=pytest.fail), physics.window, Run())["image"]
    options = {"dictionary": dictionary} if name == "dilfm" else {"iterations": dictionary.iterations}
    np.testing.assert_array_equal(
        cropped(volumes, 4), Reconstructor(calibration, voxels, method=name, **options)(frames)
    )
    assert method.settings(physics)["iterations"] == dictionary.iterations


def test_a_method_can_be_cancelled(method, calibration, voxels, record):
    counts, physics = given(record([1]), calibration, voxels)
    (cancel := Event()).set()
    with pytest.raises(Cancelled):
        method[1](counts, physics, physics.window, Run(cancel=cancel))


def test_dilfm_refuses_a_plane(dictionary):
    physics = PlanePhysics(np.ones((1, 1), np.float32), PoissonGaussian(0, 1, 1))
    with pytest.raises(InputError, match="only light fields"):
        DiLFM(dictionary)(np.ones((8, 8), np.float32), physics, np.s_[0:8, 0:8], Run())
