"""What the network is shown: an image in local units, with its physics already solved.

Diffusion runs on (object − centre) / scale, where the centre is the image's local mean and the scale its
local contrast. So a dim cell beside a bright one is treated as it would be alone, and neither the camera's
units nor the rest of the field change the result.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import pi
from operator import add

from piddpm_runtime.arrays import TINY, Array, namespace
from piddpm_runtime.optics.binning import binned, coarse_psf, interpolated, repeated
from piddpm_runtime.optics.blur import Blur
from piddpm_runtime.optics.calibration import Calibration

# Stored models depend on these numbers: changing one needs a new model format version.
CENTRE_SIGMA = 4.0  # Pixels.
SCALE_REACH = 2.5  # Pixels.
LEAST_HEIGHT = -0.1  # Above the floor, in local units. Training never shows the network much less.
PLAIN_FEATURES = 3  # The image, its noise, and its height above the floor.
OPTICS_FEATURES = 2


def smoothing(frequency_squared: Array, reach: float) -> Array:
    """The transfer function of a positive kernel that falls off as exp(−r / reach)."""
    root = 1 / namespace(frequency_squared).sqrt(1 + (2 * pi * reach) ** 2 * frequency_squared)
    return root * root * root


class Filters:
    """The transfer functions for one PSF and one image shape, which every such image shares.

    Each of `wiener_levels` gives a Gaussian posterior mean of the object under a 1/f² prior, from cautious
    to bold. The network chooses among them pixel by pixel. With none, it is told nothing about the PSF.
    """

    def __init__(self, psf: Array, shape: tuple[int, ...], wiener_levels: tuple[float, ...], upscale: int = 1) -> None:
        """`psf` is on the result's grid, and `shape` is the image's."""
        self.fine = Blur(psf, tuple(2 * n for n in shape)) if upscale == 2 else None
        blur = Blur(coarse_psf(psf) if self.fine else psf, shape)
        xp, f2 = namespace(blur.psf), blur.basis.frequency_squared
        self.blur, self._poolings = blur, dict[float, Array]()
        self.centre = xp.exp(xp.clip(-2 * (pi * CENTRE_SIGMA) ** 2 * f2, min=-30))
        self.scale = smoothing(f2, SCALE_REACH)
        energy = xp.sum(blur.psf**2, axis=(-2, -1), keepdims=True)  # 0.36 · cutoff² for an Airy pattern.
        wieners = [blur.wiener(level * 0.36 / energy * f2) for level in wiener_levels]
        self.bands = [bolder - cautious for cautious, bolder in pairwise([self.centre, *wieners])]
        width = xp.log(energy) / 2 + 1.5
        peakedness = 4 * (xp.max(blur.psf, axis=(-2, -1), keepdims=True) / energy - 2)
        self.optics = xp.reshape(xp.concat([width, peakedness], axis=-1), (-1, OPTICS_FEATURES)) * bool(wieners)

    def pooling(self, reach: float) -> Array:
        """The blur, followed by a smoothing."""
        if reach not in self._poolings:
            self._poolings[reach] = smoothing(self.blur.basis.frequency_squared, reach) * self.blur.transfer
        return self._poolings[reach]

    def image_of(self, signal: Array) -> Array:
        """The noiseless image of an object on the result's grid."""
        return binned(self.fine(signal)) if self.fine else self.blur(signal)

    def to_image_grid(self, values: Array) -> Array:
        return binned(values) if self.fine else values

    def to_result_grid(self, values: Array) -> Array:
        return repeated(values) if self.fine else values


@dataclass(frozen=True)
class Observation:
    """A batch of images, (N, 1, Y, X), ready for the reverse loop. Levels are counts above the floor."""

    image: Array
    floor: Array
    lowest: Array  # No object is darker.
    centre: Array  # This and the scale lie on the result's grid.
    scale: Array
    sigma: Array
    features: Array  # (N, channels, Y, X), the network's input.
    optics: Array  # (N, values), which it is also told.
    filters: Filters | None = None  # None for a slice of a stack, whose physics spans other slices.

    def normalise(self, counts: Array) -> Array:
        return (counts - self.floor - self.centre) / self.scale

    def counts(self, normalised: Array) -> Array:
        return self.signal(normalised) + self.floor

    def signal(self, state: Array, alpha_bar: float = 1.0) -> Array:
        """A diffusion state in counts above the floor, of which √ᾱ times the object is left."""
        return (self.centre if alpha_bar == 1 else alpha_bar**0.5 * self.centre) + self.scale * state


def observe(counts: Array, calibration: Calibration, filters: Filters) -> Observation:
    """Prepare float32 images of shape (N, 1, Y, X)."""
    xp, basis = namespace(counts), filters.blur.basis
    image = counts - calibration.floor
    spectrum = basis.forward(image)
    centre = basis.inverse(spectrum * filters.centre)
    bands = [basis.inverse(spectrum * band) for band in filters.bands]
    detail, sigma = image - centre, calibration.sigma(centre)
    contrast = xp.abs(basis.filter(xp.abs(reduce(add, bands[:2]) if bands else 2 * detail), filters.scale))
    scale = 1.5 * contrast + 0.5 * sigma + TINY
    features = [
        detail / scale,
        xp.log(sigma / scale + 0.01) + 1,
        4 * xp.tanh(xp.clip(centre / scale, min=LEAST_HEIGHT) / 4),
        *(band / scale for band in bands),
    ]
    if filters.fine:
        centre, scale = interpolated(centre), interpolated(scale)
    optics = xp.broadcast_to(filters.optics, (image.shape[0], OPTICS_FEATURES))
    return Observation(
        image, calibration.floor, calibration.lowest, centre, scale, sigma, xp.concat(features, axis=1), optics, filters
    )
