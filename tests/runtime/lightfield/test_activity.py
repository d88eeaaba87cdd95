import numpy as np
import pytest

from piddpm_runtime import InputError
from piddpm_runtime.lightfield import find_cells, summarize, traces
from piddpm_runtime.lightfield.objects import spheres
from piddpm_runtime.lightfield.unseen import UNSEEN


def test_the_summary_is_that_of_the_first_singular_vectors(rng):
    series = rng.random((20, 3, 6, 7)) * np.linspace(2, 1, 20)[:, None, None, None]
    left, values, right = np.linalg.svd(series.reshape(20, -1), full_matrices=False)
    background = (values[0] * np.outer(left[:, 0], right[0])).reshape(series.shape)
    activity = summarize(list(series))
    np.testing.assert_allclose(np.multiply.outer(activity.course, activity.background), background, rtol=1e-3)
    np.testing.assert_allclose(activity.std, (series - background).std(axis=0), rtol=1e-3)


def test_active_cells_are_found_and_traced_but_silent_ones_are_not(rng):
    centres, changes = np.array([[4, 8, 8], [9, 20, 22], [4, 24, 7]]), np.zeros((30, 3))
    changes[5:8, 0], changes[20:22, 1] = 2, 1
    series = np.stack([spheres((14, 32, 32), 1, centres, [3.5] * 3, 100 * (1 + row)) + 20 for row in changes])
    series += rng.normal(0, 2, series.shape)
    cells = find_cells(summarize(series).own_std, (6, 6, 6))
    np.testing.assert_array_equal(cells.centres, centres[:2])
    np.testing.assert_allclose(traces(series, cells), changes[:, :2] * 100 / 120, atol=0.04)


@pytest.mark.parametrize(("level", "noise"), [(0, 0), (50, 0), (50, 5)])
def test_a_still_series_has_no_cells(rng, level, noise):
    series = level * rng.uniform(0.9, 1, (8, 20, 20)) + rng.normal(0, noise, (12, 8, 20, 20))
    cells = find_cells(summarize(series).own_std, (4, 4, 4))
    assert traces(series, cells).shape == (12, 0)


@pytest.mark.parametrize("blank", [0, np.nan])
def test_blank_volumes_are_neither_activity_nor_baseline(rng, blank):
    series = 50 + rng.normal(0, 2, (12, 8, 20, 20))
    series[4:6, 3:6, 8:12, 8:12] *= 2
    dropped = np.insert(series, [0, 3, 3, 7, 12], blank, axis=0)
    kept, usual, activity = dropped[:, 0, 0, 0] > 0, summarize(series), summarize(dropped)
    np.testing.assert_allclose(activity.std, usual.std, rtol=1e-4)
    np.testing.assert_allclose(activity.course[kept], usual.course)
    cells = find_cells(activity.own_std, (4, 4, 4))
    assert len(cells.centres) == 1
    np.testing.assert_allclose(traces(dropped, cells)[kept], traces(series, cells))
    assert np.isnan(traces(dropped, cells)[~kept]).all()
    with pytest.raises(InputError, match="only 2 are not blank"):
        summarize(dropped[:3])


@pytest.mark.parametrize("mark", [UNSEEN, np.nan])
def test_unseen_voxels_are_no_activity(rng, mark):
    series = rng.uniform(20, 80, (8, 20, 20)) + rng.normal(0, 2, (12, 8, 20, 20))
    series[3, :, :9] = mark
    activity = summarize(series)
    assert activity.std.max() < 4
    np.testing.assert_allclose(activity.course, 1, atol=0.01)


def test_two_time_points_are_refused():
    with pytest.raises(InputError, match="3 time points"):
        summarize(np.ones((2, 3, 4, 4)))
