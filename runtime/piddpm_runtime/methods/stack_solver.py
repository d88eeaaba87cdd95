"""A sparse, non-negative estimate of a stack, by ADMM. It runs on numpy arrays and on torch tensors."""

from functools import partial
from typing import NamedTuple

from piddpm_runtime.arrays import Array, namespace
from piddpm_runtime.parallel import for_each
from piddpm_runtime.physics.rings import rings_for
from piddpm_runtime.physics.stack_inverse import StackInverse
from piddpm_runtime.run import Run

# The conditioning "stack" is defined by these numbers: changing one needs a new name for it.
RELAXATION = 1.65
THRESHOLD = 9.0  # In units of the linear estimate's noise.
GARROTE = 0.3  # The share of the threshold that bright things are spared.


class Solution(NamedTuple):
    """Estimates over the stack and its slices beyond, in counts above the background."""

    linear: Array
    proposal: Array  # Before the threshold: what the image asks for, given the sparse estimate around it.
    sparse: Array


def solve(inverse: StackInverse, stack: Array, iterations: int, run: Run) -> Solution:
    """Minimise ‖K * x − image‖² + a smoothness prior + a sparsity prior over x ≥ 0.

    Each iteration solves the quadratic part exactly, so a few do the work of a hundred Richardson-Lucy iterations.
    """
    rings, fitted = rings_for(stack), inverse.spectra(stack, run.threads)
    linear = rings.planes(fitted, run.threads)
    proposal, sparse, spectra = RELAXATION * linear, namespace(stack).empty_like(linear), rings.blank(len(linear))

    def advance(z: slice, first: bool, last: bool) -> None:
        # All the work on a group of slices is done while it is in the cache.
        if not first:
            proposal[z] += RELAXATION * (rings.inverse(spectra[z] + fitted[z]) - sparse[z])
        sparse[z] = _shrink(proposal[z], THRESHOLD * inverse.sigma)
        if not last:
            rings.forward(2 * sparse[z] - proposal[z], spectra[z])

    for iteration in range(iterations + 1):
        run.stop_if_cancelled()
        if iteration:
            rings.mix(inverse.pull, spectra, run.threads, out=spectra)
        step = partial(advance, first=not iteration, last=iteration == iterations)
        for_each(step, rings.groups(len(linear)), run.threads)
    return Solution(linear, proposal, sparse)


def _shrink(values: Array, threshold: float) -> Array:
    """Between a soft threshold and the non-negative garrote."""
    xp = namespace(values)
    above = xp.clip(values, min=threshold)
    above -= threshold * (1 - GARROTE) + GARROTE * threshold**2 / above
    return xp.clip(above, min=0, out=above)
