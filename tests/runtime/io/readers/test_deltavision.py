import mrc
import mrcfile
import numpy as np
import pytest


def test_deltavision_gives_axes_wavelengths_and_its_lens(tmp_path, counts, load):
    stated = {"dx": 0.108, "dy": 0.108, "dz": 0.2, "wave": [525, 632, 0, 0, 0], "LensNum": 10003}
    mrc.save(image := counts(2, 4, 8, 9), str(tmp_path / "a.dv"), zAxisOrder="wz", metadata=stated)
    [(scene, pixels)] = load(tmp_path / "a.dv")
    assert (scene.axes, scene.deconvolved) == ("CZYX", False)
    assert (scene.pixel_um, scene.z_step_um) == pytest.approx((0.108, 0.2))
    assert scene.channels[1].optics == {"na": 1.35, "immersion_index": 1.515, "emission_nm": 632}
    np.testing.assert_array_equal(pixels, image)


@pytest.mark.parametrize(("is_volume", "axes"), [(True, "ZYX"), (False, "QYX")])
@pytest.mark.parametrize("dtype", ["<u2", ">f4"])
def test_mrc_is_in_angstroms(tmp_path, counts, load, is_volume, axes, dtype):
    with mrcfile.new(tmp_path / "a.mrc", image := counts(5, 8, 9, dtype=dtype)) as file:
        if not is_volume:
            file.set_image_stack()
        file.voxel_size = (1080, 1080, 3000)
    [(scene, pixels)] = load(tmp_path / "a.mrc")
    assert (scene.axes, scene.pixel_um, scene.z_step_um) == (axes, 0.108, 0.3)
    np.testing.assert_array_equal(pixels, image)
