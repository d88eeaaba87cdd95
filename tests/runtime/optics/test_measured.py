from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from piddpm_runtime import Camera, InputError, Microscope, psf
from piddpm_runtime.optics.beads import average_beads, half_maximum_widths, ideal_widths
from piddpm_runtime.optics.measured import kernel_from


def test_a_noisy_off_centre_psf_on_an_offset_comes_back_clean(scope, rng):
    moved = ndimage.shift(psf(scope, size=64), (5.3, -7.6))
    kernel = kernel_from(Camera().expose(2e5 * moved + 20, rng))
    ideal = psf(scope, size=len(kernel))
    assert np.abs(kernel - ideal).max() < 0.04 * ideal.max()


@pytest.mark.parametrize("zoom", [0.4, 0.5, 1.5])
def test_resampling_gives_the_psf_of_the_other_pixel_size(scope, zoom):
    kernel = kernel_from(psf(replace(scope, pixel_um=zoom * scope.pixel_um)), zoom=(zoom, zoom))
    np.testing.assert_allclose(half_maximum_widths(kernel), half_maximum_widths(psf(scope)), rtol=0.05)


def bead_stack(scope, rng, places):
    kernel, light = psf(scope, size=81, slices=31), np.zeros((21, 220, 220))
    for z, y, x, brightness in places:
        bead = ndimage.shift(kernel, (z - 10, y % 1, x % 1))[5:26]
        light[:, int(y) - 40 : int(y) + 41, int(x) - 40 : int(x) + 41] += brightness * bead
    return Camera().expose(light + 5, rng)


def test_beads_are_aligned_and_a_clump_is_left_out(rng):
    scope = Microscope(1.2, 520, 0.07, z_step_um=0.2)
    singles = [(10, 50.3, 50.8, 6e5), (9.4, 50.5, 160.1, 4e5), (11.2, 160.9, 50.5, 5e5), (10, 105.5, 105.5, 5e5)]
    beads = average_beads(bead_stack(scope, rng, [*singles, (10, 160, 160, 4e5), (10, 160, 163.4, 4e5)]))
    assert (beads.found, beads.used) == (5, 4)
    np.testing.assert_allclose(beads.widths, ideal_widths(scope, 3), rtol=0.05)


def test_noise_holds_no_beads(rng):
    with pytest.raises(InputError, match="No bead"):
        average_beads(rng.normal(100, 3, (9, 64, 64)))
