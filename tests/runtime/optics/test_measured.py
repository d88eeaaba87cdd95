from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from piddpm_runtime import Camera, InputError, Microscope, psf, restore
from piddpm_runtime.estimation.beads import average_beads, half_maximum_widths, ideal_widths
from piddpm_runtime.io.psf_files import PsfFile
from piddpm_runtime.optics.measured import kernel_from, unwrapped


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


SCOPES = {
    "widefield": Microscope(1.4, 520, 0.065, z_step_um=0.2),
    "fine": Microscope(1.4, 520, 0.03, z_step_um=0.05),
    "undersampled": Microscope(1.4, 520, 0.25, z_step_um=0.6, modality="confocal"),
    "aberrated": Microscope(1.4, 520, 0.065, z_step_um=0.15, aberrations={7: 0.4, 11: 0.5}),
}


def measured(name, shape):
    """A PSF of any shape, with its centre where the FFT expects it."""
    whole = psf(SCOPES[name], size=41, slices=21)
    shape = (1, *shape)[-3:]
    starts = [length // 2 - size // 2 for length, size in zip(whole.shape, shape, strict=True)]
    return whole[tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))].squeeze()


@pytest.mark.parametrize("name", SCOPES)
@pytest.mark.parametrize("shape", [(33, 33), (32, 31), (7, 7), (21, 33, 33), (20, 32, 32), (9, 24, 31)], ids=str)
@pytest.mark.parametrize("is_noisy", [False, True])
def test_fft_order_along_any_axes_gives_the_centred_kernel(name, shape, is_noisy, rng):
    centred = measured(name, shape)
    centred = Camera().expose(3e3 * centred / centred.max() + 20, rng) if is_noisy else centred
    for ndim in {2, len(shape)}:
        expected = kernel_from(centred, ndim)
        for axes in (axes for count in (1, 2, 3) for axes in combinations(range(len(shape)), count)):
            np.testing.assert_array_equal(kernel_from(np.fft.ifftshift(centred, axes), ndim), expected)


@pytest.mark.parametrize("shape", [(3, 3), (5, 5), (33, 33), (3, 33, 33), (5, 32, 32), (21, 33, 33)], ids=str)
@pytest.mark.parametrize("shift", [np.fft.fftshift, np.fft.ifftshift])
def test_either_shift_is_undone_down_to_three_pixels(shape, shift):
    centred = measured("widefield", shape)
    np.testing.assert_array_equal(kernel_from(shift(centred), None), kernel_from(centred, None))


@pytest.mark.parametrize("name", SCOPES)
@pytest.mark.parametrize("kept", [np.s_[10:], np.s_[8:], np.s_[:11], np.s_[10:15], np.s_[:, 20:], np.s_[:, :, :23]])
def test_a_spot_that_is_only_cut_off_by_an_edge_is_not_rolled(name, kept):
    cut = measured(name, (21, 41, 41))[kept]
    np.testing.assert_array_equal(unwrapped(cut), cut)


def test_fft_order_is_undone_in_a_file_and_in_an_array(tmp_path, filaments):
    stack = measured("widefield", (20, 32, 32))
    tifffile.imwrite(tmp_path / "psf.tif", np.fft.ifftshift(stack), photometric="minisblack")
    np.testing.assert_array_equal(PsfFile(tmp_path / "psf.tif").kernel(ndim=3), kernel_from(stack, 3))
    image, plane = filaments[0], stack[10]
    np.testing.assert_array_equal(restore(image, np.fft.ifftshift(plane)), restore(image, plane))
