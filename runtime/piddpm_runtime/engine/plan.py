"""Everything that is decided about an image before it is cut into tiles."""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from piddpm_runtime.arrays import single, surely
from piddpm_runtime.engine.depths import Depths
from piddpm_runtime.engine.findings import Findings, Sample
from piddpm_runtime.engine.layout import Layout, Optics, kernel_for, optics_to_use, widened_kernel
from piddpm_runtime.engine.methods import Layers, method_for
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.optics.band import FACTORS
from piddpm_runtime.optics.binning import repeated
from piddpm_runtime.optics.defects import UNDERSAMPLED, Defects, spill_of
from piddpm_runtime.optics.inpainting import inpaint
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.missing import Gaps, find_gaps
from piddpm_runtime.stacks.blur import is_hazy
from piddpm_runtime.stacks.flicker import cell_means, lit_patches, slice_gains
from piddpm_runtime.stacks.missing import inpaint_stack
from piddpm_runtime.tiling import Region, Tile


class Usable(NamedTuple):
    """Counts in which the gaps and the hot pixels are inpainted."""

    counts: np.ndarray
    gaps: Gaps | None
    hot: np.ndarray
    inpainted: np.ndarray


class Plan:
    """Restores any tile of one image or series, on any thread or machine, to the same result.

    `slices` makes it a plan for stacks of that depth. `estimated` says that the optics are a guess. Without
    `finds_defects`, the image may have real detail as sharp as a hot pixel.
    """

    def __init__(
        self,
        survey: Survey,
        optics: Optics,
        slices: int | None = None,
        estimated: bool = False,
        finds_defects: bool = True,
    ) -> None:
        self.options, self.calibration = survey.options, survey.calibration
        if self.options.built_in:
            optics, estimated = optics_to_use(self.options, None if estimated else optics), False  # type: ignore[assignment]
        self.optics, self.estimated, self.finds_defects = optics, estimated, finds_defects
        self.layout = Layout.of(self.options, None if estimated else optics, slices)
        self.psf = kernel_for(optics, slices)
        self.survey = survey = survey.without_defects(self._spill(self.psf))
        self.defects, self.band_step = survey.defects, 0
        fine = kernel_for(optics, slices, self.options.upscale) if self.options.upscale > 1 else self.psf
        if self.layout.widens_band and isinstance(optics, Microscope):
            self.band_step = survey.band_step(optics.cutoff)
            fine = widened_kernel(optics, self.band_step, self.options.upscale)
        self.method = method_for(self.options.method, self.layout)(survey, fine, self.layout, estimated)
        self._depths = Depths(self.method, survey, optics, self.layout) if slices else None
        self.brightness_factor = self._depths.brightness_factor if self._depths else 1.0

    def within(self, region: Region) -> "Plan":
        """The same for a part of each frame."""
        plan = copy(self)
        plan.defects = self.defects.within(region)
        return plan

    def with_options(self, **changes: Any) -> "Plan":
        survey = replace(self.survey, options=replace(self.options, **changes))
        return Plan(survey, self.optics, self.layout.slices, self.estimated, self.finds_defects)

    @property
    def band_factor(self) -> float:
        """The cutoff that the image is restored with, over the stated one."""
        return round(float(FACTORS[self.band_step]), 2)

    def lighting(self, frame: Any) -> tuple[np.ndarray | None, Findings]:
        """Each slice's gain, (Z, 1, 1), if a stack plainly flickers or bleaches."""
        if not self.layout.slices:
            return None, Findings()
        planes = (frame[slice(z, z + 1), slice(None), slice(None)][0] for z in range(self.layout.slices))
        return self.lighting_from(np.array([cell_means(plane, self.survey.has_gaps) for plane in planes]))

    def lighting_from(self, cells: np.ndarray) -> tuple[np.ndarray | None, Findings]:
        gains, faults = slice_gains(lit_patches(cells) - self.survey.no_light, is_hazy(self.psf.sum(axis=(1, 2))))
        notes = tuple(f"The slices were evened out for {fault}." for fault in faults)
        return gains.astype(np.float32)[:, None, None] if faults else None, Findings(notes)

    def restore(
        self, pixels: np.ndarray, tile: Tile, threads: int, gains: np.ndarray | None = None, sampled: bool = False
    ) -> tuple[Layers, Findings]:
        """The layers of a tile's core, from the pixels of its window.

        `sampled` says that the tile is of the frame with most detail. The tile that holds it then keeps a sample.
        """
        raw, fine, defects = single(pixels), tile.upscaled(self.options.upscale), self.defects.within(tile.window)
        counts, gaps, hot, inpainted = self.usable(raw, defects, gains)
        if gaps and surely(gaps.missing.all()):
            layers = {name: np.empty_like(self._on_result_grid(raw)) for name in self.options.layers}
            return self._finished(layers, raw, gaps, fine), Findings()
        if self._depths:
            layers = self._depths.restore(counts, raw, gaps, fine.window, threads)
        else:
            layers = self.method(counts, fine.window, threads)
        if defects.fixed.size:
            hot = hot.copy()
            hot[..., *defects.fixed] = False
        whole, centre = Sample(counts, layers["image"], inpainted), self.survey.sweep.excerpts[0].centre
        sample = whole.around(centre, tile, self.options.upscale) if sampled else None
        return self._finished(layers, raw, gaps, fine), Findings((), np.count_nonzero(hot[tile.inner]), sample)

    def usable(self, raw: np.ndarray, defects: Defects, gains: np.ndarray | None = None) -> Usable:
        """A float32 part of a frame, made fit for the method. `defects` are those of that part."""
        gaps, counts = self._gaps(raw), raw
        if gains is not None:
            counts = np.float32(self.survey.no_light) + (raw - np.float32(self.survey.no_light)) / gains
        unmeasured = gaps.either if gaps else None
        hot = defects.find(counts, self.calibration, unmeasured)
        unusable = hot if unmeasured is None else hot | unmeasured
        if not surely(~unusable.any()):
            counts = (inpaint_stack if self.layout.slices else inpaint)(counts, unusable)
        return Usable(counts, gaps, hot, unusable)

    def _spill(self, psf: np.ndarray) -> float:
        spill = spill_of(psf)
        if not self.finds_defects:
            return 0.0
        if isinstance(self.optics, Microscope) and self.optics.modality == "confocal" and spill < UNDERSAMPLED:
            return 0.0  # A scanner does not gather the light between its pixels, so a real spot may be just one.
        return min(spill**2, UNDERSAMPLED) if self.estimated else spill

    def _gaps(self, counts: np.ndarray) -> Gaps | None:
        found = find_gaps(counts if self.layout.slices else counts[None]) if self.survey.has_gaps else None
        return found if not found or self.layout.slices else Gaps(found.missing[0], found.saturated[0])

    def _finished(self, layers: Layers, raw: np.ndarray, gaps: Gaps | None, fine: Tile) -> Layers:
        """The core, with missing pixels as they were, and a plane's saturated ones too."""
        if gaps:
            raw, kept = map(self._on_result_grid, (raw, gaps.missing if self.layout.slices else gaps.either))
            for name, layer in layers.items():
                np.copyto(layer, raw if name in self.options.objects else np.where(np.isnan(raw), raw, 0), where=kept)
        return {name: layer[fine.inner] for name, layer in layers.items()}

    def _on_result_grid(self, values: np.ndarray) -> np.ndarray:
        return repeated(values) if self.options.upscale > 1 else values
