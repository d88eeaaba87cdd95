"""Which model restores an image, and in what tiles. None of it depends on the pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isqrt
from pathlib import Path

import numpy as np

from piddpm_runtime.arrays import Symbolic, take
from piddpm_runtime.errors import InputError
from piddpm_runtime.inference.model import is_shipped, load_model
from piddpm_runtime.inference.whole_sampler import BuiltIn
from piddpm_runtime.optics.band import FACTORS, can_widen, widened
from piddpm_runtime.optics.measured import kernel_from
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.psf import psf
from piddpm_runtime.options import Options
from piddpm_runtime.stacks.blur import FEWEST_SLICES, FURTHEST_STEP, MOST_SLICES, stack_psf
from piddpm_runtime.tiling import Tile, core_sizes, tiles

Optics = Microscope | np.ndarray  # The array is a kernel from `kernel_from`.

LEAST_HALO, MOST_HALO, STACK_HALO = 32, 192, 80
BLIND_HALO = 48
SAME_PSF = 0.01  # Of the peak: more than metadata's rounding, and less than any real change of optics.
STACK_VOXELS = 2**25  # In one window, of which the solver keeps about eight copies.


@dataclass(frozen=True)
class Layout:
    """`slices` is None for planes. A tile of a stack holds all its slices."""

    model: str | Path | None
    slices: int | None
    halo: int
    stride: int
    built_in: BuiltIn | None = None
    widens_band: bool = False

    @classmethod
    def of(cls, options: Options, optics: Optics | None, slices: int | None = None) -> "Layout":
        """`optics` is None if the blur will be estimated."""
        if slices and slices > MOST_SLICES:
            raise InputError(f"The stack has {slices} slices, over the limit of {MOST_SLICES}. Split it along z.")
        reach = 2 * BLIND_HALO if optics is None else max(kernel_for(optics, slices).shape[-2:])
        most = STACK_HALO if slices else MOST_HALO
        if options.method != "pi-ddpm":
            return cls(None, slices, int(np.clip(2 * reach // 3, LEAST_HALO, most)), 8)
        kind = "-3d" if slices else "-2x" if options.upscale == 2 else "-blind" if optics is None else ""
        model = options.model or (options.preset + kind if is_shipped(options.preset + kind) else f"standard{kind}")
        spec = load_model(model, 1, options.device).spec
        if spec.slices > 1 and not slices:
            raise InputError(f"{model} is a model for z-stacks, and this image cannot be restored as one.")
        # With half as much again, a plane's tiles differ from the whole image by well under 1e-3 of its range.
        halo = max(spec.halo, min(reach // 2, most)) + (0 if slices else spec.halo // 2)
        widens = spec.widens_band and not slices and isinstance(optics, Microscope) and can_widen(optics)
        return cls(model, slices, halo, spec.stride, options.built_in, widens)

    def cores(self, shape: Sequence[int], largest: int) -> list[int]:
        if self.built_in:
            self.built_in.check_shape(tuple(shape), self.model)
            if self.built_in.shape:  # Such a graph holds its own tiles.
                return list(shape)
        largest = largest_tile(largest, self.slices)
        return [*shape[:-2], *core_sizes(shape[-2:], largest, self.stride, halve=not self.slices)]

    def tiles(self, shape: Sequence[int], largest: int) -> list[Tile]:
        count = len(shape)
        return tiles(shape, self.cores(shape, largest), [0, self.halo, self.halo][-count:], [self.stride] * count)


def optics_to_use(options: Options, given: Optics | None) -> Optics | None:
    """Those given, or a whole-sampler file's own, with which any that are given must agree."""
    if not (built_in := options.built_in):
        return given
    if given is not None and given is not built_in.optics and not _same(kernel_for(given), kernel_for(built_in.optics)):
        raise InputError(
            f"{options.model} has other optics built in ({built_in.optics_in_words}). Export it again for these."
        )
    return built_in.optics


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    shape = np.maximum(first.shape, second.shape)
    first, second = (np.pad(kernel, ((shape - kernel.shape) // 2)[:, None]) for kernel in (first, second))
    return bool(np.abs(first - second).max() <= SAME_PSF * second.max())


def largest_tile(wanted: int, slices: int | None) -> int:
    return min(wanted, isqrt(STACK_VOXELS // slices) - 2 * STACK_HALO) if slices else wanted


def why_not_3d(options: Options, optics: Optics | None, slices: int) -> str | None:
    """The line to tell the user if a stack's slices have to be restored one by one."""
    if options.built_in:
        cause = "a whole sampler is for planes"
    elif optics is None:
        cause = "an estimated blur says nothing about depth"
    elif isinstance(optics, np.ndarray) and optics.ndim < 3:
        cause = "the PSF is a single plane"
    elif isinstance(optics, Microscope) and not optics.z_step_um:
        cause = "the z step is not known (give --z-step)"
    elif isinstance(optics, Microscope) and (optics.z_step_um or 0) > FURTHEST_STEP * optics.depth_of_field_um:
        cause = f"they are too far apart for 3D, which needs {FURTHEST_STEP * optics.depth_of_field_um:.2g} µm or less"
    elif slices < FEWEST_SLICES:
        cause = "there are too few for 3D"
    elif options.upscale > 1 or (options.model and options.user_model().spec.slices == 1):
        cause = "this model is for planes"
    else:
        return None
    return f"The slices are restored one by one, because {cause}."


def kernel_for(optics: Optics, slices: int | None = None, upscale: int = 1) -> np.ndarray:
    """The PSF for planes or for a stack, on the result's grid."""
    if isinstance(optics, Microscope):
        return _computed(optics, slices, upscale)
    return optics if upscale == 1 and optics.ndim == 2 + bool(slices) else kernel_from(optics, 2, (upscale, upscale))


def widened_kernel(scope: Microscope, step: int, upscale: int) -> np.ndarray:
    """The PSF for planes whose band is wider than stated, on the result's grid."""
    if not isinstance(step, Symbolic):
        return kernel_for(widened(scope, step), None, upscale)
    kernels = [widened_kernel(scope, each, upscale) for each in range(len(FACTORS))]
    return take(np.stack([np.pad(kernel, (len(kernels[0]) - len(kernel)) // 2) for kernel in kernels]), step)


@lru_cache(maxsize=32)
def _computed(scope: Microscope, slices: int | None, upscale: int) -> np.ndarray:
    return stack_psf(scope, slices) if slices else psf(replace(scope, pixel_um=scope.pixel_um / upscale))
