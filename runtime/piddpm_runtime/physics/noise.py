"""How a detector's counts scatter about their mean. It runs on numpy arrays and on torch tensors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from piddpm_runtime.arrays import TINY, Array, Region, namespace


class Random(Protocol):
    """A source of random arrays. numpy's `Generator` is one."""

    def poisson(self, mean: Array, /) -> Array: ...

    def standard_normal(self, shape: tuple[int, ...], dtype: Any, /) -> Array: ...


class Noise(ABC):
    """A noise model. A *signal* is a mean in counts above the `floor`."""

    floor: Array  # The darkest local mean, in counts: offset plus background.

    @abstractmethod
    def variance(self, signal: Array, window: Region = ()) -> Array:
        """Each pixel's, in counts². `window` is the signal's place in the frame."""

    @abstractmethod
    def sample(self, signal: Array, rng: Random, window: Region = ()) -> Array:
        """One noisy float32 frame, in counts."""

    @property
    @abstractmethod
    def lowest(self) -> Array:
        """A signal that is safely less than no light at all."""

    def sigma(self, signal: Array, window: Region = ()) -> Array:
        """Each pixel's standard deviation."""
        return namespace(signal).sqrt(self.variance(signal, window))


@dataclass(frozen=True)
class PoissonGaussian(Noise):
    """Photon noise on top of read noise, so that the variance is a line in the signal: the *noise line*.

    Fields are numbers in counts, or arrays with one value for each image of a batch.
    """

    floor: Array
    floor_variance: Array
    gain: Array  # Variance per count above the floor.

    def variance(self, signal: Array, window: Region = ()) -> Array:
        return self.floor_variance + self.gain / 2 * (signal + abs(signal))

    def sample(self, signal: Array, rng: Random, window: Region = ()) -> Array:
        xp = namespace(signal)
        photons = xp.astype(rng.poisson(xp.clip(signal, min=0) / self.gain), xp.float32)
        return (
            self.floor + self.gain * photons + self.floor_variance**0.5 * rng.standard_normal(signal.shape, xp.float32)
        )

    @property
    def lowest(self) -> Array:
        sigma = self.floor_variance**0.5
        return -1.5 * self.floor_variance / (self.gain + 1e-6 * sigma + TINY) - 3 * sigma  # The line has passed zero.
