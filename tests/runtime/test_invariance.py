"""A specimen's result does not depend on where it lies in the data, or on what else the data holds."""

import tracemalloc
from dataclasses import replace
from functools import cache, reduce
from operator import add
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from piddpm_runtime import Camera, InputError, Microscope, Restorer, psf, restore, simulate
from piddpm_runtime.batch.preparing import prepare
from piddpm_runtime.batch.request import Request
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.estimation.sweep import Sweep
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.volumes import volume

PLANE = Microscope(1.4, 520, 0.065)
WIDEFIELD = Microscope(1.2, 520, 0.08, z_step_um=0.25)
CONFOCAL = Microscope(1.3, 525, 0.06, z_step_um=0.18, modality="confocal")
SIDE, MARGIN, WIDTH = 40, 20, 640
START = 300  # Of the specimen.

few = settings(max_examples=6)
scenes = st.tuples(st.sampled_from([PLANE, WIDEFIELD, CONFOCAL]), st.sampled_from([200, 8000]))


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def at(result, start):
    return result[..., MARGIN:-MARGIN, start : start + SIDE]


@cache
def acquired(scope, photons):
    """A wide field that holds one small specimen, its result there, and how far a second exposure's differs."""
    rng = np.random.default_rng(2)
    sharp = volume((10, SIDE, SIDE), 3, rng, "filaments") if scope.z_step_um else specimen(SIDE, rng, "filaments")
    field = np.pad(sharp, [(0, 0)] * (sharp.ndim - 2) + [(MARGIN, MARGIN), (START, WIDTH - START - SIDE)])
    first, second = (simulate(field, scope, photons, background=3, seed=seed)[0].round() for seed in (1, 2))
    result = at(restore(first, scope), START)
    return first, result, rms(at(restore(second, scope), START) - result)


def cropped(image, start=START):
    return image[..., start - 2 * MARGIN : start + SIDE + 2 * MARGIN]


@few
@given(scenes, st.integers(-250, 250))
def test_moving_a_specimen_within_its_field(scene, shift):
    image, expected, noise = acquired(*scene)
    assert rms(at(restore(np.roll(image, shift, -1), scene[0]), START + shift) - expected) < noise


@few
@given(scenes, st.integers(40, 290))
def test_adding_empty_space(scene, before):
    image, expected, noise = acquired(*scene)
    assert rms(at(restore(image[..., START - before : START + 2 * SIDE], scene[0]), before) - expected) < noise


@few
@given(scenes, st.sampled_from([(-1,), (-2,), (-1, -2), (0,)]))
def test_flipping(scene, axes):
    image, expected, noise = acquired(*scene)
    assert rms(at(np.flip(restore(np.flip(cropped(image), axes), scene[0]), axes), 2 * MARGIN) - expected) < noise


@few
@given(scenes, st.lists(st.booleans(), max_size=8), st.integers(0, 8))
def test_repeating_and_reordering_time_points(scene, holds_specimen, place):
    image, _, noise = acquired(*scene)
    frames = [cropped(image, START if held else 60 + 10 * number) for number, held in enumerate(holds_specimen)]
    frames.insert(place := min(place, len(frames)), cropped(image))
    difference = restore(np.stack(frames), scene[0])[place] - restore(cropped(image), scene[0])
    assert rms(at(difference, 2 * MARGIN)) < 0.3 * noise


@pytest.mark.parametrize("place", [3, 17, 36])
def test_a_thin_layer_is_found_at_any_depth(place):
    def brightness(slices, z):
        sharp = np.zeros((slices, 48, 48))
        sharp[z] = specimen(48, np.random.default_rng(0), "filaments")
        result = restore(simulate(sharp, CONFOCAL, 20_000, background=3)[0], CONFOCAL)
        return result[z][sharp[z] > 0.5].mean() - np.median(result)

    assert brightness(40, place) == pytest.approx(brightness(13, 6), rel=0.05)


@pytest.mark.parametrize("shift", [0, -270])
def test_flicker_is_evened_out_beside_empty_space_and_a_blank_slice(shift, rng):
    field = np.pad(volume((20, 64, 64), 3, rng, "vesicles"), [(0, 0), (32, 32), (300, 276)])
    light = (simulate(field, WIDEFIELD, 20_000)[0] - 100) * rng.lognormal(0, 0.06, (20, 1, 1))
    image = np.roll(light + 103, shift, -1)
    image[-1] = 0
    assert "lamp flicker" in " ".join(Restorer(WIDEFIELD).run(image).notes)


