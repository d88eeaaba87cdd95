"""Finding, measuring and separating dim spots: python benchmarks/spots.py [PART...]"""

import sys
from collections.abc import Callable

import numpy as np
from scipy import ndimage, spatial
from suites import print_header, print_row, run_parts

from piddpm_runtime import Camera, Microscope, psf, restore
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.specimens.drawing import splat

SCOPE = Microscope(1.4, 520, 0.065)
SIZE, SPACING, BACKGROUND = 768, 24, 5
METHODS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Input": lambda image: image,
    "Richardson-Lucy, 30 iterations": lambda image: restore(image, SCOPE, method="richardson-lucy", offset=100),
    "Shipped": lambda image: restore(image, SCOPE),
}


def grid(rng: np.random.Generator) -> np.ndarray:
    """Places x + iy, far apart, at random fractions of a pixel."""
    axis = np.arange(SPACING, SIZE - SPACING // 2, SPACING)
    places = np.add.outer(1j * axis, axis).ravel()
    return places + rng.uniform(-2, 2, len(places)) + 1j * rng.uniform(-2, 2, len(places))


def expose(places: np.ndarray, photons: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
    return Camera().expose(Blur(psf(SCOPE), (SIZE, SIZE))(splat(SIZE, places, photons, 0.4)) + BACKGROUND, rng)


def detection() -> None:
    """A detection is a local maximum, and is true within 2.5 pixels of a spot. Spots have 60 to 180 photons."""
    rng, recalls = np.random.default_rng(0), (0.7, 0.8, 0.9)
    places = grid(rng)
    image = expose(places, rng.uniform(60, 180, len(places)), rng)
    print_header(f"False spots beside {len(places)} true", *(f"Recall {recall}" for recall in recalls))
    for title, method in METHODS.items():
        result = method(image)
        peaks = np.argwhere(result == ndimage.maximum_filter(result, 5))
        peaks = peaks[np.argsort(-result[tuple(peaks.T)])]
        distances, nearest = spatial.KDTree(np.column_stack([places.imag, places.real])).query(peaks)
        true = np.zeros(len(peaks), bool)
        true[np.flatnonzero(distances < 2.5)[np.unique(nearest[distances < 2.5], return_index=True)[1]]] = True
        ranks = np.searchsorted(true.cumsum(), np.multiply(recalls, len(places)))
        print_row(title, *((~true[:rank]).sum() if rank < len(peaks) else "never reached" for rank in ranks))


def linearity() -> None:
    """Light within 7 pixels of each spot, less the background 9 to 12 pixels away, over the light that it gave."""
    rng, levels = np.random.default_rng(1), np.array([200, 430, 930, 2000])
    places = grid(rng)
    kinds = rng.integers(len(levels), size=len(places))
    image, radius = expose(places, levels[kinds], rng), np.hypot(*(np.indices((25, 25)) - 12))
    aperture, ring = radius <= 7, (radius >= 9) & (radius <= 12)
    print_header("Measured / true", *(f"{level} photons" for level in levels), "Largest departure from their mean (%)")
    for title, method in METHODS.items():
        light = ndimage.correlate(method(image).astype(float), aperture - ring * aperture.sum() / ring.sum())
        shares = light[places.imag.round().astype(int), places.real.round().astype(int)] / levels[kinds]
        means = np.array([shares[kinds == kind].mean() for kind in range(len(levels))])
        print_row(title, *means, 100 * np.abs(means / means.mean() - 1).max())


def two_points() -> None:
    """Two spots of 400 photons count as resolved if the middle is a fifth dimmer than both."""
    rng, gaps_nm = np.random.default_rng(2), (0, 200, 230, 260, 300)
    places = grid(rng)
    kinds = rng.integers(len(gaps_nm), size=len(places))
    halves = np.take(gaps_nm, kinds) / (2000 * SCOPE.pixel_um) * np.exp(1j * rng.uniform(0, np.pi, len(places)))
    image = expose(np.concatenate([places - halves, places + halves]), 400, rng)
    probes = np.where(kinds == 0, 1.5, halves)  # A single spot must not be split.
    print_header("Pairs resolved (%)", *(f"{gap} nm apart" for gap in gaps_nm))
    for title, method in METHODS.items():
        signal = method(image) - 100 - BACKGROUND
        left, centre, right = (
            ndimage.map_coordinates(signal, [at.imag, at.real], order=1)
            for at in (places - probes, places, places + probes)
        )
        resolved = centre < 0.8 * np.minimum(left, right)
        print_row(title, *(round(100 * resolved[kinds == kind].mean()) for kind in range(len(gaps_nm))))


if __name__ == "__main__":
    run_parts([detection, linearity, two_points], sys.argv[1:])
