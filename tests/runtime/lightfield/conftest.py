from dataclasses import asdict

import numpy as np
import pytest
import yaml

from piddpm_runtime.lightfield import Coding, Optics, Voxels, calibrate, projector, train
from piddpm_runtime.lightfield.objects import spheres


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module", autouse=True)
def _own_cache(cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIDDPM_CACHE", str(cache))
        yield


@pytest.fixture(scope="session")
def optics():
    """7 pixels behind each lenslet, which is 3.5 µm wide in the sample."""
    return Optics(20, 0.4, 1, 600, 70, 1750, 10)


@pytest.fixture(scope="session")
def voxels():
    return Voxels(-20, 20, 10)


@pytest.fixture(scope="module")
def project(optics, voxels):
    return projector(optics, voxels, (14, 16))


@pytest.fixture(scope="module")
def dictionary(optics, voxels):
    return train(optics, voxels, examples=12, iterations=16, coding=Coding(atoms=32))


@pytest.fixture(scope="module")
def calibration(optics, project):
    return calibrate(optics, np.full(project.frame_shape, 100), dark=100)


@pytest.fixture(scope="module")
def ball(optics, voxels, project):
    """Makes a ball of brightness 1 at (slice, y, x)."""
    aspect = voxels.aspect(optics)
    return lambda z, y, x: spheres(project.volume_shape, aspect, [(z * aspect, y, x)], [4], [1])


@pytest.fixture(scope="module")
def record(project, ball):
    """Makes a camera's frames of two balls in a haze, one for each brightness."""
    light = np.maximum(project(10 + 2000 * (ball(1, 16, 16) + ball(3, 36, 44))), 0)

    def frames(levels, seed=0):
        rng, expected = np.random.default_rng(seed), np.multiply.outer(levels, light)
        return np.round(rng.poisson(expected) + rng.normal(100, 2, expected.shape)).astype(np.float32)

    return frames


@pytest.fixture
def optics_file(optics, tmp_path):
    (path := tmp_path / "optics.yaml").write_text(yaml.safe_dump(asdict(optics)))
    return path
