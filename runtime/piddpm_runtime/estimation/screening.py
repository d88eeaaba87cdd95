"""Making a part of a frame fit for a method: its gaps and defects are found and inpainted. It can be traced."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from piddpm_runtime.arrays import Region, surely
from piddpm_runtime.estimation.defects import Defects
from piddpm_runtime.estimation.gaps import Gaps, find_gaps
from piddpm_runtime.estimation.inpainting import inpaint
from piddpm_runtime.estimation.stack_gaps import inpaint_stack
from piddpm_runtime.physics.noise import PoissonGaussian


class Screened(NamedTuple):
    """Finite counts, with masks of what was done to them."""

    counts: np.ndarray
    gaps: Gaps | None
    hot: np.ndarray  # Defects of this frame alone.
    inpainted: np.ndarray


@dataclass(frozen=True)
class Screen:
    """What a survey knows of a channel's bad pixels. `no_light` is the level about which a slice's gain acts."""

    defects: Defects
    noise: PoissonGaussian
    has_gaps: bool
    no_light: float = 0.0

    def __call__(self, raw: np.ndarray, window: Region, gains: np.ndarray | None = None) -> Screened:
        """For the float32 counts of a plane or a stack, in this window of their frame."""
        gaps, defects, counts = self._gaps(raw), self.defects.within(window), raw
        if gains is not None:
            counts = np.float32(self.no_light) + (raw - np.float32(self.no_light)) / gains
        unmeasured = gaps.either if gaps else None
        hot = defects.find(counts, self.noise, unmeasured)
        unusable = hot if unmeasured is None else hot | unmeasured
        if not surely(~unusable.any()):
            counts = (inpaint_stack if raw.ndim > 2 else inpaint)(counts, unusable)
        if defects.fixed.size:
            hot = hot.copy()
            hot[..., *defects.fixed] = False
        return Screened(counts, gaps, hot, unusable)

    def _gaps(self, counts: np.ndarray) -> Gaps | None:
        if not self.has_gaps:
            return None
        if counts.ndim > 2:
            return find_gaps(counts)
        found = find_gaps(counts[None])
        return found and Gaps(found.missing[0], found.saturated[0])
