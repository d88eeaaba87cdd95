"""Everything that is decided about an image before it is cut into tiles."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from piddpm_runtime.arrays import Array, single, surely
from piddpm_runtime.engine.layout import Layout, Optics, kernel_for, optics_to_use, widened_kernel
from piddpm_runtime.engine.methods import Layers, Method, method_for
from piddpm_runtime.engine.methods.stacks import Solved
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.optics.band import FACTORS
from piddpm_runtime.optics.binning import repeated
from piddpm_runtime.optics.defects import UNDERSAMPLED, Defects, spill_of
from piddpm_runtime.optics.inpainting import inpaint
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.missing import Gaps, find_gaps
from piddpm_runtime.optics.signal import side_around
from piddpm_runtime.stacks.blur import is_hazy
from piddpm_runtime.stacks.brightness import brightness_factor
from piddpm_runtime.stacks.flicker import patch_means, slice_gains
from piddpm_runtime.stacks.missing import imputed, inpaint_stack, taken_slices
from piddpm_runtime.tiling import Region, Tile

SAMPLE_SIDE, STACK_SAMPLE_SIDE = 96, 64


class Usable(NamedTuple):
    """Counts in which the gaps and the hot pixels are inpainted."""

    counts: np.ndarray
    gaps: Gaps | None
    hot: np.ndarray
    inpainted: np.ndarray


class Sample(NamedTuple):
    """A small part of a frame as the method saw it, its result, and which of its pixels were inpainted."""

    counts: np.ndarray
    result: np.ndarray
    inpainted: np.ndarray


@dataclass(frozen=True)
class Findings:
    """What restoring some tiles has shown. Those of different tiles add up."""

    notes: tuple[str, ...] = ()
    hot_pixels: Array = 0  # Without those that read high in every plane.
    sample: Sample | None = None

    def __add__(self, other: "Findings") -> "Findings":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Findings(notes, self.hot_pixels + other.hot_pixels, self.sample or other.sample)


class Plan:
    """Restores any tile of one image or series, on any thread or machine, to the same result.

    `slices` makes it a plan for stacks of that depth. `estimated` says that the optics are a guess, and `sharpened`
    that the image is sharper than any optics left it, so that its defects cannot be told from its detail.
    """

    def __init__(
        self,
        survey: Survey,
        optics: Optics,
        slices: int | None = None,
        estimated: bool = False,
        sharpened: bool = False,
    ) -> None:
        self.options, self.calibration = survey.options, survey.calibration
        if self.options.built_in:
            optics, estimated = optics_to_use(self.options, None if estimated else optics), False  # type: ignore[assignment]
        self.optics, self.estimated, self.sharpened = optics, estimated, sharpened
        self.layout = Layout.of(self.options, None if estimated else optics, slices)
        self.psf = kernel_for(optics, slices)
        self.survey = survey = survey.without_defects(self._spill(self.psf))
        self.defects, self.band_step = survey.defects, 0
        fine = kernel_for(optics, slices, self.options.upscale) if self.options.upscale > 1 else self.psf
        if self.layout.widens_band and isinstance(optics, Microscope):
            self.band_step = survey.band_step(optics.cutoff)
            fine = widened_kernel(optics, self.band_step, self.options.upscale)
        self.method = method_for(self.options.method, self.layout)(survey, fine, self.layout, estimated)
        self.brightness_factor = brightness_factor(optics, self.psf, slices) if slices else 1.0
        self._shallower: dict[int, tuple[Method, float]] = {}

    def within(self, region: Region) -> "Plan":
        """The same for a part of each frame."""
        plan = copy(self)
        plan.defects = self.defects.within(region)
        return plan

    def with_options(self, **changes: Any) -> "Plan":
        survey = replace(self.survey, options=replace(self.options, **changes))
        return Plan(survey, self.optics, self.layout.slices, self.estimated, self.sharpened)

    @property
    def band_factor(self) -> float:
        """The cutoff that the image is restored with, over the stated one."""
        return round(float(FACTORS[self.band_step]), 2)

    def lighting(self, frame: Any) -> tuple[np.ndarray | None, Findings]:
        """Each slice's gain, (Z, 1, 1), if a stack plainly flickers or bleaches."""
        if not self.layout.slices:
            return None, Findings()
        planes = (frame[slice(z, z + 1), slice(None), slice(None)][0] for z in range(self.layout.slices))
        return self.lighting_from(np.array([patch_means(plane, self.survey.has_gaps) for plane in planes]))

    def lighting_from(self, patches: np.ndarray) -> tuple[np.ndarray | None, Findings]:
        gains, faults = slice_gains(patches - self.survey.no_light, is_hazy(self.psf.sum(axis=(1, 2))))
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
        if self.layout.slices:
            layers = self._restore_stack(counts, raw, gaps, fine.window, threads)
        else:
            layers = self.method(counts, fine.window, threads)
        if defects.fixed.size:
            hot = hot.copy()
            hot[..., *defects.fixed] = False
        sample = self._sample(tile, counts, layers["image"], inpainted) if sampled else None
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
        if self.sharpened:
            return 0.0
        if isinstance(self.optics, Microscope) and self.optics.modality == "confocal" and spill < UNDERSAMPLED:
            return 0.0  # A scanner does not gather the light between its pixels, so a real spot may be just one.
        if self.estimated:  # Only an image that shows where its band ends is surely not undersampled.
            return min(spill**2, UNDERSAMPLED) if self.optics.cutoff < 0.5 else 0.0  # type: ignore[union-attr]
        return spill

    def _gaps(self, counts: np.ndarray) -> Gaps | None:
        found = find_gaps(counts if self.layout.slices else counts[None]) if self.survey.has_gaps else None
        return found if not found or self.layout.slices else Gaps(found.missing[0], found.saturated[0])

    def _restore_stack(
        self, counts: np.ndarray, raw: np.ndarray, gaps: Gaps | None, window: Region, threads: int
    ) -> Layers:
        """Blank slices at either end are left out, as if they had not been saved."""
        taken = taken_slices(gaps.missing) if gaps else slice(0, len(counts))
        method, factor = self._for_depth(taken.stop - taken.start)
        stack = counts[taken]
        if gaps and gaps.missing[taken].any() and isinstance(method, Solved):
            stack = imputed(stack, gaps.missing[taken], method.solver, threads, method.pause)
        layers = method(stack, window, threads)
        if gaps:
            # Haze is gathered back into its objects, so a clipped count is only a lower bound.
            for layer in map(layers.__getitem__, self.options.objects):
                np.maximum(layer, raw[taken], out=layer, where=gaps.saturated[taken])
        if len(layers["image"]) < len(counts):
            ends = [(taken.start, len(counts) - taken.stop), (0, 0), (0, 0)]
            layers = {name: np.pad(layer, ends) for name, layer in layers.items()}
        if factor != 1:
            for name, layer in layers.items():
                layer *= factor
                if name in self.options.objects:
                    layer += (1 - factor) * self.survey.background
        return layers

    def _for_depth(self, slices: int) -> tuple[Method, float]:
        if slices == self.layout.slices:
            return self.method, self.brightness_factor
        if not (found := self._shallower.get(slices)):
            psf, layout = kernel_for(self.optics, slices), replace(self.layout, slices=slices)
            method = type(self.method)(self.survey, psf, layout, self.estimated)
            method.pause = self.method.pause  # type: ignore[method-assign]
            self._shallower = {slices: (found := (method, brightness_factor(self.optics, psf, slices)))}
        return found

    def _finished(self, layers: Layers, raw: np.ndarray, gaps: Gaps | None, fine: Tile) -> Layers:
        """The core, with missing pixels as they were, and a plane's saturated ones too."""
        if gaps:
            raw, kept = map(self._on_result_grid, (raw, gaps.missing if self.layout.slices else gaps.either))
            for name, layer in layers.items():
                np.copyto(layer, raw if name in self.options.objects else np.where(np.isnan(raw), raw, 0), where=kept)
        return {name: layer[fine.inner] for name, layer in layers.items()}

    def _sample(self, tile: Tile, counts: np.ndarray, result: np.ndarray, inpainted: np.ndarray) -> Sample | None:
        centre = self.survey.sweep.excerpts[0].centre
        if not all(side.start <= place < side.stop for side, place in zip(tile.core[-2:], centre, strict=True)):
            return None
        starts, side = [s.start for s in tile.window[-2:]], STACK_SAMPLE_SIDE if self.layout.slices else SAMPLE_SIDE
        part: Any = tuple(
            side_around(c - s, n, side) for c, s, n in zip(centre, starts, counts.shape[-2:], strict=True)
        )
        fine: Any = Tile(part, part).upscaled(self.options.upscale).core
        return Sample(counts[..., *part].copy(), result[..., *fine].copy(), inpainted[..., *part].copy())

    def _on_result_grid(self, values: np.ndarray) -> np.ndarray:
        return repeated(values) if self.options.upscale > 1 else values
