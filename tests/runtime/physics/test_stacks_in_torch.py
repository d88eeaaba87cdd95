import numpy as np
import pytest

from piddpm_runtime import Microscope
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.methods.stack_solver import solve
from piddpm_runtime.optics.kernels import stack_psf
from piddpm_runtime.physics.bases import FourierBasis
from piddpm_runtime.physics.stack_blur import StackBlur, ring_transfer
from piddpm_runtime.physics.stack_inverse import StackInverse
from piddpm_runtime.run import Run
from piddpm_runtime.specimens.volumes import volume

torch = pytest.importorskip("torch")

WIDEFIELD = Microscope(1.1, 540, 0.1, z_step_um=0.35)
OVERSAMPLED = Microscope(1.35, 540, 0.03, z_step_um=0.22, modality="confocal")


def assert_same(tensor, array):
    np.testing.assert_allclose(tensor.numpy(), array, atol=1e-5 * np.abs(array).max())


@pytest.mark.parametrize(("scope", "shape"), [(WIDEFIELD, (7, 40, 57)), (OVERSAMPLED, (3, 65, 48))])
def test_torch_blurs_and_solves_a_stack_as_numpy_does(scope, shape, rng):
    slices, kernel = shape[0], stack_psf(scope, shape[0])
    sharp = 3e5 * volume((slices + 4, *shape[1:]), 3, rng, "filaments")
    plain, blur = (StackBlur(ring_transfer(kernel), slices, like=like) for like in (None, torch.tensor(sharp)))
    stack = rng.poisson(plain(sharp).clip(min=0) + 10).astype(np.float32)
    assert_same(blur(torch.tensor(sharp)), plain(sharp))
    assert_same(blur.adjoint(torch.tensor(stack)), plain.adjoint(stack))
    assert_same(blur.smoothed(2)(torch.tensor(sharp)), plain.smoothed(2)(sharp))

    signal, focus = Survey.of(stack).signal, kernel[len(kernel) // 2]
    expected, inverse = (StackInverse(each, focus, signal, jitter=0.01) for each in (plain, blur))
    assert inverse.noise_gain == pytest.approx(expected.noise_gain, rel=1e-5)
    solution = solve(expected, stack, 5, Run())
    assert solution.sparse.max() > 10
    for found, wanted in zip(solve(inverse, torch.tensor(stack), 5, Run()), solution, strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_the_fourier_basis_wraps_light_around_the_edges(convert, rng):
    image, step = rng.random((6, 9), np.float32), np.zeros((3, 5), np.float32)
    step[2, 0] = 1
    basis = FourierBasis(image.shape, convert(image))
    transfer = basis.transfer(convert(step))
    np.testing.assert_allclose(basis.filter(convert(image), transfer), np.roll(image, (1, -2), (0, 1)), atol=1e-5)
    np.testing.assert_allclose(
        basis.filter_adjoint(convert(image), transfer), np.roll(image, (-1, 2), (0, 1)), atol=1e-5
    )
