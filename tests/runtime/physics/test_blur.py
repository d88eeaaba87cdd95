import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from piddpm_runtime.physics.binning import binned, coarse_psf, interpolated, repeated
from piddpm_runtime.physics.blur import Blur

cases = st.tuples(st.lists(st.integers(2, 14), min_size=2, max_size=3), st.integers(1, 7), st.booleans())


def make(case):
    shape, side, symmetric = case
    rng = np.random.default_rng(side)
    kernel = rng.random((side,) * len(shape), np.float32)
    for axis in range(len(shape) * symmetric):
        kernel = kernel + np.flip(kernel, axis)
    return kernel / kernel.sum(), *rng.random((2, *shape), np.float32)


@given(cases)
def test_blurring_is_convolution_with_mirrored_edges(case):
    kernel, image, _ = make(case)
    expected = ndimage.convolve(np.pad(image, 8, "symmetric"), kernel)[(slice(8, -8),) * image.ndim]
    np.testing.assert_allclose(Blur(kernel, image.shape)(image), expected, atol=1e-5)


@given(cases)
def test_the_adjoint_is_exact(case):
    kernel, x, y = make(case)
    blur = Blur(kernel, x.shape)
    assert np.vdot(blur(x), y) == pytest.approx(np.vdot(x, blur.adjoint(y)), rel=1e-5)


@given(cases)
def test_torch_gives_what_numpy_gives(case):
    kernel, image, _ = make(case)
    ours, theirs = Blur(kernel, image.shape), Blur(torch.tensor(kernel), image.shape)
    np.testing.assert_allclose(theirs(torch.tensor(image)), ours(image), atol=1e-5)
    np.testing.assert_allclose(theirs.adjoint(torch.tensor(image)), ours.adjoint(image), atol=1e-5)


@pytest.mark.parametrize("side", [3, 5, 7, 9])
def test_the_coarse_psf_is_the_fine_one_between_repeating_and_binning(side):
    kernel, image, _ = make(([9, 12], side, False))
    expected = binned(Blur(kernel, (18, 24))(repeated(image)))
    np.testing.assert_allclose(Blur(coarse_psf(kernel), image.shape)(image), expected, atol=1e-5)


def test_interpolation_keeps_the_mean_and_the_position(rng):
    image = np.pad(rng.random((6, 7)), 2)
    fine = interpolated(image)
    assert fine.mean() == pytest.approx(image.mean())
    np.testing.assert_allclose(ndimage.center_of_mass(fine), 2 * np.array(ndimage.center_of_mass(image)) + 0.5)
