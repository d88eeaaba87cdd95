"""What changes in a series of volumes. The series is read one volume at a time, several times over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.unseen import unseen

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
    course: np.ndarray  # Its mean is 1. It is NaN for a blank volume.
    std: np.ndarray
    # Active cells pull the course their way, which gives silent ones a `std`. This is no more than a voxel's own.
    own_std: np.ndarray


@dataclass(frozen=True)
class Cells:
    """Most active first."""

    centres: np.ndarray  # (cell, 3) voxel indices.
    strengths: np.ndarray  # The smoothed standard deviation at each centre.
    members: list[np.ndarray]  # Each cell's flat voxel indices.


class _Sums:
    """Over the times at which each voxel was seen: its values v, and the background's course c."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.v, self.vv, self.cv = np.zeros((3, *shape))
        self.times: np.ndarray | float = 0
        self.c: np.ndarray | float = 0
        self.cc: np.ndarray | float = 0

    def add(self, volume: np.ndarray, seen: np.ndarray | float, course: float) -> None:
        """Add one time point. `seen` is 1 for a voxel that was, and otherwise 0."""
        self.v += volume
        self.vv += volume**2
        self.cv += course * volume
        self.times, self.c, self.cc = self.times + seen, self.c + course * seen, self.cc + course**2 * seen


def summarize(series: Series, progress: Callable[[], object] = lambda: None) -> Activity:
    """The paper's Eq. 14 and 15, by alternating least squares. `progress` is called for each volume that is read.

    Blank volumes, and voxels that are NaN or were not seen, are left out.
    """
    if (count := _length(series)) < 3:
        raise InputError(f"A summary needs 3 time points or more, not {count}.")
    direction, course = np.ones(np.shape(series[0])), np.zeros(count)
    for _ in range(MOST_PASSES):
        before = course
        course, sums = _course(series, direction, progress)
        measured = ~np.isnan(course)
        if not measured.any():
            return Activity(nothing := np.zeros(direction.shape, np.float32), course, nothing, nothing)
        if measured.sum() < 3:
            raise InputError(f"A summary needs 3 time points or more, and only {measured.sum()} are not blank.")
        fitted, scale = np.maximum(sums.cv, 0) / np.where(sums.cc, sums.cc, 1), course[measured].mean()
        direction, course = fitted * scale, course / scale if scale else course + 1
        if np.linalg.norm((course - before)[measured]) <= SETTLED * np.linalg.norm(course[measured]):
            break
    times = np.maximum(sums.times, 1)
    left = (sums.vv - 2 * fitted * sums.cv + fitted**2 * sums.cc) / times
    std, plain = _std(left - ((sums.v - fitted * sums.c) / times) ** 2), _std(sums.vv / times - (sums.v / times) ** 2)
    return Activity(direction.astype(np.float32), course, std, np.minimum(std, plain))


def _course(series: Series, direction: np.ndarray, progress: Callable[[], object]) -> tuple[np.ndarray, _Sums]:
    """How many times `direction` each volume holds."""
    course, sums = np.full(_length(series), np.nan), _Sums(direction.shape)
    for time in range(len(course)):
        volume = np.array(series[time], float)
        if not (lost := unseen(volume)).all():
            volume[lost] = 0
            seen: np.ndarray | float = np.where(lost, 0.0, 1.0) if lost.any() else 1
            course[time] = max(np.vdot(volume, direction), 0) / (np.vdot(direction * seen, direction) or 1)
            sums.add(volume, seen, course[time])
        progress()
    return course, sums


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
    """(time, cell) ΔF/F, where F is a cell's mean and its baseline the 20th percentile of that over time.

    It is NaN while any of the cell was not seen.
    """
    count = _length(series)
    light = np.zeros((count, len(cells.members)))
    for time in range(count if cells.members else 0):
        voxels = np.ravel(series[time])
        voxels = np.where(unseen(voxels), np.nan, voxels)
        light[time] = [voxels[members].mean(dtype=float) for members in cells.members]
        progress()
    for trace in light.T:
        if (measured := trace[~np.isnan(trace)]).size:
            baseline = max(np.quantile(measured, BASELINE_QUANTILE), LEAST_BASELINE * np.abs(measured).max())
            trace[:] = trace / (baseline or 1) - 1
    return light


def _length(series: Series) -> int:
    return series.shape[0] if hasattr(series, "shape") else len(series)


def _std(variance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(variance, 0)).astype(np.float32)
