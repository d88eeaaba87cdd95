import re
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tifffile

from piddpm_runtime.evaluation import psnr
from piddpm_runtime.lightfield import Optics, Reconstructor, Voxels, calibrate, objects, projector
from piddpm_runtime.lightfield.estimate import first_estimate
from piddpm_runtime.lightfield.screening import screen
from piddpm_runtime.methods.classical import richardson_lucy
from piddpm_runtime.physics.light_field import cropped


@pytest.fixture(scope="module")
def dilfm(calibration, voxels, dictionary):
    return Reconstructor(calibration, voxels, dictionary=dictionary)


def test_dilfm_beats_its_first_estimate_and_the_best_richardson_lucy(dilfm, project, optics, voxels):
    gains = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        truth = 3000 * objects.beads(project.volume_shape, voxels.aspect(optics), rng)
        frame = objects.noisy(np.maximum(project(truth), 0), 20, rng)
        best = max(psnr(each, truth) for each in islice(richardson_lucy(frame, project), 60))
        counts, physics = dilfm.counts_and_physics([screen(100 + frame, dilfm.calibration)])
        first = psnr(cropped(first_estimate(counts, physics.projection, 16)[0], voxels.per_lenslet), truth)
        gains.append(psnr(dilfm(100 + frame), truth) - np.array([best, first]))
    assert (np.mean(gains, axis=0) > [2, 0.1]).all()


def test_the_cameras_gain_only_scales_the_volume(dilfm, project, ball, rng):
    frame = rng.poisson(project(500 * ball(3, 20, 30)) + 1)
    usual = dilfm(100 + frame)
    assert usual.dtype == np.float32
    assert usual.min() >= 0
    for gain in (2**-6, 1000):
        assert psnr(dilfm(100 + gain * frame) / gain, usual) > 60


@pytest.mark.parametrize("method", ["dilfm", "richardson-lucy"])
def test_a_series_has_one_scale(dilfm, calibration, voxels, project, ball, rng, method):
    """A steady ball; then one five times as bright enters; then the light is off."""
    reconstruct = dilfm if method == "dilfm" else Reconstructor(calibration, voxels, method=method)
    steady, bright = 2000 * ball(1, 14, 14), 10_000 * ball(4, 40, 48)
    frames = 100 + rng.poisson(np.maximum(project(np.stack([steady, steady + bright, 0 * steady])), 0))
    alone, both, empty = reconstruct(frames)
    for volume in (alone, both):
        assert volume[:, :28, :30].sum() == pytest.approx(steady.sum(), rel=0.03)
    assert both[:, 28:, 30:].sum() == pytest.approx(bright.sum(), rel=0.03)
    assert both[:, 28:, 30:].sum(axis=(1, 2)).argmax() == 4
    assert empty.max() < 1e-4 * alone.max()
    assert psnr(reconstruct(frames[0]), alone) > 60


def test_read_noise_alone_leaves_almost_no_light(dilfm, project, rng):
    assert dilfm(rng.normal(100, 10, project.frame_shape)).sum() < 0.5 * np.prod(project.frame_shape)


def test_a_sheet_wider_than_the_field_is_filled_out_to_the_borders(dilfm, optics, voxels):
    project = projector(optics, voxels, (14, 16), periodic=True)
    light = dilfm(100 + project(np.full(project.volume_shape, 100))).sum(axis=0)
    np.testing.assert_allclose(light, 500, rtol=0.15)


def test_the_real_vesicle_is_a_ring(data):
    folder = data / "lightfield" / "guv"
    optics, voxels = Optics.load(folder / "optics.yaml"), Voxels(-6, 6, 3)
    frame, white, dark = (tifffile.imread(folder / f"{name}.tif") for name in ("lightfield", "white", "dark"))
    calibration = calibrate(optics, frame, white=white, dark=dark)
    plane = Reconstructor(calibration, voxels, method="richardson-lucy", iterations=10)(frame)[2]
    points = np.argwhere(plane > 0.5 * np.quantile(plane, 0.995)) * voxels.width_um(optics)
    assert np.median(np.linalg.norm(points - points.mean(axis=0), axis=1)) == pytest.approx(13.5, abs=1)


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[3] / "docs" / "lightfield.md").read_text("utf-8")
    (code,), names = re.findall(r"```py\n(.*?)```", page, re.DOTALL), {}
    exec(code, names)
    assert np.unravel_index(names["volume"].argmax(), names["volume"].shape)[0] == 2
