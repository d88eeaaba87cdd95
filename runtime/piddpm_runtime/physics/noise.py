"""How a detector's counts scatter about their mean. It runs on numpy arrays and on torch tensors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from piddpm_runtime.arrays import TINY, Array, Region, namespace
from piddpm_runtime.optics.camera import Random, electrons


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

    def record(self) -> dict[str, Any]:
        """What a result records of it, as values that JSON can hold."""
        return dict(vars(self))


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
        return self.floor + self.gain * electrons(signal / self.gain, self.floor_variance**0.5 / self.gain, rng)

    @property
    def lowest(self) -> Array:
        sigma = self.floor_variance**0.5
        return -1.5 * self.floor_variance / (self.gain + 1e-6 * sigma + TINY) - 3 * sigma  # The line has passed zero.
