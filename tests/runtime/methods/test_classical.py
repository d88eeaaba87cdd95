from itertools import islice

import numpy as np
import pytest
from skimage import restoration

from piddpm_runtime import psf, restore
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.methods.classical import richardson_lucy
from piddpm_runtime.physics.blur import Blur


def test_richardson_lucy_matches_scikit_image_away_from_the_edges(scope, rng):
    kernel = psf(scope, size=15)
    blur = Blur(kernel, (96, 96))
    image = blur(np.pad(rng.random((32, 32), np.float32) ** 6, 32)).clip(min=0)
    expected = restoration.richardson_lucy(image, kernel, 21, clip=False)  # Its first iteration is our start.
    np.testing.assert_allclose(
        next(islice(richardson_lucy(image, blur), 19, None)), expected, atol=2e-3 * expected.max()
    )


def test_wiener_solves_its_normal_equations(scope, rng):
    blur, image = Blur(psf(scope), (20, 24)), rng.random((20, 24), np.float32)
    estimate = blur.deconvolved(image, 2.0 * blur.basis.frequency_squared)
    padded = np.pad(estimate, 1, "edge")
    laplacian = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * estimate
    np.testing.assert_allclose(blur.adjoint(blur(estimate) - image), 2.0 * laplacian / (2 * np.pi) ** 2, atol=1e-5)


@pytest.mark.parametrize("options", [{"method": "wiener"}, {"method": "richardson-lucy", "iterations": 10}])
def test_each_baseline_gains_and_keeps_the_signal(filaments, scope, options):
    image, truth = filaments
    result = restore(image, scope, **options)
    assert psnr(result, truth) > psnr(image, truth) + 1.5
    assert result.mean() - 100 == pytest.approx(image.mean() - 100, rel=2e-3)
