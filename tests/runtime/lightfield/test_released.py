"""The files that release 0.2.0 wrote open with all that they hold."""

import json
from pathlib import Path

import numpy as np
import pytest

from piddpm_runtime.lightfield import Calibration, Coding, Dictionary, Voxels
from piddpm_runtime.lightfield.grid import Grid
from piddpm_runtime.lightfield.patches import Patches

RELEASED = Path(__file__).parents[2] / "released" / "0.2.0"


def contents(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(str(arrays.pop("header"))), arrays


def test_the_calibration_has_its_optics_grid_and_dark_level(optics):
    found = Calibration.load(RELEASED / "calibration.npz", optics)
    assert (found.optics, found.shape, found.grid) == (optics, (56, 63), Grid(7, 0, 3, 3, 8, 9))
    assert (found.dark, found.response, found.defects) == (100, None, None)


def test_the_dictionary_has_what_it_was_trained_for_and_each_depths_pair(optics):
    found, (_, arrays) = Dictionary.load(RELEASED / "dictionary.npz"), contents(RELEASED / "dictionary.npz")
    assert (found.optics, found.voxels, found.iterations) == (optics, Voxels(-10, 10, 10, 4), 8)
    assert (found.patches, found.coding) == (Patches(8, 2, 2), Coding(8, 3, 0.1))
    stored = [[arrays[f"{name}{depth}"] for name in ("features", "low", "high")] for depth in range(3)]
    np.testing.assert_equal([list(pair) for pair in found.pairs], stored)


@pytest.mark.parametrize(("kind", "name"), [(Calibration, "calibration.npz"), (Dictionary, "dictionary.npz")])
def test_no_field_is_lost_by_saving_it_again(kind, name, tmp_path):
    kind.load(RELEASED / name).save(tmp_path / name)
    np.testing.assert_equal(contents(tmp_path / name), contents(RELEASED / name))
