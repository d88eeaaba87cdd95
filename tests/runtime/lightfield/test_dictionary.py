from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime import InputError
from piddpm_runtime.lightfield import Dictionary, Reconstructor, Voxels
from piddpm_runtime.lightfield.patches import Patches
from piddpm_runtime.lightfield.sparse import k_svd, omp


def random_atoms(rng, count, length):
    atoms = rng.standard_normal((count, length), np.float32)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def test_omp_gives_scikit_learns_codes(rng):
    peer = pytest.importorskip("sklearn.linear_model").orthogonal_mp
    atoms, signals = random_atoms(rng, 1100, 20), random_atoms(rng, 300, 20)
    np.testing.assert_allclose(
        omp(signals, atoms, 5).toarray(), peer(atoms.T, signals.T, n_nonzero_coefs=5).T, atol=1e-4
    )
    np.testing.assert_allclose(omp(signals, atoms, 16, 0.3).toarray(), peer(atoms.T, signals.T, tol=0.09).T, atol=1e-4)


def test_omp_stops_at_empty_signals_and_repeated_atoms():
    codes = omp(np.array([[0, 0, 0], [2, 0, 5]]), np.eye(3)[[0, 0, 1]], 3).toarray()
    np.testing.assert_array_equal(codes, [[0, 0, 0], [2, 0, 0]])


def test_k_svd_finds_the_atoms_that_made_the_signals(rng):
    atoms = random_atoms(rng, 30, 20)
    signals = np.einsum(
        "nk,nkd->nd", rng.standard_normal((1500, 2), np.float32), atoms[rng.integers(30, size=(1500, 2))]
    )
    assert np.mean(np.abs(atoms @ k_svd(signals, 30, 2, 20, rng).T).max(axis=1) > 0.99) >= 0.8


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([2, 3]))
def test_patches_blend_back_into_their_slice_out_to_its_borders(height, width, stride):
    patches, volume = Patches(4 * stride, stride), np.random.default_rng(0).random((1, height, width))
    np.testing.assert_allclose(patches.blend(patches.cut(volume, 0)[0, :, :, 0], (height, width)), volume[0], atol=1e-5)


def test_an_even_volume_gets_no_detail(dictionary):
    for level in (0, 7):
        np.testing.assert_allclose(dictionary.refine(np.full((5, 9, 12), level, np.float32), 0.5), level, rtol=1e-4)


def test_a_stored_dictionary_is_the_same_and_refuses_what_it_was_not_made_for(
    dictionary, calibration, voxels, tmp_path, rng
):
    dictionary.save(tmp_path / "d.npz")
    loaded, volume = Dictionary.load(tmp_path / "d.npz"), rng.random((5, 12, 12), np.float32)
    np.testing.assert_array_equal(loaded.refine(volume, 0.7), dictionary.refine(volume, 0.7))
    other = replace(calibration, optics=replace(calibration.optics, emission_nm=520))
    with pytest.raises(InputError, match="emission_nm 600, not 520"):
        Reconstructor(other, voxels, dictionary=loaded)
    with pytest.raises(InputError, match="first_um -20, not -10"):
        Reconstructor(calibration, Voxels(-10, 30, 10), dictionary=loaded)
    with pytest.raises(InputError, match="16 iterations"):
        Reconstructor(calibration, voxels, dictionary=loaded, iterations=5)
    calibration.save(tmp_path / "c.npz")
    with pytest.raises(InputError, match="holds a calibration"):
        Dictionary.load(tmp_path / "c.npz")
