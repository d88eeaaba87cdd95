import csv
import runpy
from pathlib import Path

import numpy as np
import pytest
import tifffile

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "training_images.py"))


@pytest.fixture
def script(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("originals/deep").mkdir(parents=True)

    def run(*arguments):
        status, printed = SCRIPT["main"](list(map(str, arguments))), capsys.readouterr()
        return status, printed.out + printed.err

    return run


def write_table(*images):
    """Of images that are each a name, a binning and pixels, all from cells.tif."""
    with Path("table.tsv").open("w", newline="") as file:
        table = csv.writer(file, delimiter="\t")
        table.writerow(SCRIPT["Entry"]._fields)
        for name, binning, pixels in images:
            facts = [binning, "x".join(map(str, pixels.shape)), SCRIPT["pixels_digest"](pixels)]
            table.writerow([name, "repository", "data/cells.tif", "abc", "CC0", "A. Name", *facts])


def test_the_listed_plane_and_crop_are_found_and_any_other_result_is_named(script, rng):
    original = rng.integers(100, 900, (2, 64, 96), np.uint16)
    original[0] = 100  # A background with two blocks on it, which a binning of 3 keeps apart.
    original[0, :3, :3], original[0, 3:6, :3] = 500, 200
    tifffile.imwrite("originals/deep/cells.tif", original, imagej=True, metadata={"axes": "CYX"})
    binned, crop = np.zeros((21, 32)), original[1, 32:, 16:48]
    binned[:2, 0] = 4095, 1024
    write_table(("2d/a.tif", 3, binned), ("more/b.tif", 1, crop), ("more/c_c1.tif", 1, crop + 1))
    status, printed = script("prepare", "originals", "-o", "out", "--table=table.tsv")
    assert status == 0 and printed.count("Not identical") == 1 and "listed image: more/c_c1.tif" in printed
    np.testing.assert_array_equal(tifffile.imread("out/2d/a.tif"), binned)
    np.testing.assert_array_equal(tifffile.imread("out/more/b.tif"), crop)
    np.testing.assert_array_equal(tifffile.imread("out/more/c_c1.tif"), original[1, 16:48, 32:64])
    assert "already exists" in script("prepare", "originals", "-o", "out", "--table=table.tsv")[1]


def test_a_missing_original_is_named_and_nothing_is_written(script):
    status, printed = script("prepare", "originals", "-o", "out", "--set=3d")
    assert status == 1 and printed.count("Missing: ") == 4 and "sdeconv/data/pollen.tif" in printed
    assert not Path("out").exists()


def test_a_real_original_gives_its_training_stack(script, data):
    assert script("prepare", data / "formats/imagej", "-o", "out", "--skip-missing")[0] == 0
    name = "3d/neubias_golgi_bfa.tif"
    np.testing.assert_array_equal(tifffile.imread(f"out/{name}"), tifffile.imread(data / "train" / name))


def test_the_list_holds_exactly_the_training_images(script, data):
    train = data / "train"
    found = {f.relative_to(train).as_posix(): SCRIPT["pixels_digest"](tifffile.imread(f)) for f in train.glob("*/*")}
    assert {entry.file: entry.pixels_sha256 for entry in SCRIPT["read_table"](SCRIPT["TABLE"])} == found
    assert script("list", "--set=2d")[1].count("credit:      BBBC039v1 (Caicedo 2019)") == 11
