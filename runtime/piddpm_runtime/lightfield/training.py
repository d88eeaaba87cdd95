"""Training dictionaries: volumes go through the PSF, the camera and the first estimate, and are compared with that."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield import archive, objects
from piddpm_runtime.lightfield.dictionary import Coding, Dictionary, Pair
from piddpm_runtime.lightfield.estimate import ITERATIONS, NOISE_DB, check_iterations, clarity, first_estimate
from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.lightfield.patch_pool import PatchPool
from piddpm_runtime.lightfield.patches import Patches
from piddpm_runtime.lightfield.projection import fitting_core, projector
from piddpm_runtime.notes import log
from piddpm_runtime.parallel import in_order
from piddpm_runtime.physics.light_field import WeightedProjector
from piddpm_runtime.physics.projector import Projector
from piddpm_runtime.specimens.drawing import log_uniform

EXAMPLES = 48
MOST_SLICES = 10_000  # Of all examples together, which are kept in memory.
BATCH = 4
SIDE = 96  # Of an example, in voxels.
PATCHES = 160  # For each atom.


def train(
    optics: Optics,
    voxels: Voxels,
    volumes: Sequence[np.ndarray] = (),
    *,
    examples: int = EXAMPLES,
    iterations: int = ITERATIONS,
    coding: Coding | None = None,
    noise: bool = True,
    seed: int = 0,
    threads: int = 1,
    progress: Callable[[float], object] = lambda share: None,
) -> Dictionary:
    """Dictionaries for these optics and voxels.

    Args:
        volumes: Sharp (Z, Y, X) volumes on such voxels, with no offset. Without any, they are generated.
        examples: How many frames to simulate.
        iterations: Of the first estimate.
        noise: Give the frames Poisson and Gaussian noise, each at its own level.
        progress: Is told each share of the work as it is finished.
    """
    check_iterations(iterations)
    if not 1 <= examples <= (most := MOST_SLICES // len(voxels.depths_um)) or seed < 0:
        raise InputError(f"Give 1 to {most} examples for these depths, and a seed of 0 or more.")
    if not all(each.ndim == 3 and np.isfinite(each).all() and each.min() >= 0 < each.max() for each in volumes):
        raise InputError("A training volume must be a stack with some light in it, and no negative or NaN voxel.")
    if len(volumes) > examples:
        log.warning(f"Only the first {examples} of {len(volumes)} volumes are used. Ask for as many examples.")
    coding, stride = coding or Coding(), 2 if voxels.per_lenslet < 6 else 3
    patches, lenslets = Patches(4 * stride, stride), max(SIDE // voxels.per_lenslet, 12)
    fitting_core(optics, voxels, (lenslets, lenslets), periodic=True)
    progress(0)
    project = projector(optics, voxels, (lenslets, lenslets), periodic=True, threads=threads)
    operator = WeightedProjector(project, np.ones(project.frame_shape, np.float32))

    def simulate(numbers: range) -> tuple[np.ndarray, ...]:
        made = [_example(n, volumes, project, voxels.aspect(optics), noise, seed) for n in numbers]
        truths, frames = map(np.stack, zip(*made, strict=True))
        estimates = first_estimate(frames, operator, iterations)
        return truths, estimates, clarity(frames, project(estimates))

    batches = []
    for batch in in_order(
        (partial(simulate, range(examples)[n : n + BATCH]) for n in range(0, examples, BATCH)), threads
    ):
        batches.append(batch)
        progress(0.7 * len(batch[0]) / examples)
    truths, estimates, clarities = map(np.concatenate, zip(*batches, strict=True))
    pool = PatchPool(truths, estimates, clarities, patches, voxels.depths_um * optics.spread)
    gradients = patches.gradients()

    def learn(depth: int) -> Pair:
        rng = np.random.default_rng([seed, 1, depth])
        return Pair.learn(*pool.draw(depth, PATCHES * coding.atoms, rng), gradients, coding, rng)

    pairs = []
    for pair in in_order((partial(learn, depth) for depth in range(project.depths)), threads):
        pairs.append(pair)
        progress(0.3 / project.depths)
    return Dictionary(optics, voxels, iterations, patches, coding, tuple(pairs))


def default_dictionary(
    optics: Optics,
    voxels: Voxels,
    iterations: int,
    threads: int = 1,
    progress: Callable[[float], object] = lambda share: None,
) -> Dictionary:
    """The one from generated volumes. It is trained on first use, and cached."""
    make = partial(train, optics, voxels, iterations=iterations, threads=threads, progress=progress)
    return archive.cached("dictionary", (optics, voxels, iterations), make, Dictionary.load, Dictionary.save)


def _example(
    number: int, volumes: Sequence[np.ndarray], project: Projector, aspect: float, noise: bool, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A volume and its frame, in counts."""
    rng, shape = np.random.default_rng([seed, 0, number]), project.volume_shape
    if volumes:
        truth = objects.random_part(volumes[number % len(volumes)], shape, rng)
    else:
        truth = objects.generated(number, shape, aspect, rng)
    truth = (truth + (log_uniform(rng, 1e-3, 3e-2) if rng.random() < 0.25 else 1e-6)).astype(np.float32)
    frame, psnr_db = np.maximum(project(truth), 0), rng.uniform(*NOISE_DB)
    # From a dim frame that has mostly read noise, to one that fills 16 bits.
    scale = log_uniform(rng, 1.2 * objects.READ_VARIANCE**0.5 * 10 ** (psnr_db / 20), 60_000) / float(frame.max())
    return scale * truth, objects.noisy(scale * frame, psnr_db, rng) if noise else scale * frame
