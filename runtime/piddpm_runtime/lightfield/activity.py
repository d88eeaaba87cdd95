"""What changes in a series of volumes. The series is read one volume at a time, several times over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import finite
from piddpm_runtime.errors import InputError

Series = Sequence[np.ndarray] | np.ndarray  # Volumes by time. A zarr array or a memory map also fits.

MOST_PASSES = 12
SETTLED = 1e-3  # The change in the background's course, over its length, at which the passes stop.
THRESHOLD = 0.15
BASELINE_QUANTILE = 0.2
LEAST_BASELINE = 0.01  # Of a trace's peak. A cell that is dark at rest would otherwise divide by zero.


@dataclass(frozen=True)
class Activity:
    """`background` · `course`[t] is the rank-1 part of the series, and `std` the deviation of the rest over time."""

    background: np.ndarray
    course: np.ndarray  # Its mean is 1.
    std: np.ndarray
    # Active cells pull the course their way, which gives silent ones a `std`. This is no more than a voxel's own.
    own_std: np.ndarray


@dataclass(frozen=True)
class Cells:
    """Most active first."""

    centres: np.ndarray  # (cell, 3) voxel indices.
    strengths: np.ndarray  # The smoothed standard deviation at each centre.
    members: list[np.ndarray]  # Each cell's flat voxel indices.


def summarize(series: Series, progress: Callable[[], object] = lambda: None) -> Activity:
    """The paper's Eq. 14 and 15, by alternating least squares. `progress` is called for each volume that is read."""
    if (count := _length(series)) < 3:
        raise InputError(f"A summary needs 3 time points or more, not {count}.")
    direction, course = np.ones(np.shape(series[0])), np.zeros(count)
    for _ in range(MOST_PASSES):
        before, course = course, np.zeros(count)
        total, squares, weighted = np.zeros((3, *direction.shape))
        for time in range(count):
            volume = finite(np.asarray(series[time])).astype(float)
            course[time] = max(np.vdot(volume, direction), 0)
            total += volume
            squares += volume**2
            weighted += course[time] * volume
            progress()
        if not course.any():  # No light at all.
            course, weighted = np.ones(count), total
        weighted, course = weighted / course.mean(), course / course.mean()
        direction = np.maximum(weighted, 0) / np.vdot(course, course)
        if np.linalg.norm(course - before) <= SETTLED * np.linalg.norm(course):
            break
    left = (squares - 2 * direction * weighted + direction**2 * np.vdot(course, course)) / count
    std, plain = _std(left - (total / count - direction) ** 2), _std(squares / count - (total / count) ** 2)
    return Activity(direction.astype(np.float32), course, std, np.minimum(std, plain))


def find_cells(std: np.ndarray, diameter: Sequence[float], threshold: float = THRESHOLD) -> Cells:
    """The peaks of an activity's `own_std`. `diameter` is a cell's, in voxels along Z, Y and X.

    A peak must rise from the volume's median by `threshold` times as much as the highest does, and stand clear of the
    volume's scatter. Its cell is the voxels within a radius of it that have at least half its height.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"The threshold is a share from 0 to 1, not {threshold:g}.")
    radii = np.minimum(np.array(diameter) / 2, std.shape)
    smooth = ndimage.gaussian_filter(std, radii / 2.5)
    level, upper = np.quantile(smooth, [0.5, 0.84])
    reach = np.maximum(radii.astype(int), 1)
    peaks = smooth == ndimage.maximum_filter(smooth, 2 * reach + 1)
    peaks &= smooth > level + max(threshold * (smooth.max() - level), 5 * (upper - level))
    labels, count = ndimage.label(peaks, np.ones((3, 3, 3)))  # A flat top is one cell.
    centres = np.array(ndimage.center_of_mass(peaks, labels, range(1, count + 1))).round().astype(int).reshape(-1, 3)
    centres = centres[np.argsort(-smooth[*centres.T])]
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    offsets, members = offsets[np.linalg.norm(offsets / radii, axis=1) <= 1], []
    for centre in centres:
        near = centre + offsets
        near = near[((near >= 0) & (near < std.shape)).all(axis=1)]
        members.append(np.ravel_multi_index(near[smooth[*near.T] >= smooth[*centre] / 2].T, std.shape))
    return Cells(centres, smooth[*centres.T], members)


def traces(series: Series, cells: Cells, progress: Callable[[], object] = lambda: None) -> np.ndarray:
    """(time, cell) ΔF/F, where F is a cell's mean and its baseline the 20th percentile of that over time."""
    count = _length(series)
    light = np.zeros((count, len(cells.members)))
    for time in range(count if cells.members else 0):
        voxels = np.ravel(series[time])
        light[time] = [voxels[members].mean(dtype=float) for members in cells.members]
        progress()
    baseline = np.maximum(np.quantile(light, BASELINE_QUANTILE, axis=0), LEAST_BASELINE * np.abs(light).max(axis=0))
    return light / np.where(baseline, baseline, 1) - 1


def _length(series: Series) -> int:
    return series.shape[0] if hasattr(series, "shape") else len(series)


def _std(variance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(variance, 0)).astype(np.float32)
