"""Where the lenslets lie on the camera."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, optimize, special

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.optics import Optics

PITCH_TOLERANCE = 0.08  # Of the pitch that the optics give.
MOST_ROTATION = np.radians(10)
FEWEST_LENSLETS = 6
CLEAR = 4  # How many times the grid's power must exceed that of any other grid.
# Harmonics as x + iy. Discs that touch can leave the first almost empty, so the diagonal and second ones count too.
STRONGEST = np.array([1, 1j, 1 + 1j, 1 - 1j, 2, 2j])
HARMONICS = np.array([*STRONGEST, 2 + 1j, 2 - 1j, 1 + 2j, 1 - 2j])


@dataclass(frozen=True)
class Grid:
    """A square lattice, in camera pixels counted from the centre of the first."""

    pitch: float
    rotation_degrees: float  # Clockwise, as the image is shown.
    first_y: float  # The centre of the top left lenslet.
    first_x: float
    rows: int
    columns: int

    def places(self, per_lenslet: int) -> np.ndarray:
        """The y and x of points spread evenly over each lenslet, as (2, rows, columns) times `per_lenslet`."""
        y, x = ((np.arange(n * per_lenslet) + 0.5) / per_lenslet - 0.5 for n in (self.rows, self.columns))
        step = self.pitch * np.exp(1j * np.radians(self.rotation_degrees))
        points = complex(self.first_x, self.first_y) + step * (x + 1j * y[:, None])
        return np.stack([points.imag, points.real])


def find_grid(image: np.ndarray, optics: Optics, *, white: bool) -> Grid:
    """The grid of a white image, or of a frame of a sample.

    NaN is no measurement. A sample that is too sparse to show its grid is taken as rectified, if its sides are whole
    numbers of lenslets.
    """
    if min(image.shape) < FEWEST_LENSLETS * optics.pitch_pixels:
        raise InputError(f"An image of {image.shape} pixels is under {FEWEST_LENSLETS} lenslets a side.")
    levels = _pattern(image, optics.pitch_pixels, white)
    frequency, clear = _frequency(levels, optics.pitch_pixels)
    aligned = aligned_grid(image.shape, optics)
    if not clear and (white or not aligned):
        raise InputError(
            f"No square grid of lenslets, about {optics.pitch_pixels:.4g} pixels apart, shows in the "
            f"{'white image. Check' if white else 'frames. Give a white image with --white, or check'} "
            "lenslet_pitch_um and camera_pixel_um."
        )
    if aligned and not clear:
        return aligned
    grid = _covering(image.shape, frequency, _centre(levels, frequency, optics))
    if aligned and (grid.rows, grid.columns) == (aligned.rows, aligned.columns):
        # Within the fit's own error, resampling would only blur the frame.
        error = 0.01 if white else 0.1
        if np.abs(grid.places(1) - aligned.places(1)).max() < error * aligned.pitch:
            return aligned
    return grid


def aligned_grid(shape: tuple[int, ...], optics: Optics) -> Grid | None:
    """The grid that a frame of this shape has if it is rectified already, or None if it cannot be."""
    pitch = round(optics.pitch_pixels)
    if abs(pitch - optics.pitch_pixels) > 1e-3 or shape[0] % pitch or shape[1] % pitch:
        return None
    return Grid(pitch, 0, (pitch - 1) / 2, (pitch - 1) / 2, shape[0] // pitch, shape[1] // pitch)


def _pattern(image: np.ndarray, pitch: float, white: bool) -> np.ndarray:
    """The image's changes within two lenslets, faded toward its edges."""
    measured = ~np.isnan(image)
    levels, values = np.zeros(image.shape), image[measured]
    if white:
        low, high = np.quantile(values, [0.01, 0.99])
        levels[measured] = np.minimum(values, 2 * high - low)  # Hot pixels would raise every frequency.
    else:
        # A point out of focus makes spots with a pitch of their own. Ranks let the dim background outvote them.
        _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
        levels[measured] = (counts.cumsum() - (counts - 1) / 2)[which]
    pattern = np.where(measured, levels - local_mean(levels, measured, round(2 * pitch)), 0).astype(np.float32)
    for axis, length in enumerate(pattern.shape):
        pattern *= np.expand_dims(np.hanning(length + 2)[1:-1] ** 0.5, 1 - axis)
    return pattern


