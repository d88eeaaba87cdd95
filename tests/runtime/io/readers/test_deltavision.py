import struct

import mrc
import mrcfile
import numpy as np
import pytest

from piddpm_runtime.io.psf_files import PsfFile
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.optics.measured import kernel_from

# As the format lists them: the fastest axis first, with W for the wavelength.
SEQUENCES = "ZTWP WZTP ZWTP ZPWT ZWPT WZPT WPTZ PWTZ PTWZ PZWT PWZT WPZT WTPZ TWPZ TPWZ"


def write_dv(path, image, sequence, byte_order="<", fields=(), stage=None):
    """`image` is PTWZYX, with its top row first. `stage` has an x and a y for each time point."""
    panels, times, waves, _, height, width = image.shape
    records = np.zeros((*image.shape[:4], 1, 40))
    _, t, w, _ = np.indices(image.shape[:4])
    records[..., 0, 9], records[..., 0, 18] = 5 * t, 400 + 10 * w
    if stage is not None:
        records[..., 0, 10:12] = np.array(stage)[t]
    header = bytearray(1024)
    stated = {0: ("4i", width, height, t.size, 6), 40: ("3f", 0.1, 0.1, 0.2), 92: ("ih", 160 * t.size, -16224)}
    stated |= {128: ("2h", 8, 32), 160: ("h", 100), 180: ("Hh", times, sequence), 880: ("i", panels)}
    stated |= {196: ("6h", waves, *range(500, 550, 10)), 676: ("7h", *range(550, 620, 10))}
    for offset, (layout, *numbers) in (stated | dict(fields)).items():
        struct.pack_into(byte_order + layout, header, offset, *numbers)
    order = [*("PTWZ".index(axis) for axis in SEQUENCES.split()[sequence][::-1]), 4, 5]
    sections = image[..., ::-1, :].transpose(order).astype(byte_order + "u2")
    path.write_bytes(header + records.transpose(order).astype(byte_order + "f4").tobytes() + sections.tobytes())
    return path


def as_tczyx(scene, pixels):
    return pixels.transpose([scene.axes.index(axis) for axis in "TCZYX" if axis in scene.axes])


def test_deltavision_gives_axes_wavelengths_and_its_lens(tmp_path, counts, load):
    stated = {"dx": 0.108, "dy": 0.108, "dz": 0.2, "wave": [525, 632, 0, 0, 0], "LensNum": 10003}
    mrc.save(image := counts(2, 4, 8, 9), str(tmp_path / "a.dv"), zAxisOrder="wz", metadata=stated)
    [(scene, pixels)] = load(tmp_path / "a.dv")
    assert (scene.axes, scene.deconvolved) == ("CZYX", False)
    assert (scene.pixel_um, scene.z_step_um) == pytest.approx((0.108, 0.2))
    assert scene.channels[1].optics == {"na": 1.35, "immersion_index": 1.515, "emission_nm": 632}
    np.testing.assert_array_equal(pixels, image[..., ::-1, :])


@pytest.mark.parametrize(("is_volume", "axes"), [(True, "ZYX"), (False, "QYX")])
@pytest.mark.parametrize("dtype", ["<u2", ">f4"])
def test_mrc_is_in_angstroms(tmp_path, counts, load, is_volume, axes, dtype):
    with mrcfile.new(tmp_path / "a.mrc", image := counts(5, 8, 9, dtype=dtype)) as file:
        if not is_volume:
            file.set_image_stack()
        file.voxel_size = (1080, 1080, 3000)
    [(scene, pixels)] = load(tmp_path / "a.mrc")
    assert (scene.axes, scene.pixel_um, scene.z_step_um) == (axes, 0.108, 0.3)
    np.testing.assert_array_equal(pixels, image[..., ::-1, :])


