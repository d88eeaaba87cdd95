import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime import Camera, Microscope, simulate
from piddpm_runtime.estimation.gaps import find_gaps
from piddpm_runtime.estimation.noise import measure_noise
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.specimens import specimen


def test_a_camera_has_poisson_and_read_noise(rng):
    camera = Camera(gain=2.5, offset=90, read_noise=3)
    frame = camera.expose(np.full((400, 400), 20.0), rng)
    assert frame.mean() == pytest.approx(90 + 2.5 * 20, rel=1e-3)
    assert frame.var() == pytest.approx(2.5**2 * (20 + 9), rel=0.015)


@given(st.floats(0.2, 30), st.floats(-500, 2000), st.sampled_from([60, 600, 6000]), st.integers(0, 50))
def test_the_noise_line_is_found_from_the_image(gain, offset, photons, seed):
    camera = Camera(gain, offset, 2)
    sharp = specimen(192, np.random.default_rng(seed), "nuclei")
    image, _ = simulate(sharp, Microscope(1.4, 520, 0.065), photons, background=5, camera=camera, seed=seed)
    found = measure_noise(image)
    for level in np.quantile(image, [0.5, 0.95]):
        assert found.sigma(np.array(level - found.floor)) == pytest.approx(camera.variance(level) ** 0.5, rel=0.15)


def test_sharp_detail_is_not_taken_for_noise(rng):
    image, _ = simulate(specimen(256, rng, "spots"), Microscope(0.75, 520, 0.33), 5000, background=50)
    assert measure_noise(image).floor_variance == pytest.approx(52, rel=0.3)


def test_a_known_camera_replaces_the_fit(filaments):
    found = measure_noise(filaments[0], gain=3, offset=100, read_noise=2)
    assert (found.gain, found.floor_variance) == (3, pytest.approx(3 * (found.floor - 100) + 36))


def test_an_unknown_offset_is_bounded_from_below_and_a_given_one_is_used(filaments):
    planes = filaments[0][None]
    assert np.mean(planes < Survey.of(planes).offset) < 0.002
    assert Survey.of(planes).no_light == pytest.approx(100, abs=8)
    assert Survey.of(planes, {"offset": 97}).offset == 97


def test_padding_and_saturation_leave_the_calibration_alone(filaments):
    image = filaments[0].round().astype(np.uint16)
    spoilt = np.pad(np.minimum(image, 220), ((0, 0), (40, 0)))
    survey = Survey.of(spoilt[None])
    assert survey.sweep.missing == 128 * 40
    assert 0.6 < survey.sweep.saturated / np.count_nonzero(image >= 220) <= 1
    assert survey.noise.floor == pytest.approx(measure_noise(image).floor, abs=2)
    assert survey.noise.gain == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize("photons", [0.02, 0.5, 3])
def test_counted_photons_are_neither_padding_nor_saturation(photons, rng):
    assert find_gaps(rng.poisson(photons, (1, 200, 200)).astype(np.float32)) is None
