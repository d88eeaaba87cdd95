"""What every method is told of the microscope, and all that it is told."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from piddpm_runtime.arrays import Array, Region
from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.kernels import PsfSource
from piddpm_runtime.physics.noise import Noise


class Operator(Protocol):
    """A linear map from an object to its noiseless image, with its exact adjoint. Both return a new array."""

    def __call__(self, estimate: Array, /) -> Array: ...

    def adjoint(self, image: Array, /) -> Array:
        """The transpose of the map."""


class Signal(NamedTuple):
    """An image's power at some frequencies, in cycles per pixel, and the part of it that is noise."""

    frequencies: np.ndarray
    power: np.ndarray
    noise_variance: float

    def power_at(self, frequencies: Array) -> Array:
        """By linear interpolation."""
        return np.interp(frequencies, self.frequencies, self.power)


class Light(Protocol):
    """An image's levels in counts, and its spectrum. A `Survey` measures each when it is first asked for."""

    @property
    def offset(self) -> float:
        """The camera's, or a level below nearly every pixel."""

    @property
    def no_light(self) -> float:
        """The level that no light at all would give."""

    @property
    def background(self) -> float:
        """The level of the darkest place."""

    @property
    def brightest(self) -> float:
        """The level of the brightest place."""

    @property
    def signal(self) -> Signal:
        """Where the detail is strongest."""


@dataclass(frozen=True)
class Setup:
    """What the planner has settled about a channel, from which a physics is built.

    Attributes:
        optics: The microscope, or its measured PSF.
        slices: Of each stack, or None for planes.
        upscale: How much finer the result's grid is than the image's.
        band_step: By which of `BAND_FACTORS` the image's band is wider than nominal.
        halo: The PSF's radius in pixels.
        noise: The detector's.
        light: What was measured of the image.
    """

    optics: PsfSource
    slices: int | None
    upscale: int
    band_step: int
    halo: int
    noise: Noise
    light: Light


class Physics(ABC):
    """How an object becomes counts: `noise.sample(operator(object))`.

    A `window` is a tile's place in the frame, with a slice for each of `axes`. It lets the optics vary over the field.
    """

    axes: ClassVar[str]  # Of a frame.
    noise: Noise
    halo: int  # How many pixels a point's light reaches to each side.

    @abstractmethod
    def operator(self, window: Region, threads: int = 1) -> Operator:
        """From an object to the noiseless image in this window."""

    @property
    @abstractmethod
    def offset(self) -> float:
        """A level in counts, above which an object is never negative."""

    def in_counts(self, estimate: np.ndarray, counts: np.ndarray, window: Region, threads: int = 1) -> np.ndarray:
        """The result, from an estimate of the light above the `offset`. It may reuse the estimate's memory."""
        return estimate + self.offset

    def expected(self, result: np.ndarray, counts: np.ndarray, window: Region) -> np.ndarray:
        """The mean counts that a result would give, to hold against the `counts` that it came from."""
        return self.operator(window)(result - self.offset) + self.offset

    def wiener(self, counts: np.ndarray, window: Region, threads: int = 1) -> np.ndarray:
        """The Gaussian posterior mean in counts, for a physics that has a basis in which to solve for it."""
        raise InputError("There is no Wiener filter for this kind of image. Choose another method.")

    @property
    def wiener_settings(self) -> dict[str, float]:
        """The filter's strength, for the record."""
        return {}
