import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import tifffile

from piddpm_runtime import InputError, restore
from piddpm_runtime.io.axes import labelled
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff

ORDERS = ["".join(letters) + "YX" for count in (1, 2, 3) for letters in permutations("TCZ", count)]


def scene_with(axes, z_step_um=None):
    return Scene(np.zeros([2] * len(axes)), axes, (Channel(),) * (1 + ("C" in axes)), z_step_um=z_step_um)


def read(path):
    with open_image(Path(path)) as (scene,):
        return scene.axes, tifffile.imread(path)


@pytest.mark.parametrize("stated", ORDERS)
def test_no_flag_changes_a_labelled_file_and_each_disagreement_is_said(stated):
    for flag in ORDERS:
        found = labelled(scene_with(stated, 0.2), flag, z_step_given=False)
        assert (found.axes, len(found.notes)) == (stated, flag != stated)


@pytest.mark.parametrize(
    ("stated", "flag", "named", "noted"),
    [
        ("QYX", "TYX", "TYX", False),
        ("QQYX", "CZYX", "CZYX", False),
        ("ZYX", "TYX", "TYX", False),
        ("ZCYX", "TCYX", "TCYX", False),
        ("QCYX", "TYXS", "TCYX", False),
        ("ZCYX", "CZYX", "ZCYX", True),
        ("ZCYX", "TYX", "TCYX", True),
        ("TZYX", "ZTYX", "TZYX", True),
        ("YX", "TYX", "YX", False),
        ("QYX", "ZYX=TYX", "TYX", False),
    ],
)
def test_the_flag_names_only_what_is_open(stated, flag, named, noted):
    found = labelled(scene_with(stated), flag, z_step_given=False)
    assert (found.axes, bool(found.notes)) == (named, noted)


def test_a_flag_that_would_turn_channels_into_slices_is_not_followed():
    with pytest.raises(InputError, match=r"\?CYX"):
        labelled(scene_with("ZCYX"), "TZYX", z_step_given=False)
    assert labelled(scene_with("ZCYX"), "TZYX", z_step_given=True).axes == "ZCYX"


def test_a_mixed_folder_keeps_each_files_channels_apart(piddpm, optics_flags, scope, rng):
    Path("in").mkdir()
    colours = rng.poisson([[[900]], [[5]], [[300]]], (3, 32, 32)).astype(np.uint16)
    tifffile.imwrite("in/plain.tif", colours, photometric="minisblack", metadata=None)
    tifffile.imwrite("in/colours.tif", colours, imagej=True, metadata={"axes": "CYX"})
    done = piddpm("restore", "in", "-o", "out", "--axes", "ZYX", "--z-step", 0.2, *optics_flags)
    assert done.status == 0 and done.out.count("read as CYX, not ZYX") == 1 and "--axes CYX=ZYX" in done.out
    assert [read(f"out/{name}.ome.tif")[0] for name in ("plain", "colours")] == ["ZYX", "CYX"]
    np.testing.assert_allclose(read("out/colours.ome.tif")[1], [restore(c, scope) for c in colours], rtol=1e-5)

    found = json.loads(piddpm("inspect", "in/colours.tif", "--axes", "ZYX", "--json").out)
    assert found["axes"] == "CYX" and "read as CYX, not ZYX" in found["notes"][0]
    done = piddpm("simulate", "in/colours.tif", "-o", "made.tif", "--photons", 99, "--axes", "TYX", *optics_flags)
    assert "read as CYX, not TYX" in done.out and read("made.tif")[0] == "CYX"


@pytest.mark.parametrize(("stated", "line"), [("ZYX", "corrected to TYX"), ("CYX", "calls 5 channels")])
def test_a_mislabelled_file_is_corrected_by_naming_both_orders(piddpm, optics_flags, scope, rng, stated, line):
    series = rng.poisson(80, (5, 32, 32)).astype(np.uint16)
    tifffile.imwrite("in.tif", series, imagej=True, metadata={"axes": stated, "spacing": 0.5, "unit": "um"})
    assert line in piddpm("restore", "in.tif", "-o", "out.tif", "--axes", f"{stated}=TYX", *optics_flags).out
    axes, result = read("out.tif")
    assert axes == "TYX"
    np.testing.assert_allclose(result, restore(series, scope), rtol=1e-5)


def test_channels_of_different_wavelengths_are_never_merged(refused, rng):
    channels = tuple(Channel(optics={"emission_nm": emission}) for emission in (460, 520, 600))
    ome_tiff.write(Path("in.tif"), [Scene(rng.poisson(80, (3, 32, 32)), "CYX", channels)])
    assert "would mix channels" in refused("restore", "in.tif", "-o", "out", "--axes", "CYX=ZYX")


@pytest.mark.parametrize("flag", ["", "XY", "ZZYX", "PYX", "ZYX=TZYX", "ZYX=", "CYX=YXC", "ZYX=TYX=CYX"])
def test_a_flag_that_fits_nothing_is_refused_once_for_the_folder(refused, rng, flag):
    Path("in").mkdir()
    for name in "ab":
        tifffile.imwrite(f"in/{name}.tif", rng.random((20, 20)))
    assert "--axes" in refused("restore", "in", "-o", "out", "--axes", flag)
