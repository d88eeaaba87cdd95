from dataclasses import replace

import numpy as np
import pytest

from piddpm_runtime import Microscope, Restorer, simulate
from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.drawing import random_field
from piddpm_runtime.specimens.volumes import volume
from piddpm_runtime.trust.resolution import limiting_frequency, ring_correlation


@pytest.mark.parametrize("grain", [1.5, 3])
def test_ring_correlation_ends_where_the_signal_is_a_sixth_of_the_noise(grain, rng):
    field = random_field(512, rng, grain)
    correlation = ring_correlation(*(field + rng.normal(size=field.shape) for _ in range(2)))
    expected = np.sqrt(np.log(6 * 4 * np.pi * grain**2)) / (2 * np.pi * grain)
    assert limiting_frequency(correlation) == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("kind", ["filaments", "spots", "network"])
def test_a_psf_that_is_too_wide_does_not_fit(scope, rng, kind):
    image, _ = simulate(specimen(256, rng, kind), scope, 8000, background=30)
    right = Restorer(scope).check(image)
    assert right.fits and right.residual_rms == pytest.approx(1, abs=0.15)
    assert not Restorer(replace(scope, emission_nm=1.3 * 520)).check(image).fits


def test_restoring_improves_the_resolution(scope, rng):
    checks = Restorer(scope).check(simulate(specimen(256, rng, "filaments"), scope, 1000, background=5)[0])
    assert checks.frequency_before < scope.cutoff
    assert checks.frequency_after > 1.1 * checks.frequency_before
    assert ("inferred" in str(checks)) == (checks.frequency_after > scope.cutoff)
    assert not checks.outside_training and "\n" not in str(checks)


def test_optics_and_light_outside_training_are_named(rng):
    scope = Microscope(0.3, 520, 0.05)
    checks = Restorer(scope).check(simulate(specimen(200, rng, "nuclei"), scope, 1e6, background=1e4)[0])
    assert [phrase.split()[0] for phrase in checks.outside_training] == ["photons", "cutoff", "na"]


@pytest.mark.parametrize("modality", ["widefield", "confocal"])
def test_a_stack_fits_its_own_optics_and_no_others(rng, modality):
    scope = Microscope(1.2, 520, 0.08, z_step_um=0.3, modality=modality)
    image, _ = simulate(volume((16, 96, 96), 3, rng, "filaments"), scope, 3000, background=5)
    right = Restorer(scope).check(image)
    assert right.fits and right.residual_rms == pytest.approx(1, abs=0.1)
    wrong = Restorer(replace(scope, na=0.8))
    assert not wrong.check(image).fits


def test_a_stack_whose_slices_are_shuffled_does_not_fit(rng):
    """Each slice is still a fair plane, so only a check in 3D can tell."""
    scope = Microscope(1.2, 520, 0.08, z_step_um=0.15, modality="confocal")
    shuffled = rng.permutation(simulate(volume((16, 96, 96), 2, rng, "filaments"), scope, 3000, background=5)[0])
    assert Restorer(replace(scope, z_step_um=None)).check(shuffled).fits
    assert Restorer(scope).check(shuffled).misfit > 2
    assert any("does not fit" in note for note in Restorer(scope).run(shuffled).notes)
