"""Generated volumes to train and test on."""

from functools import partial

import numpy as np

from piddpm_runtime.optics.camera import Camera
from piddpm_runtime.specimens.drawing import log_uniform
from piddpm_runtime.specimens.volumes import Shape, Space, volume

READ_VARIANCE = 200  # Counts², as in the paper.


def spheres(shape: Shape, aspect: float, centres: np.ndarray, radii: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """Solid balls, with each voxel as bright as it is full. Lengths are in voxel widths, and `centres` is (N, 3)."""
    layers = np.ceil(aspect).astype(int)
    axes = [(np.arange(shape[0] * layers) + 0.5) * aspect / layers - aspect / 2, *map(np.arange, shape[1:])]
    field = np.zeros((shape[0] * layers, *shape[1:]), np.float32)
    for centre, radius, level in zip(centres, radii, brightness, strict=True):
        near = [slice(*np.searchsorted(a, [c - radius - 1, c + radius + 1])) for a, c in zip(axes, centre, strict=True)]
        z, y, x = ((a[part] - c) ** 2 for a, part, c in zip(axes, near, centre, strict=True))
        ball = level * np.clip(radius + 0.5 - np.sqrt(z[:, None, None] + y[:, None] + x), 0, 1)
        field[*near] = np.maximum(field[*near], ball)
    return field.reshape(shape[0], layers, *shape[1:]).mean(axis=1)


def beads(shape: Shape, aspect: float, rng: np.random.Generator) -> np.ndarray:
    """Balls of about one size, with radii of 3 to 12 voxels. The brightest voxel is 1."""
    radius = log_uniform(rng, 3, 12)
    centres = Space(shape, aspect, rng).scatter(log_uniform(rng, 0.03, 0.25) / radius**2)
    field = spheres(shape, aspect, centres, *rng.lognormal([np.log(radius), 0], [0.15, 0.3], (len(centres), 2)).T)
    return field / (field.max() or 1)


def nuclei(shape: Shape, aspect: float, rng: np.random.Generator) -> np.ndarray:
    """The project's nuclei at half their size, since a light field's voxels are coarse: radii of 3.5 to 22 voxels."""
    depth, height, width = shape
    field = volume((depth, 2 * height, 2 * width), 2 * aspect, rng, "nuclei").reshape(depth, height, 2, width, 2)
    return (field := field.mean(axis=(2, 4))) / (field.max() or 1)


def generated(number: int, shape: Shape, aspect: float, rng: np.random.Generator) -> np.ndarray:
    """Beads, nuclei, vesicles and mixtures of every other kind, in turn."""
    kinds = (beads, nuclei, partial(volume, kind="vesicles"), beads, nuclei, volume)
    return kinds[number % len(kinds)](shape, aspect, rng)


def random_part(source: np.ndarray, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """A part of `source` around a voxel drawn by its brightness, at any depth, with darkness beyond its edges."""
    brightness = source.ravel().cumsum(dtype=float)
    voxel = np.unravel_index(np.searchsorted(brightness, rng.uniform(0, brightness[-1])), source.shape)
    starts = np.array(voxel) - rng.integers(shape)
    part = source[*(slice(max(start, 0), start + length) for start, length in zip(starts, shape, strict=True))]
    before = np.maximum(-starts, 0)
    part = np.pad(part, np.stack([before, shape - before - part.shape], axis=1))
    return part / (part.max() or 1)


def noisy(frame: np.ndarray, psnr_db: float, rng: np.random.Generator) -> np.ndarray:
    """α Poisson(frame / α) plus read noise, with the α that brings the frame to this PSNR. The frame is in counts."""
    gain = max(float(frame.max()) ** 2 / 10 ** (psnr_db / 10) - READ_VARIANCE, 1) / float(frame.mean())
    return Camera(gain, 0, READ_VARIANCE**0.5 / gain).expose(frame / gain, rng)
