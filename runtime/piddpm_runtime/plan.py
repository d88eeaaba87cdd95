"""Everything that is decided about an image before it is cut into tiles."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from piddpm_runtime import methods
from piddpm_runtime.methods import Layers
from piddpm_runtime.optics.defects import fill_in, hot_pixels
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.psf import psf
from piddpm_runtime.survey import Survey, finite
from piddpm_runtime.tiling import Tile, core_size, tiles

cached_psf = lru_cache(maxsize=64)(psf)


class Plan:
    """Restores any tile of one image or series, on any thread or machine, to the same result.

    `optics` is a microscope, or a kernel from `kernel_from`.
    """

    def __init__(self, survey: Survey, optics: Microscope | np.ndarray) -> None:
        self.options, self.calibration, self.defects = survey.options, survey.calibration, survey.defects
        self.psf = cached_psf(optics) if isinstance(optics, Microscope) else optics
        self.method = methods.BY_NAME[self.options.method](survey, self.psf)

    def cores(self, shape: Sequence[int], largest: int) -> list[int]:
        return [core_size(length, largest, self.method.stride) for length in shape]

    def tiles(self, shape: Sequence[int], largest: int) -> list[Tile]:
        return tiles(shape, self.cores(shape, largest), [self.method.halo] * 2, [self.method.stride] * 2)

    def restore(self, pixels: np.ndarray, tile: Tile, threads: int) -> Layers:
        """The layers of a tile's core, from the pixels of its window."""
        counts = finite(pixels)
        defective = self.defects.clipped(pixels)
        defective[hot_pixels(counts, self.psf, self.calibration)] = True
        mend = defective.any()
        layers = self.method(fill_in(counts, defective) if mend else counts, tile.window, threads)
        if mend:
            layers["image"][defective] = counts[defective]
        return {name: layer[tile.inner] for name, layer in layers.items()}
