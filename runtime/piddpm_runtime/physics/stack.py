"""The physics of a z-stack, in which every slice lights every other."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import Region
from piddpm_runtime.optics.kernels import BEYOND, PsfSource, kernel_for
from piddpm_runtime.physics.base import Light, Operator, Physics, Setup
from piddpm_runtime.physics.brightness import brightness_factor
from piddpm_runtime.physics.noise import Noise
from piddpm_runtime.physics.stack_blur import StackBlur, ring_transfer
from piddpm_runtime.physics.stack_inverse import StackInverse

FEWEST_SLICES, MOST_SLICES = 3, 512
FURTHEST_STEP = 2.0  # In depths of field. Slices further apart say little about each other.
# Of the brightest light. The ring matrices undershoot a little, and Richardson-Lucy diverges where that reaches zero.
LEAST_BACKGROUND = 0.02
JITTER = 0.014  # Of a real widefield, whose haze magnifies it. Simulated stacks have none.
HAZE_SIGMA = 6  # Pixels. A misfit that is smoother than this may be haze from outside the stack.


@dataclass(frozen=True, eq=False)
class StackPhysics(Physics):
    """A thick object, which has `BEYOND` more slices than the stack at each end. The fields are those of `Setup`."""

    axes: ClassVar[str] = "ZYX"
    optics: PsfSource
    slices: int
    noise: Noise
    halo: int
    light: Light
    _shallower: dict[int, "StackPhysics"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        """None for planes."""
        return cls(setup.optics, setup.slices, setup.noise, setup.halo, setup.light) if setup.slices else None

    def with_slices(self, slices: int) -> "StackPhysics":
        """The same for a stack of another depth."""
        if slices == self.slices:
            return self
        if not (found := self._shallower.get(slices)):
            self._shallower.clear()
            self._shallower[slices] = found = replace(self, slices=slices)
        return found

    @cached_property
    def psf(self) -> np.ndarray:
        """(Z, Y, X)."""
        return kernel_for(self.optics, self.slices)

    @cached_property
    def blur(self) -> StackBlur:
        """The blur alone, as a matrix for each ring of lateral frequency."""
        return StackBlur(ring_transfer(self.psf), self.slices)

    @cached_property
    def inverse(self) -> StackInverse:
        """The blur's, regularised to suit the image's signal and noise."""
        return StackInverse(self.blur, self.psf[len(self.psf) // 2], self.light.signal, JITTER if self.blur.hazy else 0)

    @cached_property
    def brightness_factor(self) -> float:
        """The signal of a result in its unit, over that of the stack."""
        return brightness_factor(self.optics, self.psf, self.slices)

    def operator(self, window: Region, threads: int = 1) -> Operator:
        return self.blur.on_threads(threads)

    @property
    def offset(self) -> float:
        floor = self.noise.floor  # A stack's darkest place still holds haze.
        return np.float32(min(self.light.no_light, floor - LEAST_BACKGROUND * (self.light.brightest - floor))).item()

    def in_counts(self, estimate: np.ndarray, counts: np.ndarray, window: Region, threads: int = 1) -> np.ndarray:
        return self.blur.with_all_light(estimate[self.blur.inside], counts, self.offset, threads)

    def expected(self, result: np.ndarray, counts: np.ndarray, window: Region) -> np.ndarray:
        objects = (result - self.light.background) / self.brightness_factor
        inside = self.operator(window)(np.pad(objects, [(BEYOND, BEYOND), (0, 0), (0, 0)]))
        # Haze from beyond the stack and its edges is no fault of the result, so only finer misfit is kept.
        return inside + ndimage.gaussian_filter(counts - inside, HAZE_SIGMA, axes=(-2, -1))

    def wiener(self, counts: np.ndarray, window: Region, threads: int = 1) -> np.ndarray:
        estimate = self.inverse(counts, threads)[self.blur.inside]
        return self.blur.with_all_light(estimate, counts, self.light.no_light, threads)

    @property
    def wiener_settings(self) -> dict[str, float]:
        return {"signal_to_noise": self.inverse.snr}
