import re

import numpy as np
import pytest

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import open_image


def whole(scene):
    planes = [scene.pixels[(*index, slice(None), slice(None))] for index in np.ndindex(scene.pixels.shape[:-2])]
    assert all(plane.dtype == scene.pixels.dtype and plane.dtype.isnative for plane in planes)
    return np.reshape(planes, scene.pixels.shape)


@pytest.fixture
def counts():
    """Random counts of a given shape."""
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.uint16: rng.integers(1, 250 if dtype == np.uint8 else 4000, shape).astype(dtype)


@pytest.fixture
def load():
    """Each scene of a file, with all of its pixels."""

    def load(path):
        with open_image(path) as scenes:
            for scene in scenes:
                assert re.fullmatch("[TCZQ]*YX", scene.axes) and 1 not in scene.pixels.shape[:-2]
                assert len(scene.channels) == scene.size("C")
            return [(scene, whole(scene)) for scene in scenes]

    return load


@pytest.fixture
def refused(load, capfd, caplog, recwarn):
    """Assert that reading fails with one line that names the file and the cause, and with no other output."""

    def refused(path, cause=None):
        capfd.readouterr(), caplog.clear(), recwarn.clear()
        with pytest.raises(InputError, match=cause) as caught:
            load(path)
        assert str(path) in str(caught.value) and "\n" not in str(caught.value)
        logged = [record for record in caplog.records if record.levelname != "DEBUG"]
        assert capfd.readouterr() == ("", "") and not logged and not recwarn.list

    return refused
