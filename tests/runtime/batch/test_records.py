import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile


@pytest.fixture
def restore(piddpm, optics_flags, rng):
    tifffile.imwrite("a.tif", rng.poisson(80, (40, 40)).astype(np.uint16))

    def run(*arguments):
        assert piddpm("restore", "a.tif", *optics_flags, "-o", *arguments).status == 0
        return sorted(path.name for path in Path("out").iterdir())

    return run


@pytest.mark.parametrize(("output", "result"), [("out", "a.ome.tif"), ("out/a.zarr", "a.zarr")])
def test_a_new_result_takes_the_old_ones_companions_with_it(restore, output, result):
    assert len(restore(output, "--uncertainty", "--report", "--samples=3", "--steps=2", "--save-draws")) == 7
    Path("out", result.replace("a.", "a.draw2.", 1)).rename("moved")
    assert restore(output, "--overwrite") == [result]


def test_companions_of_the_same_result_stay(restore):
    assert restore("out", "--uncertainty", "--report") == restore("out", "--overwrite")


def test_files_that_only_have_a_companions_name_stay(restore):
    restore("out/a.zarr", "--report")
    restore("out/a.std.ome.tif")
    shutil.copy("a.tif", "out/a.spread.ome.tif")
    before = restore("out")
    assert restore("out", "--overwrite", "--method=wiener") == before
    Path("out/a.html").write_text("<html>my notes</html>")
    assert restore("out", "--overwrite") == before


def test_companions_go_only_with_overwrite_and_never_as_inputs(restore, refused):
    restore("out", "--uncertainty")
    assert "an input" in refused("restore", "out/a.std.ome.tif", "-o", "out/a.ome.tif", "--overwrite")
    Path("out/a.ome.tif").unlink()
    assert "earlier result" in refused("restore", "a.tif", "-o", "out", "--method=wiener")
