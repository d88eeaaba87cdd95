"""Restoring the slices of a stack that were taken, in a unit that does not depend on how many they are."""

from dataclasses import replace

import numpy as np

from piddpm_runtime.engine.layout import Layout, Optics, kernel_for
from piddpm_runtime.engine.methods import Layers, Method
from piddpm_runtime.engine.methods.stacks import Solved
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.optics.missing import Gaps
from piddpm_runtime.stacks.brightness import brightness_factor
from piddpm_runtime.stacks.missing import imputed, taken_slices
from piddpm_runtime.tiling import Region


class Depths:
    """`method` is for the whole depth. Blank slices at either end are left out, as if they had not been saved."""

    def __init__(self, method: Method, survey: Survey, optics: Optics, layout: Layout) -> None:
        assert layout.slices
        self._survey, self._optics, self._layout = survey, optics, layout
        self.brightness_factor = brightness_factor(optics, method.psf, layout.slices)
        self._method, self._shallower = method, dict[int, tuple[Method, float]]()

    def restore(self, counts: np.ndarray, raw: np.ndarray, gaps: Gaps | None, window: Region, threads: int) -> Layers:
        """`counts` are the `raw` ones, inpainted."""
        taken, objects = taken_slices(gaps.missing) if gaps else slice(0, len(counts)), self._survey.options.objects
        (method, factor), stack = self._for_depth(taken.stop - taken.start), counts[taken]
        if gaps and gaps.missing[taken].any() and isinstance(method, Solved):
            stack = imputed(stack, gaps.missing[taken], method.solver, threads, method.pause)
        layers = method(stack, window, threads)
        for name, layer in layers.items():
            if gaps and name in objects:  # Haze is gathered back into its objects, so a clipped count is a lower bound.
                np.maximum(layer, raw[taken], out=layer, where=gaps.saturated[taken])
            if factor != 1:
                layer *= factor
                layer += (1 - factor) * self._survey.background if name in objects else 0
        if len(stack) == len(counts):
            return layers
        ends = [(taken.start, len(counts) - taken.stop), (0, 0), (0, 0)]
        return {name: np.pad(layer, ends) for name, layer in layers.items()}

    def _for_depth(self, slices: int) -> tuple[Method, float]:
        if slices == self._layout.slices:
            return self._method, self.brightness_factor
        if not (found := self._shallower.get(slices)):
            psf = kernel_for(self._optics, slices)
            method = type(self._method)(self._survey, psf, replace(self._layout, slices=slices), False)
            method.pause = self._method.pause  # type: ignore[method-assign]
            self._shallower = {slices: (found := (method, brightness_factor(self._optics, psf, slices)))}
        return found
