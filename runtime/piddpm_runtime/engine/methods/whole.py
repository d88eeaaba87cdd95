"""Restoring with a whole-sampler file, so that nothing but the survey runs outside onnxruntime."""

from dataclasses import asdict

import numpy as np

from piddpm_runtime.engine.layout import Layout
from piddpm_runtime.engine.methods.base import Layers, Sampled
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.inference.model import load_model
from piddpm_runtime.inference.whole_sampler import CONTEXT, CONTEXT_VALUES, FRAME
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.tiling import Region


class WholeSampler(Sampled):
    def __init__(self, survey: Survey, psf: np.ndarray, layout: Layout, estimated: bool) -> None:
        super().__init__(survey, psf, layout, estimated)
        self.surveyed = asdict(survey.calibration) | {"saturation": None, "padding": None}  # The plan inpaints those.
        scope = layout.built_in and layout.built_in.optics
        widens = layout.widens_band and isinstance(scope, Microscope)
        self.surveyed["band_step"] = survey.band_step(scope.cutoff) if widens else 0  # type: ignore[union-attr]

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        y, x = (side.start // self.options.upscale for side in window)
        values = self.surveyed | {"y": y, "x": x}
        context = np.array([values[name] for name in CONTEXT_VALUES], np.float32)  # None becomes NaN.
        model, names = load_model(self.model, threads, self.options.device), self.options.layers
        layers = model.run(names, {FRAME: counts[None, None], CONTEXT: context})
        return {name: layer[0, 0] for name, layer in zip(names, layers, strict=True)}
