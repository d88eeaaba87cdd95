import re

import numpy as np
import pytest
import tifffile
from PIL import Image

from piddpm_runtime import Microscope, psf, simulate
from piddpm_runtime.specimens import specimen


def test_the_demo_improves_its_image_and_can_be_run_again(piddpm, tmp_path):
    piddpm("demo")
    before, after = map(float, re.findall(r"([\d.]+) dB", piddpm("demo").out))
    assert after > before + 2
    assert Image.open(tmp_path / "piddpm-demo" / "before-after.png").width > 1000
    assert (tmp_path / "piddpm-demo" / "restored.html").exists()


def test_the_demo_leaves_other_files_alone(refused, tmp_path):
    (tmp_path / "before-after.png").write_text("mine")
    assert "already exists" in refused("demo", "-o", ".")


def test_psf_writes_the_computed_kernel(piddpm, refused, optics_flags, scope):
    piddpm("psf", "-o", "plane.tif", *optics_flags)
    np.testing.assert_array_equal(tifffile.imread("plane.tif"), psf(scope))
    piddpm("psf", "-o", "stack.tif", *optics_flags, "--z-step", 0.2, "--size", 31)
    stack, in_focus = tifffile.imread("stack.tif"), psf(scope, size=31)
    assert (stack.shape, np.unravel_index(stack.argmax(), stack.shape)) == ((25, 31, 31), (12, 15, 15))
    np.testing.assert_allclose(stack[12] / stack.max(), in_focus / in_focus.max(), atol=1e-3)
    assert "already exists" in refused("psf", "-o", "plane.tif", *optics_flags)
    assert "--emission, --pixel-size" in refused("psf", "-o", "other.tif", "--na", 1.4)
    assert "too large" in refused("psf", "-o", "other.tif", *optics_flags, "--size", 100000)


def test_a_simulated_file_holds_its_optics(piddpm, optics_flags, rng):
    sharp = specimen(96, rng, "rings")
    tifffile.imwrite("sharp.tif", sharp)
    piddpm("simulate", "sharp.tif", "-o", "made", *optics_flags, "--photons", 300, "--gain", 2, "--offset", 50)
    assert tifffile.imread("made/sharp.ome.tif").mean() == pytest.approx(
        50 + 600 * sharp.mean() / sharp.max(), rel=0.01
    )
    assert "estimated" not in piddpm("restore", "made", "-o", "out").out


def test_a_simulated_stack_collects_all_the_light_of_its_middle():
    point = np.zeros((8, 48, 48))
    point[4, 24, 24] = 1
    scope = Microscope(1.0, 520, 0.15, z_step_um=0.4)
    image, truth = simulate(point, scope, 1e7)
    assert (image - 100).sum() == pytest.approx(1e7, rel=0.01)
    # The truth holds what the point would give in focus, if it were one depth of field thick.
    assert truth.max() - 100 == pytest.approx((image[4] - 100).sum() * scope.depth_of_field_um / 0.4, rel=0.02)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("bead_stack", "--na 0.85 --emission 520 --pixel-size 0.13 --z-step 0.3"),
        ("bead_field_stack", "--na 1.4 --emission 520 --modality confocal"),
    ],
)
def test_real_beads_are_a_little_wider_than_theory(piddpm, data, name, flags):
    printed = piddpm("psf", "--beads", data / "samples" / f"{name}.tif", "-o", "psf.tif", *flags.split()).out
    ratios = [float(ratio) for ratio in re.findall(r"([\d.]+) times theory", printed)]
    assert len(ratios) == 3 and all(0.8 < ratio < 2 for ratio in ratios)
