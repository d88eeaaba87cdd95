"""Generated objects in 3D. Sizes are in lateral pixels, and `aspect` is the z step in those."""

import numpy as np
from scipy import fft, ndimage, special

from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.drawing import log_uniform, softness

Shape = tuple[int, int, int]


class Space:
    """A volume's grid, with the means to draw in it."""

    def __init__(self, shape: Shape, aspect: float, rng: np.random.Generator) -> None:
        self.shape, self.rng, self.spacing = shape, rng, np.array([aspect, 1, 1])
        self.extent = np.array(shape) * self.spacing

    def scatter(self, density: float, margin: float = 0) -> np.ndarray:
        """(N, 3) points spread evenly, about `density` for each pixel of the volume seen from above."""
        count = 1 + int(density * (self.extent[1] + 2 * margin) * (self.extent[2] + 2 * margin))
        return self.rng.uniform([0, -margin, -margin], self.extent + np.array([0, margin, margin]), (count, 3))

    def splat(self, points: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
        """Add up points (..., 3), each spread over its eight voxels and then over a Gaussian."""
        weights, places = np.broadcast_to(weights, points.shape[:-1]).ravel(), points.reshape(-1, 3) / self.spacing + 1
        padded = np.array(self.shape) + 2
        inside = ((places >= 0) & (places < padded - 1)).all(axis=1)
        (fraction, corner), weights = np.modf(places[inside]), weights[inside]
        steps = np.indices((2, 2, 2)).reshape(3, 8, 1).T
        indices = np.ravel_multi_index((corner.astype(int)[:, None] + steps).T, padded)
        shares = np.where(steps, fraction[:, None], 1 - fraction[:, None]).prod(axis=2).T * weights
        canvas = np.bincount(indices.ravel(), shares.ravel(), padded.prod()).reshape(padded)[1:-1, 1:-1, 1:-1]
        return self.smooth(canvas, sigma)

    def smooth(self, volume: np.ndarray, sigma: float) -> np.ndarray:
        """By a Gaussian of `sigma` pixels in Y and X."""
        # Half the time a structure is as many voxels deep as it is wide, as in any stack that was itself imaged.
        depth = sigma / self.spacing[0] if self.rng.random() < 0.5 else sigma * self.rng.uniform(0.4, 1)
        return ndimage.gaussian_filter(volume.astype(np.float32), (depth, sigma, sigma), truncate=3)

    def noise(self, grain: float, slope: float = 0) -> np.ndarray:
        """Gaussian noise of unit variance, smooth over `grain`, whose amplitude falls as frequency^−slope."""
        fz, fy, fx = (
            np.arange(n, dtype=np.float32) / np.float32(2 * size)
            for n, size in zip(self.shape, self.extent, strict=True)
        )
        f2 = fz[:, None, None] ** 2 + fy[:, None] ** 2 + fx**2 + np.float32(self.shape[-1] ** -2)
        envelope = np.exp(np.maximum(-2 * (np.pi * grain) ** 2 * f2, -30)) * f2 ** (-slope / 2)
        field = fft.idctn(self.rng.standard_normal(self.shape, np.float32) * envelope, norm="ortho")
        return (field - field.mean()) / field.std()


def filaments(space: Space) -> np.ndarray:
    """Worm-like chains, from lying flat to running every way."""
    rng, length = space.rng, int(log_uniform(space.rng, 30, 250))
    centres = space.scatter(log_uniform(rng, 0.03, 0.8) / length, margin=length / 3)[:, None]
    bends = rng.normal(0, log_uniform(rng, 0.2, 1.5) / np.sqrt(length), (len(centres), length, 3))
    headings = (rng.normal(size=centres.shape) + bends.cumsum(axis=1)) * [log_uniform(rng, 0.1, 1.2), 1, 1]
    paths = (headings / np.linalg.norm(headings, axis=2, keepdims=True)).cumsum(axis=1)
    weights = rng.lognormal(0, rng.uniform(0.1, 0.6), (len(centres), 1))
    width = softness(rng) * (log_uniform(rng, 1, 2.5) if rng.random() < 0.2 else 1)
    return space.splat(centres + paths - paths[:, [length // 2]], weights, width)


def spots(space: Space) -> np.ndarray:
    """Puncta of one size and a wide range of brightness."""
    rng = space.rng
    points = space.scatter(log_uniform(rng, 5e-4, 4e-2))
    return space.splat(points, rng.lognormal(0, rng.uniform(0.1, 0.9), len(points)), log_uniform(rng, 0.5, 2.5))


def vesicles(space: Space) -> np.ndarray:
    """Thin shells, some of them filled."""
    rng, typical = space.rng, log_uniform(space.rng, 2, 16)
    centres = space.scatter(log_uniform(rng, 0.01, 0.25) / (typical + 2) ** 2)[:, None]
    count = int(25 * typical**2)
    height, turn = np.linspace(-1, 1, count), np.arange(count) * np.pi * (3 - 5**0.5)  # Evenly over a sphere.
    sphere = np.stack([height, np.sqrt(1 - height**2) * np.cos(turn), np.sqrt(1 - height**2) * np.sin(turn)], axis=1)
    radii = typical * rng.lognormal(0, 0.25, (len(centres), 1, 1)) * rng.lognormal(0, 0.08, centres.shape)
    filled = rng.random((len(centres), 1, 1)) < max(rng.uniform(-0.7, 0.7), 0)
    points = centres + radii * sphere * np.where(filled, rng.random((count, 1)) ** (1 / 3), 1)
    weights = radii[..., 0] ** 2 * rng.lognormal(0, 0.4, (len(centres), 1))
    return space.splat(points, weights, max(softness(rng), 0.6))


def nuclei(space: Space) -> np.ndarray:
    """Ellipsoids with grainy chromatin, dark nucleoli and sometimes a bright envelope."""
    rng, radius = space.rng, log_uniform(space.rng, 7, 45)
    grid = [(np.arange(n) * step).astype(np.float32) for n, step in zip(space.shape, space.spacing, strict=True)]
    bodies, rim, flattening = np.zeros(space.shape, np.float32), max(rng.uniform(-2, 2), 0), rng.uniform(0.5, 1.1)
    for centre in space.scatter(log_uniform(rng, 0.03, 0.25) / radius**2):
        radii = radius * rng.lognormal(0, 0.15, 3) * [flattening, 1, 1]
        z, y, x = (((axis - float(c)) / float(r)) ** 2 for axis, c, r in zip(grid, centre, radii, strict=True))
        depth = (1 - np.sqrt(z[:, None, None] + y[:, None] + x)) * radius
        body = np.clip(depth + 0.5, 0, 1) + rim * np.clip(1 - np.abs(depth - 1) / 1.5, 0, 1)
        bodies = np.maximum(bodies, body * float(rng.lognormal(0, 0.3)))
    chromatin = np.exp(rng.uniform(0.1, 0.6) * space.noise(log_uniform(rng, 0.7, 3), slope=rng.uniform(0, 1.3)))
    nucleoli = 1 - rng.uniform(0, 0.8) * special.expit(6 * (space.noise(radius / 7) - 1.4))
    return space.smooth(bodies * chromatin * nucleoli, softness(rng))


def membranes(space: Space) -> np.ndarray:
    """Folded sheets, or the tubules where two of them cross."""
    rng, grain = space.rng, log_uniform(space.rng, 4, 18)
    width = log_uniform(rng, 0.7, 2) / grain
    distance = sum((space.noise(grain) - rng.uniform(0, 1.2)) ** 2 for _ in range(rng.integers(1, 3)))
    labelling = np.exp(rng.uniform(0.1, 0.6) * space.noise(1.5, slope=1.2))
    return space.smooth(np.exp(-np.minimum(distance / width**2, 30)) * labelling, 0.6)


def texture(space: Space) -> np.ndarray:
    """Cytoplasm and tissue, filling all of the volume or clumps of it."""
    rng = space.rng
    field = np.exp(rng.uniform(0.3, 1) * space.noise(log_uniform(rng, 0.8, 2.5), slope=rng.uniform(0.5, 1.8)))
    return field * special.expit(8 * (space.noise(log_uniform(rng, 6, 20)) + rng.uniform(-1, 1)))


def draped(space: Space, picture: np.ndarray | None = None) -> np.ndarray:
    """A flat specimen laid over a hilly surface, as in a spread cell."""
    rng, (depth, height, width) = space.rng, space.shape
    picture = specimen(max(height, width), rng) if picture is None else picture
    surface = depth * (rng.uniform(0.3, 0.7) + rng.uniform(0, 0.15) * space.noise(log_uniform(rng, 8, 30))[0])
    distance = (np.arange(depth, dtype=np.float32)[:, None, None] - surface) / log_uniform(rng, 0.6, 3)
    return picture[:height, :width] * np.exp(-np.minimum(distance**2 / 2, 30))


# Each kind's generator, and how often it is drawn.
KINDS = {
    "filaments": (filaments, 3),
    "spots": (spots, 2),
    "vesicles": (vesicles, 2),
    "nuclei": (nuclei, 2),
    "membranes": (membranes, 1),
    "texture": (texture, 0.7),
    "draped": (draped, 1),
}


def volume(shape: Shape, aspect: float, rng: np.random.Generator, kind: str | None = None) -> np.ndarray:
    """A (Z, Y, X) float32 object, never negative, whose brightest voxel is 1. With no `kind`, a mixture.

    >>> volume((8, 32, 32), 3, np.random.default_rng(0), "spots").shape
    (8, 32, 32)
    """
    if kind is None:
        weights = np.array([weight for _, weight in KINDS.values()])
        kinds = rng.choice(list(KINDS), rng.choice([1, 2], p=[0.7, 0.3]), p=weights / weights.sum())
        field = np.sum([volume(shape, aspect, rng, kind) * log_uniform(rng, 0.2, 1) for kind in kinds], axis=0)
    else:
        field = KINDS[kind][0](Space(shape, aspect, rng))
    return (field / (field.max() or 1)).astype(np.float32)