def test_the_noise_line_is_found_from_a_speck_in_a_long_empty_series(rng):
    frames = rng.poisson(5, (300, 128, 128)).astype(np.float32)
    frames[201, 30:78, 70:118] = rng.poisson(5 + 3000 * ndimage.gaussian_filter(specimen(48, rng, "nuclei"), 3))
    found = Survey.of(2.5 * frames + 100)
    assert found.noise.gain == pytest.approx(2.5, rel=0.15)
    assert found.sweep.excerpts[0].plane == 201


def test_the_noise_line_survives_any_number_of_pieces(rng):
    camera, light = Camera(2.5, 100, 2), 5 + 2000 * ndimage.gaussian_filter(specimen(64, rng, "nuclei"), 3)
    empty, lit = (Sweep.of([camera.expose(each, rng)]) for each in (np.full((64, 64), 5.0), light))
    whole = reduce(add, [empty] * 300 + [lit] + [empty] * 300)
    assert len(whole.levels.mean) < 3000
    assert Survey.of(whole).noise.gain == pytest.approx(2.5, rel=0.25)


def test_a_specimen_is_found_at_the_end_of_a_very_long_strip(rng):
    strip = rng.poisson(5, (24, 200_000)).astype(np.uint16)
    strip[:, -90:-66] += (500 * specimen(24, rng, "filaments")).astype(np.uint16)
    assert Sweep.of([strip]).excerpts[0].centre[1] == pytest.approx(200_000 - 78, abs=24)


def test_too_deep_a_stack_is_refused_before_it_is_read():
    unreadable = Scene(SimpleNamespace(shape=(600, 64, 64)), "ZYX", (Channel(),), pixel_um=0.08, z_step_um=0.25)
    with pytest.raises(InputError, match="limit of 512"):
        prepare(unreadable, Request(given={"na": (1.2,), "emission_nm": (520,)}))


def test_a_survey_holds_only_a_few_planes_at_a_time(rng):

    def peak(count):
        planes = [plane] * count
        tracemalloc.start()
        Survey.of(planes)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    plane = rng.poisson(50, (512, 512)).astype(np.uint16)
    assert peak(200) < 1.2 * peak(20)


@cache
def ball(step_um, slices, optics="computed", method="pi-ddpm"):
    """The result's brightness in a ball of one concentration, which is drawn on 0.1 µm slices."""
    fine, every = replace(WIDEFIELD, z_step_um=0.1), round(step_um / 0.1)
    z, y, x = np.ogrid[-40:41, -32:32, -32:32]
    radii = np.sqrt((0.1 * z) ** 2 + (0.08 * y) ** 2 + (0.08 * x) ** 2)
    image = simulate(np.exp(-((radii / 0.5) ** 2)), fine, 400_000, background=3)[0]
    taken = 40 + every * (np.arange(slices) - slices // 2)
    scope = replace(WIDEFIELD, z_step_um=step_um)
    found = Restorer(scope if optics == "computed" else psf(scope, slices=41), method=method).run(image[taken])
    return found.image[radii[taken] < 0.15].mean() - np.percentile(found.image, 5), found.record["channels"][0]


@pytest.mark.parametrize(("step_um", "slices"), [(0.2, 20), (0.2, 14), (0.1, 40), (0.4, 20), (0.3, 13)])
def test_a_widefield_object_is_as_bright_from_any_slices(step_um, slices):
    brightness, record = ball(step_um, slices)
    assert brightness == pytest.approx(ball(0.2, 40)[0], rel=0.1)
    assert record["brightness_factor"] == pytest.approx(WIDEFIELD.depth_of_field_um / (slices * step_um))


def test_a_measured_psf_gives_the_same_unit():
    assert ball(0.2, 20, "measured")[0] == pytest.approx(ball(0.2, 20)[0], rel=0.1)


def test_richardson_lucy_does_not_diverge_on_a_bright_stack_with_little_background():
    image = cropped(acquired(WIDEFIELD, 8000)[0] - 103).clip(0) * 30 + 100
    result, flipped = (restore(each, WIDEFIELD, method="richardson-lucy", offset=100) for each in (image, image[::-1]))
    assert rms(flipped[::-1] - result) < 0.02 * result.std()
