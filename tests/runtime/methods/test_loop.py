from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime import InputError, psf
from piddpm_runtime.estimation.noise import measure_noise
from piddpm_runtime.methods.conditioning.plane import WienerConditioning
from piddpm_runtime.methods.diffusion.guidance import DataStep, l1_gradient, physics_gradient, tv_gradient
from piddpm_runtime.methods.diffusion.loop import draws
from piddpm_runtime.methods.diffusion.sampling_noise import positional_noise
from piddpm_runtime.models.schedule import Schedule
from piddpm_runtime.models.spec import ModelSpec, Sampling
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.physics.plane import PlanePhysics

CONDITIONING, WINDOW = WienerConditioning([0.3, 0.03]), (slice(0, 128), slice(0, 128))
SPEC = ModelSpec("clean", CONDITIONING.description, Schedule(), Sampling(), halo=32, stride=8)


def first_draw(network, spec, sampling, observation):
    return next(draws(network, spec, sampling, observation, partial(positional_noise, 0, WINDOW, 1, range(1))))


@pytest.fixture
def observation(filaments, scope):
    image = filaments[0]
    return CONDITIONING.observe_planes(image[None, None], PlanePhysics(psf(scope), measure_noise(image)), WINDOW)


def gaussian_network(predicts, mean, variance):
    """The exact denoiser for objects whose pixels are independent and normal."""

    def network(state, features, alpha_bar, optics):
        a = float(alpha_bar[0])
        noise = (1 - a) ** 0.5 * (state - a**0.5 * mean) / (a * variance + 1 - a)
        clean = mean + a**0.5 * variance * (state - a**0.5 * mean) / (a * variance + 1 - a)
        return noise if predicts == "noise" else clean, np.log(variance * (1 - a) / (a * variance + 1 - a)) + 0 * state

    return network


@pytest.mark.parametrize("predicts", ["clean", "noise"])
def test_an_exact_denoiser_gives_draws_from_its_distribution(observation, predicts):
    spec = replace(SPEC, predicts=predicts, schedule=Schedule(final_alpha_bar=1e-4 * (predicts == "noise")))
    draw = first_draw(gaussian_network(predicts, 2, 0.49), spec, Sampling(300, guidance=0), observation).clean
    assert (draw.mean(), draw.std()) == (pytest.approx(2, abs=0.02), pytest.approx(0.7, rel=0.03))


def test_one_step_gives_the_mean(observation):
    draw = first_draw(gaussian_network("clean", 2, 0.49), SPEC, Sampling(1, guidance=0), observation)
    np.testing.assert_allclose(draw.clean, 2)


def test_guidance_restores_the_sum_and_a_stronger_one_fits_better(observation, rng):
    wrong = rng.normal(0.3, 0.3, observation.image.shape).astype(np.float32)
    signals = [observation.signal(x) for x in (wrong, *(DataStep(observation, s)(wrong) for s in (1, 10)))]
    misfits = [np.square(observation.operator(signal) - observation.image).mean() for signal in signals]
    assert misfits == sorted(misfits, reverse=True)
    assert signals[1].sum() == pytest.approx(observation.image.sum(), rel=1e-4)


def test_the_papers_gradient_pulls_a_draw_toward_the_image(observation):
    spec = replace(SPEC, predicts="noise", schedule=Schedule(final_alpha_bar=1e-4), learned_nu=0.1)
    network = gaussian_network("noise", 0, 1)
    found = [first_draw(network, spec, Sampling(50, guidance=g), observation).clean for g in (0, 10)]
    free, guided = (np.square(observation.operator(observation.signal(d)) - observation.image).mean() for d in found)
    assert guided < 0.7 * free


@pytest.mark.parametrize("name", ["tv", "l1"])
def test_a_regulariser_lowers_its_own_measure(observation, name):
    measure = {"tv": lambda x: np.abs(np.diff(x)).sum(), "l1": lambda x: np.abs(x).sum()}[name]
    samplings = [Sampling(10, guidance=0, regulariser=name, regulariser_weight=weight) for weight in (0, 0.05)]
    found = [first_draw(gaussian_network("clean", 0, 1), SPEC, each, observation).clean for each in samplings]
    assert measure(observation.signal(found[1])) < 0.97 * measure(observation.signal(found[0]))


def test_gradients_match_automatic_differentiation():
    torch.manual_seed(0)
    y, x, kernel = torch.randn(9, 11, requires_grad=True), torch.randn(9, 11), torch.rand(3, 4)
    blur = Blur(kernel / kernel.sum(), (9, 11))
    dy, dx = torch.diff(y, dim=0, append=y[-1:]), torch.diff(y, dim=1, append=y[:, -1:])
    pairs = [(y.abs().sum(), l1_gradient(y)), ((dy**2 + dx**2 + 1e-12).sqrt().sum(), tv_gradient(y))]
    pairs += [((blur(y) - x).abs().pow(m).sum(), physics_gradient(blur(y) - x, blur, m)) for m in (1, 2)]
    for value, gradient in pairs:
        torch.testing.assert_close(gradient, torch.autograd.grad(value, y)[0], atol=1e-4, rtol=1e-4)


@given(st.integers(1, 2000), st.floats(0.1, 2))
def test_levels_rise_from_noise_to_the_object(steps, shift):
    levels = Schedule(shift=shift).levels(steps)
    assert (len(levels), levels[0], levels[-1]) == (steps + 1, 0, 1)
    assert np.all(np.diff(levels) > 0)


@given(st.integers(0, 150), st.integers(0, 150), st.integers(1, 100))
def test_noise_depends_on_position_alone(y, x, size):
    window = (slice(y, y + size), slice(x, x + size))
    whole = positional_noise(3, (slice(0, 256), slice(0, 256)), 1, range(1), 2, 5)
    np.testing.assert_array_equal(positional_noise(3, window, 1, range(1), 2, 5), whole[:, :, *window])


def test_a_description_survives_its_metadata_and_a_later_format_is_refused():
    assert ModelSpec.from_metadata(SPEC.to_metadata(), "model") == SPEC
    with pytest.raises(InputError, match="Upgrade"):
        ModelSpec.from_metadata(SPEC.to_metadata() | {"piddpm.format_version": "3"}, "model")
