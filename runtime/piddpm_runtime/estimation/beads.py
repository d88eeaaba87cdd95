"""A PSF from an image of beads: find them, align them and average them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, spatial

from piddpm_runtime.arrays import finite
from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.measured import background, spot_centre
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.psf import psf

RADIUS = 10  # Of the PSF, in lateral half-maximum widths, where the beads leave room.
LEAST_RADIUS = 2.5


@dataclass(frozen=True)
class Beads:
    """The mean of the beads in an image, and how many there were."""

    psf: np.ndarray  # Centred, and summing to 1.
    found: int
    used: int

    @property
    def widths(self) -> tuple[float, ...]:
        """Its full width at half maximum along each axis, in pixels."""
        return half_maximum_widths(self.psf)


def average_beads(image: np.ndarray) -> Beads:
    """From a plane or a (Z, Y, X) stack. Beads that are saturated, crowded, clumped or cut off are left out."""
    values, clipped = finite(image), _saturation(image)
    level = float(np.median(values))
    smooth = ndimage.gaussian_filter(values - level, 1)
    noise = 1.48 * np.median(np.abs(smooth))
    if smooth.max() <= 10 * noise or not smooth.max():
        raise InputError("No bead stands out from the noise. Give an image of a few bright, separate beads.")
    width = np.mean(half_maximum_widths(smooth)[-2:])
    # Beads are told apart in the projection, where a bead's own rings and cone are not taken for others.
    projection = smooth.reshape(-1, *smooth.shape[-2:]).max(axis=0)
    tops = (projection == ndimage.maximum_filter(projection, int(3 * width) | 1)) & (
        projection > max(0.15 * smooth.max(), 10 * noise)
    )
    labels, count = ndimage.label(tops)
    places = np.array(ndimage.maximum_position(projection, labels, range(1, count + 1)))
    gaps = spatial.KDTree(places).query(places, k=2, p=np.inf)[0][:, 1]
    room = np.minimum(gaps - 1.5 * width, np.minimum(places, np.array(projection.shape) - 1 - places).min(axis=1))
    radius = int(np.clip(np.quantile(room, 0.25), LEAST_RADIUS * width, RADIUS * width))

    crops = [values[..., y - radius : y + radius + 1, x - radius : x + radius + 1] for y, x in places[room >= radius]]
    crops = [crop - level for crop in crops if crop.max() < clipped]
    if not crops:
        raise InputError(
            f"All {count} beads are saturated, or too near an edge or one another. Use a sparser, dimmer sample."
        )
    sizes = np.array([np.prod(half_maximum_widths(crop)[-2:]) for crop in crops])
    aligned = [_centred(crop) for crop, size in zip(crops, sizes, strict=True) if size <= 1.4 * np.median(sizes)]
    mean = np.mean([_middle(crop, min(len(crop) for crop in aligned)) for crop in aligned], axis=0)
    mean = mean - min(background(mean), 0) if mean.ndim == 3 else mean - background(mean)
    return Beads((mean / mean.sum()).astype(np.float32), count, len(aligned))


def _saturation(image: np.ndarray) -> float:
    """The highest value, if it is the top of the file's range or several pixels have it."""
    high = image.max()
    limit = np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 65535
    return float(high) if high == limit or np.count_nonzero(image == high) >= 4 else np.inf


def half_maximum_widths(spot: np.ndarray) -> tuple[float, ...]:
    """The full width at half maximum along each axis, in pixels, through the brightest one."""
    peak, widths = np.unravel_index(spot.argmax(), spot.shape), []
    for axis, middle in enumerate(peak):
        line = np.moveaxis(spot, axis, -1)[peak[:axis] + peak[axis + 1 :]]
        fine = ndimage.map_coordinates(line, [np.arange(50 * len(line) - 49) / 50], order=3, mode="nearest")
        labels, _ = ndimage.label(fine >= fine[max(50 * middle - 50, 0) : 50 * middle + 51].max() / 2)
        widths.append(np.count_nonzero(labels == labels[50 * middle]) / 50)
    return tuple(widths)


def ideal_widths(scope: Microscope, ndim: int) -> tuple[float, ...]:
    """What `half_maximum_widths` would give for a perfect point through perfect optics."""
    size = 2 * int(3 / scope.cutoff) + 5
    if ndim == 2 or not scope.z_step_um:
        return half_maximum_widths(psf(replace(scope, z_step_um=None), size=size))
    return half_maximum_widths(
        psf(scope, size=size, slices=2 * int(1.5 * scope.depth_of_field_um / scope.z_step_um) + 5)
    )


def _centred(crop: np.ndarray) -> np.ndarray:
    """The bead moved to the middle, with as many slices above it as below."""
    centre = spot_centre(crop)
    whole = centre.round().astype(int)
    whole[-2:] = np.array(crop.shape[-2:]) // 2
    moved = ndimage.shift(crop, whole - centre, order=3, mode="nearest")
    reach = min(whole[0], len(crop) - 1 - whole[0])
    return moved[whole[0] - reach : whole[0] + reach + 1]


def _middle(crop: np.ndarray, length: int) -> np.ndarray:
    return crop[(len(crop) - length) // 2 :][:length]
