"""What the network is shown of a plane: the image, its noise, and Wiener estimates from cautious to bold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from math import pi
from operator import add
from typing import ClassVar, NamedTuple

import numpy as np

from piddpm_runtime.arrays import TINY, Array, Region, namespace
from piddpm_runtime.methods.conditioning.base import SCALE_REACH, Conditioning, Observation
from piddpm_runtime.physics.bases import smoothing
from piddpm_runtime.physics.binning import interpolated
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.physics.plane import PlanePhysics
from piddpm_runtime.run import Run

# The conditioning is defined by these numbers: changing one needs a new name for it.
CENTRE_SIGMA = 4.0  # Pixels over which the local mean is taken.
LEAST_HEIGHT = -0.1  # Above the floor, in local units. Training never shows the network much less.
AIRY_ENERGY = 0.36  # The sum of an Airy pattern's squares, over its cutoff².


@dataclass(frozen=True)
class WienerConditioning(Conditioning):
    """Each of `levels` gives a Gaussian posterior mean of the object under a 1/f² prior.

    The network is shown what each adds to the one before, as a *band*, and chooses among them pixel by pixel. With no
    levels, it is told nothing about the PSF.
    """

    name: ClassVar[str] = "wiener"
    axes: ClassVar[str] = "YX"
    optics: ClassVar[tuple[str, ...]] = ("width", "peakedness")
    levels: Sequence[float] = ()

    @property
    def channels(self) -> tuple[str, ...]:
        return "detail", "noise", "height", *(f"band{number + 1}" for number in range(len(self.levels)))

    @property
    def first_guess(self) -> tuple[str, ...]:
        return ("band1", "band2") if len(self.levels) > 1 else ("detail",)

    @property
    def needs_psf(self) -> bool:
        return bool(self.levels)

    def observe(
        self, counts: np.ndarray, physics: PlanePhysics, window: Region, run: Run, guided: bool
    ) -> Sequence[Callable[[], Observation]]:
        return [partial(self.observe_planes, counts[None, None], physics, window)]

    def observe_planes(self, counts: Array, physics: PlanePhysics, window: Region) -> Observation:
        """Prepare float32 images of shape (N, 1, Y, X), in numpy, in torch or in a trace."""
        xp, noise, blur = namespace(counts), physics.noise, physics.convolution(window)
        basis, filters = blur.basis, blur.derived(_filters, tuple(self.levels))
        image = counts - noise.floor
        spectrum = basis.forward(image)
        centre = basis.inverse(spectrum * filters.centre)
        bands = [basis.inverse(spectrum * band) for band in filters.bands]
        detail, sigma = image - centre, noise.sigma(centre, window)
        contrast = xp.abs(basis.filter(xp.abs(reduce(add, bands[:2]) if bands else 2 * detail), filters.scale))
        scale = 1.5 * contrast + 0.5 * sigma + TINY
        planes = {
            "detail": detail / scale,
            "noise": xp.log(sigma / scale + 0.01) + 1,
            "height": 4 * xp.tanh(xp.clip(centre / scale, min=LEAST_HEIGHT) / 4),
            **{f"band{number}": band / scale for number, band in enumerate(bands, start=1)},
        }
        planes = self.shown(planes)
        features = xp.concat([planes[name] for name in self.channels], axis=1)
        if physics.upscale > 1:
            centre, scale = interpolated(centre), interpolated(scale)
        optics, operator = xp.broadcast_to(filters.optics, (image.shape[0], len(self.optics))), physics.operator(window)
        return Observation(image, noise.floor, noise.lowest, centre, scale, sigma, features, optics, operator, blur)

    def shown(self, planes: dict[str, Array]) -> dict[str, Array]:
        """A plane for each of `channels`, given the usual ones in local units. A subclass may add to them."""
        return planes


class _Filters(NamedTuple):
    """The transfer functions for one PSF and one shape, and the values that describe that PSF."""

    centre: Array
    scale: Array
    bands: list[Array]
    optics: Array


def _filters(blur: Blur, levels: tuple[float, ...]) -> _Filters:
    xp, f2 = namespace(blur.psf), blur.basis.frequency_squared
    centre = xp.exp(xp.clip(-2 * (pi * CENTRE_SIGMA) ** 2 * f2, min=-30))
    energy = xp.sum(blur.psf**2, axis=(-2, -1), keepdims=True)
    wieners = [blur.wiener(level * AIRY_ENERGY / energy * f2) for level in levels]
    width, peakedness = xp.log(energy) / 2 + 1.5, 4 * (xp.max(blur.psf, axis=(-2, -1), keepdims=True) / energy - 2)
    optics = xp.reshape(xp.concat([width, peakedness], axis=-1), (-1, 2))
    bands = [bolder - cautious for cautious, bolder in pairwise([centre, *wieners])]
    return _Filters(centre, smoothing(f2, SCALE_REACH), bands, optics if levels else xp.zeros_like(optics))
