"""Whole-sampler files, which hold one graph from raw frame to result. Only this file knows what they have built in."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import lru_cache
from math import nan
from typing import Self

import numpy as np

from piddpm_runtime.arrays import Region
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.base import Layers
from piddpm_runtime.methods.diffusion.method import Diffusion
from piddpm_runtime.models.session import Model, ModelFile
from piddpm_runtime.models.spec import ModelSpec
from piddpm_runtime.optics.kernels import PsfSource, kernel_for
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.options import Options
from piddpm_runtime.physics.base import Physics
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.physics.plane import PlanePhysics
from piddpm_runtime.run import Run

FORMAT_VERSION = "whole-sampler-1"  # Not a number, so that a release which knows only networks asks to be upgraded.
FRAME, CONTEXT = "frame", "context"
SAME_PSF = 0.01  # Of the peak: more than metadata's rounding, and less than any real change of optics.
SMALLEST_SIDE = 5  # The noise is measured on fourth differences.

# The optional input places a frame within a series or a larger image: these values, measured on all of that, and
# the position of the frame's first pixel. With a floor of NaN, the graph measures the frame by itself.
CONTEXT_VALUES = ("floor", "floor_variance", "gain", "saturation", "padding", "band_step", "y", "x")
NO_CONTEXT = np.array([nan, nan, nan, nan, nan, 0, 0, 0], np.float32)


@dataclass(frozen=True, eq=False)
class BuiltIn:
    """What was fixed at export. Each field is one JSON value in the ONNX `metadata_props`."""

    model: ModelSpec  # The network's, with the sampling that the graph does.
    optics: PsfSource
    camera: dict[str, float]  # Whichever of gain, offset and read_noise were given.
    seed: int
    shape: tuple[int, int] | None  # Of a frame. None takes any.

    def to_metadata(self) -> dict[str, str]:
        """As the file holds it."""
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
    def optics_in_words(self) -> str:
        """For messages."""
        if not isinstance(scope := self.optics, Microscope):
            return "a measured PSF"
        return f"{scope.modality}, NA {scope.na:g}, {scope.emission_nm:g} nm, {scope.pixel_um:g} µm pixels"


class OneGraph(Diffusion):
    """Restores with a whole-sampler file, so that nothing but the survey runs outside onnxruntime."""

    def __init__(self, source: ModelFile, built_in: BuiltIn, options: Options) -> None:
        _refuse_changes(built_in, options)
        super().__init__(source, built_in.model, options)
        self.optics, self.camera, self.planes_only = built_in.optics, built_in.camera, "a whole sampler is for planes"
        self._built_in, self._name = built_in, options.model

    @classmethod
    def from_file(cls, source: ModelFile, options: Options) -> Self | None:
        """None for any other kind of file."""
        built_in = built_into(source.load())
        return cls(source, built_in, options) if built_in else None

    def __call__(self, counts: np.ndarray, physics: Physics, window: Region, run: Run) -> Layers:
        if type(physics) is not PlanePhysics or type(physics.noise) is not PoissonGaussian:
            raise InputError(f"{self._name} has other physics built in than this image needs. Use a plain model.")
        run.stop_if_cancelled()
        values = asdict(physics.noise) | {"band_step": physics.band_step, "y": window[0].start, "x": window[1].start}
        # Saturation and padding are inpainted already, so they stay NaN.
        context = np.array([values.get(name, nan) for name in CONTEXT_VALUES], np.float32)
        layers = self.source.load(run.threads).run(list(self.layers), {FRAME: counts[None, None], CONTEXT: context})
        return {name: layer[0, 0] for name, layer in zip(self.layers, layers, strict=True)}

    def takes_whole(self, shape: tuple[int, ...]) -> bool:
        if (fixed := self._built_in.shape) and shape != fixed:
            wanted, found = (" x ".join(map(str, each)) for each in (fixed, shape))
            raise InputError(f"{self._name} takes frames of {wanted} pixels, not {found}. Export it without --shape.")
        if min(shape) < SMALLEST_SIDE:
            raise InputError(f"{self._name} takes frames of at least {SMALLEST_SIDE} pixels a side.")
        return bool(fixed)  # Such a graph holds its own tiles.

    def optics_for(self, stated: PsfSource | None) -> PsfSource:
        own = self._built_in.optics
        if stated is not None and stated is not own and not _same(kernel_for(stated), kernel_for(own)):
            words = self._built_in.optics_in_words
            raise InputError(f"{self._name} has other optics built in ({words}). Export it again for these.")
        return own


@lru_cache(maxsize=8)
def built_into(model: Model) -> BuiltIn | None:
    """What was fixed at export, if the file is a whole sampler."""
    return BuiltIn.from_metadata(model.metadata, str(model.path))


def _refuse_changes(built_in: BuiltIn, options: Options) -> None:
    if options.save_draws:
        raise InputError(f"save_draws does not apply to {options.model}, which is a whole sampler.")
    fixed = asdict(built_in.model.sampling) | built_in.camera
    if built_in.model.sampling.steps > 1 or built_in.model.predicts == "noise":
        fixed["seed"] = built_in.seed
    for name, value in fixed.items():
        if getattr(options, name) not in (None, value):
            raise InputError(
                f"{options.model} has {name} = {value} built in, not {getattr(options, name)}. "
                "Give the same value, or export it again."
            )


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    shape = np.maximum(first.shape, second.shape)
    first, second = (np.pad(kernel, ((shape - kernel.shape) // 2)[:, None]) for kernel in (first, second))
    return bool(np.abs(first - second).max() <= SAME_PSF * second.max())
