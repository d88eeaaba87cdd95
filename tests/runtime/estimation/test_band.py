from dataclasses import replace

import numpy as np
import pytest

from piddpm_runtime import Microscope, simulate
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.optics.kernels import BAND_FACTORS
from piddpm_runtime.specimens import specimen

STATED = Microscope(1.3, 520, 0.06)


def factor(image):
    return BAND_FACTORS[Survey.of(image[None]).band_step(STATED.cutoff)]


def imaged(na, kind="spots", photons=100_000):
    return simulate(specimen(256, np.random.default_rng(3), kind), replace(STATED, na=na), photons, background=20)[0]


@pytest.mark.parametrize("na", [1.38, 1.45])
def test_an_understated_aperture_is_found(na):
    assert factor(imaged(na)) == pytest.approx(na / STATED.na, abs=0.05)


@pytest.mark.parametrize("kind", ["spots", "filaments", "shapes", "haze"])
@pytest.mark.parametrize("na", [1.1, 1.3])
def test_optics_are_kept_when_nothing_lies_past_their_cutoff(kind, na):
    assert factor(imaged(na, kind)) == 1


def test_saturation_is_not_taken_for_detail():
    image = imaged(1.3)
    assert factor(np.minimum(image, np.quantile(image, 0.995))) == 1


@pytest.mark.parametrize("image", [np.zeros((64, 64)), np.ones((1, 1)), np.eye(7), 1e12 * np.eye(40)[:3]])
def test_an_image_that_says_nothing_keeps_its_optics(image):
    assert factor(image.astype(np.float32)) == 1
