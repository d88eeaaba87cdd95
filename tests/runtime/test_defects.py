"""Hot pixels and cosmic rays are removed and counted. Real spots are kept."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piddpm_runtime import Camera, Microscope, Restorer, restore, simulate
from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.volumes import volume

PLANE = Microscope(1.4, 520, 0.065)
STACK = Microscope(1.2, 520, 0.08, z_step_um=0.25)
SHAPES = {
    "pixel": np.ones((1, 1)),
    "pair": np.ones((1, 2)),
    "square": np.ones((2, 2)),
    "block": np.ones((3, 3)),
    "track": np.eye(8),
    "level track": np.ones((1, 11)),
    "thick track": np.eye(7) + np.eye(7, k=1),
}


def run(image, optics, **options):
    found = Restorer(optics, **options).run(image)
    return found.image, found.record["channels"][0]["pixels"], " ".join(found.notes)


@settings(max_examples=40)
@given(st.sampled_from(list(SHAPES)), st.sampled_from([3000, 60000]), st.integers(0, 85), st.integers(0, 85))
def test_a_defect_in_one_plane_is_removed_and_counted(name, height, y, x):
    rng, shape = np.random.default_rng(1), SHAPES[name]
    image = simulate(specimen(96, rng, "filaments"), PLANE, 200, background=5)[0].round()
    clean = restore(image, PLANE)
    image[y : y + shape.shape[0], x : x + shape.shape[1]] += height * shape * rng.uniform(0.6, 1, shape.shape)
    result, pixels, notes = run(image, PLANE)
    assert np.abs(result - clean).max() < 0.35 * np.ptp(clean)
    assert shape.sum() <= pixels["hot_in_one_plane"] <= 1.3 * shape.sum() + 2
    assert f"Removed {pixels['hot_in_one_plane']} hot" in notes


@pytest.mark.parametrize("optics", [PLANE, None])
def test_a_dead_pixel_leaves_its_neighbours_alone_and_a_hot_one_goes_without_optics(optics, rng):
    image = simulate(specimen(128, rng, "filaments"), PLANE, 3000, background=1000)[0].round()
    clean = restore(image, optics)
    image[40, 50], image[90, 70] = 300 if optics else image[40, 50], 30000
    result, pixels, _ = run(image, optics)
    assert pixels["hot_in_one_plane"] == (2 if optics else 1)
    assert np.abs(result - clean).max() < 0.15 * np.ptp(clean)


@pytest.mark.parametrize("scope", [STACK, replace(STACK, z_step_um=None)])
@pytest.mark.parametrize("tile", [512, 40])
def test_warm_pixels_show_over_many_planes(scope, tile, rng):
    image = simulate(volume((24, 80, 80), 3, rng, "filaments"), STACK, 500, background=3)[0].round()
    (y, x), clean = np.mgrid[5:80:17, 8:80:17].reshape(2, -1), restore(image, scope, tile=tile)
    image[:, y, x] += 15
    result, pixels, notes = run(image, scope, tile=tile)
    assert (pixels["hot_in_every_plane"], pixels["hot_in_one_plane"]) == (25, 0) and "Removed 25 " in notes
    assert abs((result - clean)[:, y, x].mean()) < 1


def test_a_cosmic_ray_is_removed_from_its_own_frame_and_does_not_mislead_the_survey(rng):
    image = simulate(volume((16, 64, 64), 3, rng, "filaments"), STACK, 1500, background=3)[0].round()
    clean = restore(image, STACK)
    image[5, 20:28, 30:38] += 40000 * np.eye(8)
    result, pixels, _ = run(image, STACK)
    assert (pixels["hot_in_every_plane"], pixels["hot_in_one_plane"]) == (0, 8)
    assert np.std(result - clean) < 0.03 * clean.std()


@given(st.sampled_from([0.11, 0.22, 0.33, 0.65]), st.sampled_from(["widefield", "confocal"]), st.integers(0, 99))
def test_real_spots_in_an_undersampled_series_are_kept(pixel_um, modality, seed):
    rng, scope = np.random.default_rng(seed), Microscope(1.0, 520, pixel_um, modality=modality)
    sharp = np.broadcast_to((rng.random((64, 64)) < 0.005) * rng.uniform(0.05, 1, (64, 64)), (4, 64, 64))
    pixels = run(simulate(sharp, scope, 20000, background=5, seed=seed)[0].round(), scope, method="wiener")[1]
    assert pixels["hot_in_every_plane"] == pixels["hot_in_one_plane"] == 0


def test_real_spots_are_kept_when_nothing_says_how_they_are_sampled(rng):
    sharp = (rng.random((128, 128)) < 0.003) * rng.uniform(0.05, 1, (128, 128))
    image = simulate(sharp, Microscope(0.75, 520, 0.65), 20000, background=5)[0].round()
    result, pixels, _ = run(image, None)
    assert pixels["hot_in_one_plane"] == 0
    assert result.max() > 0.9 * image.max()


def test_a_hot_pixel_is_told_from_the_spots_of_an_undersampled_camera(rng):
    scope, sharp = Microscope(0.3, 520, 0.645), np.zeros((64, 64))
    sharp[10::20, 10::20] = 1
    image = simulate(sharp, scope, 8000, background=5)[0].round()
    image[20, 20] = image.max()
    result, pixels, _ = run(image, scope)
    assert pixels["hot_in_one_plane"] == 1
    assert result[20, 20] < 120 and result[10::20, 10::20].min() > image.max()


@pytest.mark.parametrize(("photons", "read_noise"), [(0.003, 0), (0.05, 0), (1, 0), (0.5, 0.5), (5, 1.5), (500, 1.5)])
def test_noise_is_no_defect(photons, read_noise, rng):
    light = photons * (0.3 + specimen(256, rng, "haze"))
    series = np.stack([Camera(2, 100, read_noise).expose(light, rng).round() for _ in range(4)] * 2)
    pixels = run(series, PLANE, method="wiener")[1]
    assert not any(pixels.values())


def test_single_photons_of_a_scanner_keep_their_light_and_a_cameras_hot_pixels_do_not(rng):
    scope, spikes = Microscope(1.4, 520, 0.04, modality="confocal"), rng.random((96, 96)) < 0.006
    photons = spikes * rng.uniform(200, 450, spikes.shape)
    scanned = photons + rng.poisson(0.25, spikes.shape)
    assert restore(scanned, scope).sum() == pytest.approx(scanned.sum(), rel=0.05)
    spinning_disk = (photons + rng.normal(100, 4, spikes.shape)).round()
    assert restore(spinning_disk, scope).max() < 110
