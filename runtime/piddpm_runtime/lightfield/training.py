"""Training dictionaries: volumes go through the PSF, the camera and the first estimate, and are compared with that."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield import archive, objects
from piddpm_runtime.lightfield.dictionary import Coding, Dictionary, Pair
from piddpm_runtime.lightfield.estimate import ITERATIONS, NOISE_DB, check_iterations, clarity, first_estimate
from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.lightfield.patches import Patches
from piddpm_runtime.lightfield.projection import Projector, check_size, projector
from piddpm_runtime.notes import log
from piddpm_runtime.parallel import in_order
from piddpm_runtime.specimens.drawing import log_uniform

Progress = Callable[[float], object]  # Takes the share of the work that has just been finished.

EXAMPLES = 48
MOST_SLICES = 10_000  # Of all examples together, which are kept in memory.
BATCH = 4
SIDE = 96  # Of an example, in voxels.
PATCHES = 160  # For each atom.
EMPTY = 0.03  # A patch with nothing brighter than this share of its volume's peak is left out.
ALIKE = 0.5  # Depths that differ by about this share lend each other patches, as do z and −z.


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
    progress: Progress = lambda share: None,
) -> Dictionary:
    """Dictionaries for these optics and voxels.

    Args:
        volumes: Sharp (Z, Y, X) volumes on such voxels, with no offset. Without any, they are generated.
        examples: How many frames to simulate.
        iterations: Of the first estimate.
        noise: Give the frames Poisson and Gaussian noise, each at its own level.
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
    check_size(optics, voxels, (lenslets, lenslets), periodic=True)
    progress(0)
    project = projector(optics, voxels, (lenslets, lenslets), periodic=True, threads=threads)

    def simulate(numbers: range) -> tuple[np.ndarray, ...]:
        made = [_example(n, volumes, project, voxels.aspect(optics), noise, seed) for n in numbers]
        truths, frames = map(np.stack, zip(*made, strict=True))
        estimates = first_estimate(frames, project, iterations)
        return truths, estimates, clarity(frames, project(estimates))

    batches = []
    for batch in in_order(
        (partial(simulate, range(examples)[n : n + BATCH]) for n in range(0, examples, BATCH)), threads
    ):
        batches.append(batch)
        progress(0.7 * len(batch[0]) / examples)
    truths, estimates, clarities = map(np.concatenate, zip(*batches, strict=True))
    pool = Pool(truths, estimates, clarities, patches, voxels.depths_um * optics.spread)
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
    optics: Optics, voxels: Voxels, iterations: int, threads: int = 1, progress: Progress = lambda share: None
) -> Dictionary:
    """The one from generated volumes. It is trained on first use, and cached."""
    make = partial(train, optics, voxels, iterations=iterations, threads=threads, progress=progress)
    return archive.cached("dictionary", (optics, voxels, iterations), make, Dictionary.load, Dictionary.save)


class Pool:
    """The patches of all examples. `defocus` is each depth in lenslets of spread."""

    def __init__(
        self, truths: np.ndarray, estimates: np.ndarray, clarities: np.ndarray, patches: Patches, defocus: np.ndarray
    ) -> None:
        # Each example counts by the share of its error that is removed, however large that error is.
        errors = np.sqrt(np.mean((truths - estimates) ** 2, axis=(1, 2, 3), keepdims=True)) + 1e-20
        self.seen = patches.cut(estimates / errors, patches.neighbours)
        self.missing = patches.cut((truths - estimates) / errors, 0)
        peaks = estimates.max(axis=(1, 2, 3), keepdims=True)
        lit = patches.cut(ndimage.maximum_filter(estimates, (1, 3, patches.side, patches.side)) >= EMPTY * peaks, 0)
        self.places, self.defocus = np.argwhere(lit[..., 0, patches.side // 2, patches.side // 2]), defocus
        self.clarities = clarities

    def draw(self, depth: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Up to `count` flattened pairs of patches for one depth, in all eight orientations, and their clarity."""
        distance = np.arcsinh(abs(self.defocus)) - np.arcsinh(abs(self.defocus[depth]))
        chances = np.exp(-0.5 * np.minimum((distance / ALIKE) ** 2, 40))[self.places[:, 1]]
        count = max(min(count // 8, int(chances.sum())), 1)
        places = self.places[rng.choice(len(chances), (8, count), p=chances / chances.sum())]
        drawn = []
        for windows in (self.seen, self.missing):
            blocks = windows[*np.moveaxis(places, -1, 0)]
            opposite = self.defocus[places[..., 1]] * self.defocus[depth] < 0
            blocks[opposite] = blocks[opposite][:, ::-1]
            for turn, block in enumerate(blocks):
                block[...] = np.rot90(block if turn < 4 else block.swapaxes(2, 3), turn, (2, 3))
            drawn.append(blocks.reshape(8 * count, -1))
        # Least squares would otherwise heed only the brightest patches.
        weights = (np.linalg.norm(drawn[0], axis=1, keepdims=True) + 1e-20) ** -0.25
        return drawn[0] * weights, drawn[1] * weights, self.clarities[places[..., 0]].ravel()


def _example(
    number: int, volumes: Sequence[np.ndarray], project: Projector, aspect: float, noise: bool, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A volume and its frame, in counts."""
    rng, shape = np.random.default_rng([seed, 0, number]), project.volume_shape
    if volumes:
        truth = objects.cropped(volumes[number % len(volumes)], shape, rng)
    else:
        truth = objects.generated(number, shape, aspect, rng)
    truth = (truth + (log_uniform(rng, 1e-3, 3e-2) if rng.random() < 0.25 else 1e-6)).astype(np.float32)
    frame, psnr_db = np.maximum(project(truth), 0), rng.uniform(*NOISE_DB)
    # From a dim frame that has mostly read noise, to one that fills 16 bits.
    scale = log_uniform(rng, 1.2 * objects.READ_VARIANCE**0.5 * 10 ** (psnr_db / 20), 60_000) / float(frame.max())
    return scale * truth, objects.noisy(scale * frame, psnr_db, rng) if noise else scale * frame
