"""How much of the object is left at each diffusion time."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from piddpm_runtime.errors import InputError


@dataclass(frozen=True)
class Schedule:
    """The cosine schedule of Nichol and Dhariwal (2021): state = √ᾱ · object + √(1 − ᾱ) · noise.

    Args:
        timesteps: The number of diffusion times. With 1, the model is plain regression.
        shift: Scales the noise at every time. Below 1, more steps fall on fine detail.
        final_alpha_bar: ᾱ at the last time. With 0, the first reverse step gives the posterior mean.
    """

    timesteps: int = 2000
    shift: float = 1.0
    final_alpha_bar: float = 0.0

    def alpha_bar(self, time: np.ndarray) -> np.ndarray:
        """ᾱ at times from 0 (the object) to `timesteps` (noise)."""
        angle = (time / self.timesteps + 0.008) / 1.008 * np.pi / 2
        curve = np.where(time < self.timesteps, 1 / (1 + (self.shift * np.tan(angle)) ** 2), 0)
        return np.where(time > 0, np.maximum(curve, self.final_alpha_bar), 1)

    def levels(self, steps: int) -> list[float]:
        """The `steps + 1` values of ᾱ that a reverse loop visits, ending at 1."""
        if not 1 <= steps <= self.timesteps:
            raise InputError(f"This model takes 1 to {self.timesteps} steps, not {steps}.")
        return list(_levels(self, steps))


@lru_cache(maxsize=16)
def _levels(schedule: Schedule, steps: int) -> tuple[float, ...]:
    return tuple(schedule.alpha_bar(np.linspace(schedule.timesteps, 0, steps + 1).round()).tolist())
