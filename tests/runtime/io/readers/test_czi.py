import numpy as np
import pytest

czi = pytest.importorskip("pylibCZIrw.czi")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Zelle µ.czi"


@pytest.mark.parametrize("compression", [None, "zstd1:"])
def test_scenes_axes_and_scale_are_kept(path, counts, load, compression):
    images = counts(2, 2, 3, 2, 8, 9)
    with czi.create_czi(str(path), compression_options=compression) as file:
        for s, t, z, c in np.ndindex(images.shape[:4]):
            file.write(images[s, t, z, c], (4 * s, -5), {"T": t, "Z": z, "C": c}, scene=s)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=108e-9, scale_y=108e-9, scale_z=3e-7)
    for (scene, pixels), image in zip(load(path), images, strict=True):
        assert (scene.axes, scene.pixel_um, scene.z_step_um) == ("TZCYX", 0.108, 0.3)
        assert [channel.name for channel in scene.channels] == ["DAPI", "GFP"]
        np.testing.assert_array_equal(pixels, image)


def test_colour_is_reordered_from_bgr(path, counts, load):
    with czi.create_czi(str(path)) as file:
        file.write(bgr := counts(8, 9, 3))
    np.testing.assert_array_equal(load(path)[0][1], np.moveaxis(bgr, -1, 0)[::-1])


@pytest.mark.parametrize(("second", "spans"), [(9, [(0, 18)]), (7, [(0, 9), (7, 16)]), (11, [(0, 9), (11, 20)])])
def test_tiles_are_scenes_unless_they_fit_together_exactly(path, counts, load, second, spans):
    field = counts(8, 20)
    with czi.create_czi(str(path)) as file:
        for x in (0, second):
            file.write(field[:, x : x + 9].copy(), (x, 0))
    np.testing.assert_equal([pixels for _, pixels in load(path)], [field[:, start:stop] for start, stop in spans])


def test_channels_of_different_types_are_separate_scenes(path, counts, load):
    with czi.create_czi(str(path)) as file:
        file.write(counts(8, 9), plane={"C": 0})
        file.write(counts(8, 9, dtype=np.uint8), plane={"C": 1})
    assert [pixels.dtype for _, pixels in load(path)] == [np.uint16, np.uint8]


def test_a_missing_plane_is_refused(path, counts, refused):
    with czi.create_czi(str(path)) as file:
        for t, z in [(0, 0), (0, 1), (1, 0)]:
            file.write(counts(8, 9), plane={"T": t, "Z": z})
    refused(path, "missing")
