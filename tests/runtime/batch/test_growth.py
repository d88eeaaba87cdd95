import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime.batch.watching import growth
from piddpm_runtime.batch.watching.growth import Contents
from piddpm_runtime.io.scene import Channel, Scene

SERIES = np.random.default_rng(0).integers(1, 999, (3, 2, 16, 12)).astype(np.uint16)


def scenes(*arrays):
    return [Scene(array, "TZYX"[-array.ndim :], (Channel(),)) for array in arrays]


def has_grown(earlier, *later):
    recorded = json.loads(json.dumps(Contents.of(scenes(earlier))._asdict()))
    return Contents(**recorded).is_within(scenes(*later))


@given(st.integers(0, SERIES.size))
def test_a_preallocated_file_has_grown_wherever_its_writer_paused(written):
    early = np.where(np.arange(SERIES.size).reshape(SERIES.shape) < written, SERIES, 0)
    within_a_last_row = written % (16 * 12) > 15 * 12
    assert has_grown(early, SERIES) != within_a_last_row


@pytest.mark.parametrize("part", [np.s_[0, 0], np.s_[0], np.s_[:2], np.s_[:, :1], np.s_[..., :9, :]])
def test_more_planes_rows_or_scenes_are_growth_and_fewer_are_not(part):
    assert has_grown(SERIES[part], SERIES) and has_grown(SERIES[part], SERIES[part], SERIES)
    assert not has_grown(SERIES, SERIES[part])


def test_tiles_that_come_late_are_growth():
    early = SERIES.copy()
    early[:, 1], early[2, 0, 8:], early[2, 0, 4:, 8:] = 0, 0, 0
    assert has_grown(early, SERIES)


def test_a_change_of_any_one_written_pixel_is_another_image():
    early = SERIES[0].copy()
    early[1, 11:], early[1, 7:, 5:] = 0, 0
    for place in np.argwhere(early):
        other = SERIES[0].copy()
        other[*place] += 1
        assert not has_grown(early, other)
    assert has_grown(early, SERIES[0])


def test_no_row_is_missed_where_a_large_plane_is_read_in_bands():
    plane = np.ones((1030, growth.BAND_PIXELS // 1024), np.uint8)
    plane[1028:] = 0
    early = Contents.of(scenes(plane))
    assert sum(bands for bands, *_ in early.extents) == 2
    plane[1028:] = 1
    assert early.is_within(scenes(plane))
    for row in (1023, 1024, 1027):
        plane[row, -1] = 2
        assert not early.is_within(scenes(plane))
        plane[row, -1] = 1


def test_the_record_of_a_long_sparse_series_stays_small(rng):
    series = rng.poisson(0.02, (2000, 16, 12))
    assert len(Contents.of(scenes(series)).extents) <= growth.MOST_RUNS + 1
    assert has_grown(series, series) and not has_grown(series, series[::-1])
