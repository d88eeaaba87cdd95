"""Everything that is decided about an image before it is cut into tiles."""

from typing import Any

import numpy as np

from piddpm_runtime.arrays import finite, surely
from piddpm_runtime.engine.layout import Layout, Optics, kernel_for, optics_to_use, widened_kernel
from piddpm_runtime.engine.methods import Layers, method_for
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.optics.band import FACTORS
from piddpm_runtime.optics.binning import repeated
from piddpm_runtime.optics.defects import fill_in, hot_pixels
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.stacks.blur import is_hazy
from piddpm_runtime.stacks.flicker import patch_means, slice_gains
from piddpm_runtime.tiling import Region, Tile


class Plan:
    """Restores any tile of one image or series, on any thread or machine, to the same result.

    `slices` makes it a plan for stacks of that depth. `estimated` says that the optics are a guess.
    """

    def __init__(self, survey: Survey, optics: Optics, slices: int | None = None, estimated: bool = False) -> None:
        self.options, self.calibration, self.defects = survey.options, survey.calibration, survey.defects
        if self.options.built_in:
            optics, estimated = optics_to_use(self.options, None if estimated else optics), False  # type: ignore[assignment]
        self.optics, self.estimated, self.no_light = optics, estimated, np.float32(survey.no_light)
        self.layout = Layout.of(self.options, None if estimated else optics, slices)
        self.psf = kernel_for(optics, slices)
        fine = kernel_for(optics, slices, self.options.upscale) if self.options.upscale > 1 else self.psf
        self.band_step = 0
        if self.layout.widens_band and isinstance(optics, Microscope):
            self.band_step = survey.band_step(optics.cutoff)
            fine = widened_kernel(optics, self.band_step, self.options.upscale)
        self.method = method_for(self.options.method, self.layout)(survey, fine, self.layout, estimated)

    @property
    def band_factor(self) -> float:
        """The cutoff that the image is restored with, over the stated one."""
        return round(float(FACTORS[self.band_step]), 2)

    @property
    def notes(self) -> list[str]:
        """What the user should know of it."""
        wider = f"The image has detail past the stated cutoff, which was taken to be {self.band_factor - 1:.0%} higher."
        return [wider] if self.band_step else []

    def lighting(self, frame: Any) -> tuple[np.ndarray | None, list[str]]:
        """Each slice's gain, (Z, 1, 1), if a stack plainly flickers or bleaches; and notes for the user."""
        if not self.layout.slices:
            return None, []
        planes = (frame[slice(z, z + 1), slice(None), slice(None)][0] for z in range(self.layout.slices))
        return self.lighting_from(np.array([patch_means(plane) for plane in planes]))

    def lighting_from(self, patches: np.ndarray) -> tuple[np.ndarray | None, list[str]]:
        gains, faults = slice_gains(patches - self.no_light, is_hazy(self.psf.sum(axis=(1, 2))))
        notes = [f"The slices were evened out for {fault}." for fault in faults]
        return gains.astype(np.float32)[:, None, None] if faults else None, notes

    def restore(self, pixels: np.ndarray, tile: Tile, threads: int, gains: np.ndarray | None = None) -> Layers:
        """The layers of a tile's core, from the pixels of its window."""
        tile = tile.upscaled(self.options.upscale)
        if self.method.mends:
            layers = self.method(finite(pixels), tile.window, threads)
        else:
            layers = self._around_defects(pixels, tile.window, threads, gains)
        return {name: layer[tile.inner] for name, layer in layers.items()}

    def _around_defects(self, pixels: np.ndarray, window: Region, threads: int, gains: np.ndarray | None) -> Layers:
        counts, defective = finite(pixels), self.defects.clipped(pixels)
        if gains is not None:
            counts = self.no_light + (counts - self.no_light) / gains
        defective |= hot_pixels(counts, self.psf, self.calibration)
        mend, upscale = not surely(~defective.any()), self.options.upscale
        layers = self.method(fill_in(counts, defective) if mend else counts, window, threads)
        if mend:
            if upscale > 1:
                counts, defective = repeated(counts), repeated(defective)
            # A stack's haze is gathered back into its objects, so there a clipped count is only a lower bound.
            for layer in map(layers.__getitem__, self.options.objects):
                np.copyto(layer, np.maximum(layer, counts) if self.layout.slices else counts, where=defective)
        return layers