@pytest.mark.parametrize("sequence", range(15))
@pytest.mark.parametrize("byte_order", "<>")
def test_each_sequence_gives_a_scene_for_each_panel(tmp_path, counts, load, sequence, byte_order):
    panels = counts(2, 3, 4, 5, 6, 7)
    for (scene, pixels), image in zip(
        load(write_dv(tmp_path / "a.dv", panels, sequence, byte_order)), panels, strict=True
    ):
        np.testing.assert_array_equal(as_tczyx(scene, pixels), image)
        assert scene.time_step_s == 5
        assert scene.channels[2].optics == {"emission_nm": 520, "excitation_nm": 420}


@pytest.mark.parametrize("sequence", range(3))
@pytest.mark.parametrize(
    ("stage", "points"),
    [
        ([(10, 70), (90, 20), (50, 40)] * 2, 3),
        ([(x, y) for y in (10, 90) for x in (10, 90, 170)], 6),
        ([(10 + t, 20 + t) for t in range(6)], 1),
        ([(10, 20)] * 3 + [(30, 20)] * 3, 1),
    ],
    ids=["two rounds", "a grid", "following a cell", "moved once"],
)
def test_points_that_an_older_file_stores_as_time_are_scenes(tmp_path, counts, load, sequence, stage, points):
    image = counts(1, 6, 2, 3, 6, 7)
    scenes = load(write_dv(tmp_path / "a.dv", image, sequence, fields={160: ("h", 0)}, stage=stage))
    assert len(scenes) == points
    for point, (scene, pixels) in enumerate(scenes):
        np.testing.assert_array_equal(as_tczyx(scene, pixels), image[0, point::points].squeeze())
        assert scene.time_step_s == (5 * points if points < 6 else None)


def test_the_extended_header_counts_more_wavelengths_and_time_points(tmp_path, counts, load):
    fields = {180: ("Hh", 0xFFFF, 0), 852: ("i", 3)}
    [(scene, pixels)] = load(write_dv(tmp_path / "a.dv", image := counts(1, 3, 7, 2, 6, 7), 0, fields=fields))
    assert (scene.axes, pixels.shape[:3]) == ("CTZYX", (7, 3, 2))
    np.testing.assert_array_equal(as_tczyx(scene, pixels), image.squeeze())
    assert [channel.optics["emission_nm"] for channel in scene.channels] == list(range(500, 570, 10))


@pytest.mark.parametrize("fields", [{160: ("h", 0), 880: ("i", 2)}, {880: ("4s", b"text")}])
def test_a_title_is_not_a_count_of_panels(tmp_path, counts, load, fields):
    [(_, pixels)] = load(write_dv(tmp_path / "a.dv", image := counts(1, 1, 1, 4, 6, 7), 0, fields=fields))
    np.testing.assert_array_equal(pixels, image.squeeze())


@pytest.mark.parametrize(("fields", "cause"), [({180: ("2h", 1, 15)}, "code 15"), ({880: ("i", 5)}, "panels")])
def test_sections_that_cannot_be_placed_are_refused(tmp_path, counts, refused, fields, cause):
    refused(write_dv(tmp_path / "a.dv", counts(1, 1, 2, 3, 6, 7), 0, fields=fields), cause)


def test_a_region_is_counted_from_the_top_row(tmp_path, counts):
    image = counts(1, 1, 1, 1, 12, 7)
    with open_image(write_dv(tmp_path / "a.dv", image, 0)) as (scene,):
        np.testing.assert_array_equal(scene.pixels[1:8:2, 2:5], image.squeeze()[1:8:2, 2:5])


def test_a_measured_psf_is_turned_as_its_images_are(tmp_path):
    y, x = np.mgrid[-12:13, -12:13]
    comet = np.round(6e4 * np.exp(-(x**2) / 4 - y**2 / np.where(y > 0, 16, 4)))
    kernel = PsfFile(write_dv(tmp_path / "psf.dv", comet.reshape(1, 1, 1, 1, 25, 25), 0)).kernel()
    np.testing.assert_allclose(kernel, kernel_from(comet))
