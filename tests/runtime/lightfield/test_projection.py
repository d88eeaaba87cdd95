import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime import InputError
from piddpm_runtime.lightfield import Optics, Projector, Voxels, projector
from piddpm_runtime.lightfield.psf import distinct_kernels, white_lenslet
from piddpm_runtime.physics.projector import all_views, largest_core


def point_image(optics, depth_um, per_lenslet, voxel):
    """(lenslet y, view y, lenslet x, view x) for one voxel of the middle lenslet."""
    kernels = all_views(distinct_kernels(optics, depth_um, 0, per_lenslet), optics.views)
    return kernels[:, :, voxel[0] :: per_lenslet, voxel[1] :: per_lenslet][:, :, ::-1, ::-1].transpose(2, 0, 3, 1)


@given(
    st.integers(4, 7),
    st.integers(2, 5),
    st.tuples(st.integers(1, 14), st.integers(1, 14)),
    st.sampled_from([None, 1, 4]),
)
def test_the_projector_is_the_sum_over_voxels_and_has_an_exact_adjoint(optics, views, fine, lenslets, core):
    optics, rng = replace(optics, camera_pixel_um=70 / views), np.random.default_rng(0)
    kernels = [distinct_kernels(optics, depth, 0, fine) for depth in (-6, 0)]
    project = Projector(kernels, views, fine, lenslets, core=core)
    volumes, frames = rng.standard_normal((2, *project.volume_shape)), rng.standard_normal((2, *project.frame_shape))

    direct = 0
    for plane, kernel in zip(volumes[1], kernels, strict=True):
        padded = np.pad(plane, (kernel.shape[-1] - fine) // 2)
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[1:])[::fine, ::fine]
        direct += np.einsum("ijyx,uvyx->iujv", windows, all_views(kernel, views)).reshape(project.frame_shape)
    np.testing.assert_allclose(project(volumes)[1], direct, atol=1e-5 * abs(direct).max())

    frames += project(volumes) / direct.std()  # So that the products are far from zero.
    assert np.vdot(project(volumes), frames) == pytest.approx(np.vdot(volumes, project.adjoint(frames)), rel=1e-5)


def test_an_even_sheet_gives_the_white_image_and_keeps_its_light(optics, voxels):
    project = projector(optics, voxels, (6, 6), periodic=True)
    for depth in (0, 2):
        sheet = np.zeros(project.volume_shape)
        sheet[depth] = 1
        frame = project(sheet)
        assert frame.sum() == pytest.approx(sheet.sum(), rel=1e-4)
        np.testing.assert_allclose(frame / frame.mean(), np.tile(white_lenslet(optics), (6, 6)), atol=0.03)


@pytest.mark.parametrize("depth_um", [-14, 14])
def test_far_from_focus_the_light_lands_where_rays_do(depth_um):
    """A point beyond the focal plane is imaged in front of the lenslets, so its rays reach them diverging."""
    optics = Optics(60, 1.2, 1.35, 593, 100, 2500, 100 / 9)
    image = point_image(optics, depth_um, 3, (1, 1))
    sines = np.stack(np.meshgrid(*[np.linspace(-1, 1, 1500)] * 2)).reshape(2, -1) * optics.na / optics.medium_index
    sines = sines[:, np.hypot(*sines) < optics.na / optics.medium_index]
    cosine = np.sqrt(1 - (sines**2).sum(axis=0))
    lenslet = np.round(depth_um * sines / cosine / optics.lenslet_um).astype(int) + len(image) // 2
    behind = sines * optics.medium_index / optics.magnification * optics.lenslet_focal_um / optics.camera_pixel_um
    rays, moment = (np.zeros(image.shape[::2]) for _ in range(2))
    np.add.at(rays, tuple(lenslet), 1 / cosine)
    np.add.at(moment, tuple(lenslet), behind[1] / cosine)

    waves = image.sum(axis=(1, 3))
    assert np.abs(waves / waves.sum() - rays / rays.sum()).sum() < 0.15
    inner = np.hypot(*(np.indices(rays.shape) - len(rays) // 2)) < 6
    centroids = image.sum(axis=1) @ np.arange(-4, 5) / waves
    np.testing.assert_allclose(centroids[inner], moment[inner] / rays[inner], atol=0.35)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_the_psf_is_pyolafs(monkeypatch):
    """In air, since its lenslets take the medium's index. Its z runs the other way, and it drops faint values."""
    pytest.importorskip("pyolaf")
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[3] / "benchmarks"), *sys.path])
    from lightfield_peer import Pyolaf

    optics, voxels = Optics(20, 0.4, 1, 600, 70, 1750, 70 / 11), Voxels(-20, 20, 20, 11)
    peer = Pyolaf(optics, voxels, 11)
    peer.compute_psf()
    for slice_, depth_um in enumerate(voxels.depths_um):
        for y, x in ((5, 5), (1, 3)):
            theirs, ours = peer.forward[y, x, slice_].toarray(), point_image(optics, -depth_um, 11, (y, x))
            ours = np.pad(ours.reshape(11 * len(ours), -1), len(theirs))
            top, left = (len(ours) // 2 - 5 + place - len(theirs) // 2 for place in (y, x))
            ours = ours[top : top + len(theirs), left : left + len(theirs)]
            assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.99


def test_the_psf_is_cached_by_its_parameters_and_survives_damage(optics, tmp_path, monkeypatch):
    def frame(optics):
        project = projector(optics, Voxels(0, 0, 5), (6, 6))
        return project(np.eye(24)[None])

    monkeypatch.setenv("PIDDPM_CACHE", str(tmp_path))
    first = frame(optics)
    (file,) = tmp_path.rglob("*.npz")
    with np.load(file) as stored:
        doubled = dict(stored) | {"0": 2 * stored["0"]}
    np.savez(file, **doubled)
    np.testing.assert_array_equal(frame(optics), 2 * first)  # So it came from the file.
    other = frame(replace(optics, emission_nm=500))
    assert other.sum() == pytest.approx(first.sum(), rel=0.05)
    assert not np.allclose(other, first)
    file.write_bytes(file.read_bytes()[:300])
    np.testing.assert_array_equal(frame(optics), first)


def test_only_a_frame_whose_matrices_pass_a_gigabyte_is_tiled():
    entries, reach = 21 * (15 * 4) ** 2, 20  # Of 4 bytes, for each of (period / 2 + 1)² frequencies.
    assert largest_core((90, 90), reach, entries) == 90
    # Three tiles a side would take 1.52 GB with their overlap, and four take 1.02 GB, which is under 2³⁰ bytes.
    assert 300 / 4 <= largest_core((300, 300), reach, entries) < 300 / 3


@pytest.mark.parametrize(("voxels", "cause"), [(Voxels(0, 900, 100), "spreads"), (Voxels(-400, 400, 4, 17), "GB")])
def test_sizes_past_the_limits_are_refused(optics, voxels, cause):
    with pytest.raises(InputError, match=cause):
        projector(optics, voxels, (100, 100))
