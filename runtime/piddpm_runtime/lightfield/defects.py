"""Hot and warm pixels, small clusters of them and cosmic rays, in a light field.

Sharpness does not give them away, since a point out of focus makes spots of about one pixel. But it makes one behind
each of several neighbouring lenslets, and a point in focus fills its lenslet. A defect does neither.
"""

import numpy as np
from scipy import ndimage

from piddpm_runtime.estimation.neighbours import around, cross, grown, mean_of, places_of
from piddpm_runtime.estimation.noise import measure_noise
from piddpm_runtime.lightfield.grid import Grid

MEDIANS = 7  # Of the excess over the whole image. They are about five standard deviations of its noise.
LEAST_STEPS = 8  # Of the values' rounding, which may be single photons.
FEWEST_PHOTONS = 8
ALONE = 3.5  # How many times the excess in the neighbouring lenslets a defect's is.
RIM = 0.15  # The most excess around a defect, as a share of its own.
CORE = 0.08  # The share of a cluster's peak above which a pixel counts toward its size.
LARGEST = 12  # Pixels in a cluster. A cosmic ray's track may have more, if it is thin.
CLIFF = 0.04  # A rim that diffraction cannot leave so dark.
LARGEST_CLIFF = 25
SPIKE = 0.4  # The share of its height by which a lone pixel on a bright ground tops the four beside it.
PASSES = 6
CROWDED = 1e-4  # A share of the pixels at which defects begin to pass for each other's neighbouring spots.


def find_defects(image: np.ndarray, grid: Grid) -> np.ndarray:
    """A mask for a float32 image that has NaN where nothing was measured."""
    found = np.zeros(image.shape, bool)
    if np.isnan(image).all():
        return found
    step = grid.pitch * np.exp(1j * np.radians(grid.rotation_degrees))
    steps = np.array([1, -1, 1j, -1j, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j]) * step
    shifts = np.stack([steps.imag, steps.real], axis=1).round().astype(int)
    expected = _same_view(image, shifts[:4])
    excess = image - expected
    sample = np.abs(excess[:: len(excess) // 64 + 1])
    least = max(MEDIANS * np.median(np.nan_to_num(sample)), LEAST_STEPS * _rounding(image))
    raised, reach = excess > least, min(round(grid.pitch / 3), 3)
    for _ in range(PASSES):
        if not raised.any():
            break
        alone = _alone(excess, raised, shifts, reach)
        new = _clusters(excess, alone, min(LARGEST, grid.pitch**2 / 5))
        found |= new
        if np.count_nonzero(new) <= CROWDED * new.size:
            break
        excess[new], raised[new] = 0, False
    found |= _spikes(image, raised, least, shifts, reach)
    if found.any():
        # At a high gain, single photons stand alone too. The rest of the image shows how large one is.
        photon = measure_noise(np.where(found, np.float32("nan"), image)).gain
        found &= image - expected > FEWEST_PHOTONS * photon
    return found


def _same_view(image: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The median of the pixels at the same place behind the four nearest lenslets."""
    margin, (height, width) = np.abs(shifts).max(), image.shape
    wide = np.pad(image, margin, constant_values=np.nan)
    right, left, below, above = (wide[y : y + height, x : x + width] for y, x in shifts + margin)
    lower = np.fmax(np.fmin(left, right), np.fmin(above, below))
    upper = np.fmin(np.fmax(left, right), np.fmax(above, below))
    return (lower + upper) / 2


def _rounding(image: np.ndarray) -> float:
    """The step between the image's values. A simulation without noise has none, so its brightness sets one."""
    steps, values = np.abs(np.diff(image[:: len(image) // 64 + 1])), np.abs(image[~np.isnan(image)])
    steps, bright = steps[steps > 0], np.quantile(values[:: values.size // 2**16 | 1], 0.999)
    return max(steps.min() if steps.size else 0, 2e-4 * bright, 1e-5 * values.max())


def _alone(excess: np.ndarray, raised: np.ndarray, shifts: np.ndarray, reach: int) -> np.ndarray:
    """The raised pixels with no like excess, within `reach` of their view, behind three of the eight next lenslets."""
    margin, (y, x) = np.abs(shifts).max(), places_of(raised)
    nearby = np.pad(around(np.fmax, np.abs(excess), reach), margin, constant_values=np.nan)
    others = np.sort(nearby[y[:, None] + shifts[:, 0] + margin, x[:, None] + shifts[:, 1] + margin], axis=1)
    known = np.count_nonzero(~np.isnan(others), axis=1)  # Fewer at an edge or a gap. NaN is sorted last.
    alone = np.zeros_like(raised)
    alone[y, x] = excess[y, x] > ALONE * others[np.arange(len(y)), known * 7 // 10]
    return alone


def _spikes(image: np.ndarray, raised: np.ndarray, least: float, shifts: np.ndarray, reach: int) -> np.ndarray:
    """Lone pixels on a specimen whose light differs too much between lenslets for `_alone`, but has no sharp spots."""
    places, spikes = places_of(raised), np.zeros_like(raised)
    beside = cross(image, places, 1)
    rise, height = image[places] - np.max(beside, axis=0), image[places] - np.nanmin(image)
    spilt = mean_of(beside) - mean_of(cross(image, places, 2))
    spikes[places] = (rise > np.maximum(SPIKE * height, least)) & (rise > 2 * np.ptp(beside, axis=0))
    spikes[places] &= spilt < RIM * rise
    if not spikes.any():
        return spikes
    return _alone(image - around(np.fmax, around(np.fmin, image, 1), 1), spikes, shifts, reach)


def _clusters(excess: np.ndarray, alone: np.ndarray, largest: float) -> np.ndarray:
    """Those groups of pixels that end abruptly, and are too small or too thin to be a lenslet's disc."""
    found = np.zeros_like(alone)
    if not alone.any():
        return found
    labels, _ = ndimage.label(alone, np.ones((3, 3)))
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        window = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        group, heights = labels[window] == label, excess[window]
        peak = heights[group].max()
        core, solid = (group & (heights > share * peak) for share in (CORE, 0.4))
        length = max(np.ptp(axis) + 1 for axis in np.nonzero(core))
        small = core.sum() <= max(largest, min(3 * length, length**2 / 2))
        if (small and _rim(heights, group) < RIM * heights[core].mean()) or (
            core.sum() <= LARGEST_CLIFF and _rim(heights, solid) < CLIFF * heights[solid].mean()
        ):
            found[window] |= group
    return found


def _rim(heights: np.ndarray, group: np.ndarray) -> float:
    """The mean height around a group."""
    rim = heights[grown(group) & ~group & ~np.isnan(heights)]
    return rim.mean() if rim.size else np.inf
