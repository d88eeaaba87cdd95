"""What a stack adds to a plan: its lighting, slices that were not taken, and the unit of its result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Region
from piddpm_runtime.estimation.flicker import cell_means, lit_patches, slice_gains
from piddpm_runtime.estimation.gaps import Gaps
from piddpm_runtime.estimation.screening import Screened
from piddpm_runtime.estimation.stack_gaps import inpaint_stack, taken_slices
from piddpm_runtime.methods.base import Layers
from piddpm_runtime.methods.stack_solver import solve
from piddpm_runtime.physics.stack import StackPhysics
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.plan import Lighting, Plan

IMPUTING_ROUNDS, IMPUTING_ITERATIONS = 3, 4


@dataclass(frozen=True)
class StackPlan(Plan):
    """Blank slices at either end are left out, as if they had not been saved."""

    physics: StackPhysics

    def lighting(self, frame: Any) -> Lighting:
        planes = (frame[slice(z, z + 1), slice(None), slice(None)][0] for z in range(self.physics.slices))
        return self.lighting_from(np.array([cell_means(plane, self.screen.has_gaps) for plane in planes]))

    def lighting_from(self, cells: np.ndarray) -> Lighting:
        """From each slice's `cell_means`."""
        gains, faults = slice_gains(lit_patches(cells) - self.physics.light.no_light, self.physics.blur.hazy)
        notes = tuple(f"The slices were evened out for {fault}." for fault in faults)
        return Lighting(gains.astype(np.float32)[:, None, None] if faults else None, notes)

    def _layers(self, screened: Screened, raw: np.ndarray, window: Region, run: Run) -> Layers:
        gaps, objects = screened.gaps, self.method.objects
        taken = taken_slices(gaps.missing) if gaps else slice(0, len(raw))
        physics, stack = self.physics.with_slices(taken.stop - taken.start), screened.counts[taken]
        if gaps and self.method.imputes and gaps.missing[taken].any():
            stack = _imputed(stack, gaps.missing[taken], physics, run)
        layers = self.method(stack, physics, (taken, *window[1:]), run)
        for name, layer in layers.items():
            if gaps and name in objects:  # Haze is gathered back into its objects, so a clipped count is a lower bound.
                np.maximum(layer, raw[taken], out=layer, where=gaps.saturated[taken])
            if (factor := physics.brightness_factor) != 1:
                layer *= factor
                layer += (1 - factor) * physics.light.background if name in objects else 0
        if len(stack) == len(raw):
            return layers
        ends = [(taken.start, len(raw) - taken.stop), (0, 0), (0, 0)]
        return {name: np.pad(layer, ends) for name, layer in layers.items()}

    def _kept(self, gaps: Gaps) -> np.ndarray:
        return gaps.missing


def _imputed(stack: np.ndarray, mask: np.ndarray, physics: StackPhysics, run: Run) -> np.ndarray:
    """A copy in which the masked voxels show what the rest of the stack predicts there."""
    for _ in range(IMPUTING_ROUNDS):
        predicted = physics.blur(solve(physics.inverse, stack, IMPUTING_ITERATIONS, run).sparse)
        stack = np.where(mask, predicted + inpaint_stack(stack - predicted, mask), stack)
    return stack
