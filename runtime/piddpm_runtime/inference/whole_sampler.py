"""What a whole-sampler file says about itself. It holds one graph from raw frame to result, for fixed optics."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from math import nan
from typing import Any, Self

import numpy as np

from piddpm_runtime.diffusion.contract import ModelSpec
from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.microscope import Microscope

FORMAT_VERSION = "whole-sampler-1"  # Not a number, so that a release which knows only networks asks to be upgraded.
FRAME, CONTEXT = "frame", "context"
SMALLEST_SIDE = 5  # The noise is measured on fourth differences.

# The optional input places a frame within a series or a larger image: these values, measured on all of that, and
# the position of the frame's first pixel. With a floor of NaN, the graph measures the frame by itself.
CONTEXT_VALUES = ("floor", "floor_variance", "gain", "saturation", "padding", "band_step", "y", "x")
NO_CONTEXT = np.array([nan, nan, nan, nan, nan, 0, 0, 0], np.float32)


@dataclass(frozen=True, eq=False)
class BuiltIn:
    """What was fixed at export. Each field is one JSON value in the ONNX `metadata_props`."""

    model: ModelSpec  # The network's, with the sampling that the graph does.
    optics: Microscope | np.ndarray  # The array is a kernel.
    camera: dict[str, float]  # Whichever of gain, offset and read_noise were given.
    seed: int
    shape: tuple[int, int] | None  # Of a frame. None takes any.

    def to_metadata(self) -> dict[str, str]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        values["model"] = {name: json.loads(text) for name, text in self.model.to_metadata().items()}
        values["optics"] = asdict(self.optics) if isinstance(self.optics, Microscope) else self.optics.tolist()
        values |= {"format_version": FORMAT_VERSION, "context": CONTEXT_VALUES}
        return {f"piddpm.{name}": json.dumps(value) for name, value in values.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: str) -> Self | None:
        """None for any other kind of file. `source` names it in errors."""
        if metadata.get("piddpm.format_version") != json.dumps(FORMAT_VERSION):
            return None
        try:
            model, optics, camera, seed, shape = (json.loads(metadata[f"piddpm.{item.name}"]) for item in fields(cls))
            spec = ModelSpec.from_metadata({name: json.dumps(value) for name, value in model.items()}, source)
            optics = Microscope(**optics) if isinstance(optics, dict) else np.array(optics, np.float32)
            return cls(spec, optics, dict(camera), int(seed), shape and tuple(shape))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source} has a damaged description ({error!r}). Export it again.") from error

    @property
    def choices(self) -> dict[str, Any]:
        """The options that can no longer be changed."""
        return asdict(self.model.sampling) | self.camera

    @property
    def optics_in_words(self) -> str:
        if not isinstance(scope := self.optics, Microscope):
            return "a measured PSF"
        return f"{scope.modality}, NA {scope.na:g}, {scope.emission_nm:g} nm, {scope.pixel_um:g} µm pixels"

    def check_shape(self, shape: tuple[int, ...], source: object) -> None:
        if self.shape and shape != self.shape:
            sizes = [" x ".join(map(str, each)) for each in (self.shape, shape)]
            raise InputError(f"{source} takes frames of {sizes[0]} pixels, not {sizes[1]}. Export it without --shape.")
        if min(shape) < SMALLEST_SIDE:
            raise InputError(f"{source} takes frames of at least {SMALLEST_SIDE} pixels a side.")