def local_mean(values: np.ndarray, measured: np.ndarray, side: int) -> np.ndarray:
    """The mean of the measured values in the square around each."""
    if measured.all():
        return ndimage.uniform_filter(values, side)
    shares = ndimage.uniform_filter(measured.astype(float), side)
    return ndimage.uniform_filter(np.where(measured, values, 0), side) / np.maximum(shares, 0.5 / side**2)


def _frequency(levels: np.ndarray, pitch: float) -> tuple[complex, bool]:
    """The rows' frequency as x + iy in cycles per pixel, and whether it stands out from all others."""
    padded = [fft.next_fast_len(2 * length) for length in levels.shape]
    power = np.abs(fft.fft2(levels, padded)) ** 2
    fine, peak_width = pitch / max(levels.shape) / 6, pitch / min(levels.shape)
    sizes, angles = (np.arange(-limit, limit, fine) for limit in (PITCH_TOLERANCE, MOST_ROTATION))
    tried = (np.exp(sizes[:, None] + 1j * angles) / pitch).ravel()
    peaks = tried[:, None] * STRONGEST
    scores = ndimage.map_coordinates(power, [peaks.imag * padded[0], peaks.real * padded[1]], order=1, mode="grid-wrap")
    scores = scores.sum(axis=1)
    best = tried[scores.argmax()]
    if not scores.max() > CLEAR * scores[abs(tried / best - 1) > min(2 * peak_width, MOST_ROTATION * 0.8)].max():
        return best, False

    def loss(change: np.ndarray) -> float:
        return -np.log(np.sum(np.abs(_amplitudes(levels, best * (1 + fine * complex(*change)) * STRONGEST)) ** 2))

    options = {"initial_simplex": [[0, 0], [1, 0], [0, 1]], "xatol": 0.005}
    frequency = best * (1 + fine * complex(*optimize.minimize(loss, [0, 0], method="Nelder-Mead", options=options).x))
    # A fit that leaves the range has only followed the flank of a peak outside it.
    return frequency, abs(np.log(abs(frequency) * pitch)) < PITCH_TOLERANCE and abs(np.angle(frequency)) < MOST_ROTATION


def _amplitudes(levels: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The Fourier transform at these frequencies, about the image's centre."""
    down, across = (
        np.exp(-2j * np.pi * np.outer(np.arange(length) - (length - 1) / 2, part))
        for length, part in zip(levels.shape, (frequencies.imag, frequencies.real), strict=True)
    )
    return (down * (levels @ across.astype(np.complex64).view(np.float32)).view(np.complex64)).sum(axis=0)


def _centre(levels: np.ndarray, frequency: complex, optics: Optics) -> complex:
    """A lenslet's centre, in lenslets from that of the image."""
    amplitudes = _amplitudes(levels, frequency * HARMONICS)

    def moved(shifts: np.ndarray) -> np.ndarray:
        return (amplitudes * np.exp(2j * np.pi * (shifts[:, None] * HARMONICS.conj()).real)).real

    # The pattern is symmetric about four points of each cell. The centre is the one with most light in its disc.
    steps = np.arange(0, 0.5, 0.002)
    shifts = (steps + 1j * steps[:, None]).ravel()
    four = shifts[(moved(shifts) ** 2).sum(axis=1).argmax()] + np.array([0, 0.5, 0.5j, 0.5 + 0.5j])
    turns = 2 * np.pi * min(optics.cutoff / optics.fresnel_number, 0.5) * abs(HARMONICS)
    return four[(moved(four) @ (special.j1(turns) / turns)).argmax()]


def _covering(shape: tuple[int, ...], frequency: complex, centre: complex) -> Grid:
    """The rows and columns whose centres lie on the camera, where they cross its middle."""
    step = 1 / frequency.conjugate()
    (top, bottom), (left, right) = (
        (int(np.ceil(-length / 2 / abs(step) - shift)), int(np.floor(length / 2 / abs(step) - shift)))
        for length, shift in zip(shape, (centre.imag, centre.real), strict=True)
    )
    first = complex(shape[1] - 1, shape[0] - 1) / 2 + step * (centre + complex(left, top))
    numbers = abs(step), np.degrees(np.angle(step)), first.imag, first.real
    pitch, rotation, y, x = map(float, numbers)
    return Grid(pitch, rotation, y, x, bottom - top + 1, right - left + 1)
