from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime import Microscope, Restorer, psf, simulate
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.physics.base import Setup
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.plane import PlanePhysics
from piddpm_runtime.physics.stack import StackPhysics
from piddpm_runtime.specimens.volumes import volume

SCOPE = Microscope(1.3, 520, 0.08, z_step_um=0.25)
NOISE = PoissonGaussian(100.0, 9.0, 2.5)


@pytest.mark.parametrize(("slices", "upscale", "coma"), [(None, 1, 0), (None, 1, 0.5), (None, 2, 0.5), (5, 1, 0)])
@given(height=st.integers(1, 20), width=st.integers(1, 20))
def test_each_operator_has_its_exact_adjoint(slices, upscale, coma, height, width):
    rng, shape = np.random.default_rng(height), (height, width) if slices is None else (slices, height, width)
    image = rng.random(shape, np.float32)
    scope = replace(SCOPE, aberrations={7: coma} if coma else ())
    setup = Setup(scope, slices, upscale, 0, 0, NOISE, Survey.of(image.reshape(-1, height, width)))
    operator = (StackPhysics.of(setup) or PlanePhysics.of(setup)).operator(tuple(slice(7, 7 + n) for n in shape))
    back = operator.adjoint(image)
    estimate = rng.random(back.shape, np.float32)
    assert np.vdot(operator(estimate), image) == pytest.approx(np.vdot(estimate, back), rel=1e-4)


@pytest.mark.parametrize("upscale", [1, 2])
def test_training_gets_the_runtimes_operator_on_tensors(upscale, rng):
    kernel, window = psf(SCOPE, size=21), (slice(0, 12), slice(0, 14))
    estimate = rng.random((12 * upscale, 14 * upscale), np.float32)
    found = PlanePhysics(torch.tensor(kernel), NOISE, upscale).operator(window)(torch.tensor(estimate))
    np.testing.assert_allclose(found, PlanePhysics(kernel, NOISE, upscale).operator(window)(estimate), atol=1e-5)


@pytest.mark.parametrize("signal", [0, 4, 900])
def test_samples_have_the_mean_and_the_variance_of_their_model(signal, rng):
    counts = NOISE.sample(np.full((300, 300), signal, np.float32), rng)
    assert NOISE.variance(signal) == 9 + 2.5 * signal
    assert counts.var() == pytest.approx(NOISE.variance(signal), rel=0.02)
    assert counts.mean() == pytest.approx(100 + signal, abs=4 * float(counts.std()) / 300)


@pytest.mark.parametrize("modality", ["widefield", "confocal"])
@pytest.mark.parametrize("steps", [1, 4])
def test_guidance_pulls_a_stack_toward_its_image(modality, steps):
    scope = replace(SCOPE, modality=modality)
    inside = np.pad(volume((8, 48, 48), 3, np.random.default_rng(1)), [(2, 2), (0, 0), (0, 0)])
    image, truth = simulate(inside, scope, 50_000, background=3)
    free, guided = (Restorer(scope, steps=steps, guidance=strength) for strength in (0, 3))
    assert guided.check(image).residual_rms < 0.99 * free.check(image).residual_rms
    assert psnr(guided(image), truth) > psnr(free(image), truth)
    assert guided(image).mean() == pytest.approx(free(image).mean(), rel=0.005)
