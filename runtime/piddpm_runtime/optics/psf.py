"""The vectorial point spread function of a microscope, from its pupil function."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import j0, j1

from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.zernike import zernike, zernike_order

RINGS = 8  # The default radius in units of λ/2NA. It holds about 97% of a widefield Airy pattern's light.
MARGIN = 4  # Pixels computed beyond the edge and dropped, because the pixel integral wraps around.
RADIAL_STEP = 0.025  # Between samples of a round PSF's profile, in units of λ/2NA.
MAX_CONE_RADIUS = 256  # Pixels.
MAX_SAMPLES = 2**30  # Points of the fine grid, over all slices.


def psf(scope: Microscope, *, size: int | None = None, slices: int | None = None) -> np.ndarray:
    """The share of a point's light that each pixel collects: float32, summing to 1.

    The shape is (size, size), or (slices, size, size) with `scope.z_step_um` between slices. The point lies
    at index `n // 2` of each axis. The default size is odd and holds the rings and the out-of-focus cone.

    >>> psf(Microscope(na=1.4, emission_nm=520, pixel_um=0.065), size=33).shape
    (33, 33)
    """
    if slices is not None and scope.z_step_um is None:
        raise InputError("A 3D PSF needs the distance between slices. Give the z step in micrometres.")
    if any(count is not None and count < 1 for count in (size, slices)):
        raise InputError("A PSF needs a size and a number of slices of at least 1.")
    count, step_um = slices or 1, scope.z_step_um or 0
    cone = min(ceil(count // 2 * step_um * cone_slope(scope) / scope.pixel_um), MAX_CONE_RADIUS)
    size = size or 2 * (max(ceil(RINGS / scope.cutoff), 3) + (cone if scope.modality == "widefield" else 0)) + 1

    confocal = scope.modality == "confocal"
    fine = ceil(2.2 * scope.highest_frequency)  # Samples per pixel that hold the intensity without aliasing.
    pinhole = 1.22 * scope.pinhole_au / scope.cutoff if confocal else 0  # Its radius in pixels.
    margin = MARGIN + ceil(pinhole)
    if count * ((size + 2 * margin) * fine) ** 2 > MAX_SAMPLES or (size + 2 * margin) * fine > 8192:
        raise InputError(f"A PSF of {count} x {size} x {size} pixels is too large. Give a smaller size.")
    positions = np.arange(fft.next_fast_len((size + 2 * margin) * fine, real=True)) / fine - (size // 2 + margin)
    defocus_um = (np.arange(count) - count // 2) * step_um

    fy, fx = fft.fftfreq(len(positions), 1 / fine)[:, None], fft.rfftfreq(len(positions), 1 / fine)
    planes = _intensities(scope, scope.emission_nm, positions, defocus_um, cone)
    if confocal:
        phase = 2 * np.pi * pinhole * np.maximum(np.hypot(fy, fx), 1e-9)
        disc = 2 * j1(phase) / phase
        excitation = _intensities(scope, scope.excitation, positions, defocus_um, cone)
        planes = (lit * _filter(seen, disc) for lit, seen in zip(excitation, planes, strict=True))
    pixel, kept = np.sinc(fy) * np.sinc(fx), slice(margin * fine, (margin + size) * fine, fine)
    stack = np.stack([_filter(plane, pixel)[kept, kept] for plane in planes]).clip(min=0)
    stack = (stack / stack.sum()).astype(np.float32)
    return stack[0] if slices is None else stack


def _filter(plane: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    return fft.irfft2(fft.rfft2(plane) * transfer.astype(np.float32), plane.shape)


def cone_slope(scope: Microscope) -> float:
    """The marginal ray's distance from the axis for each unit of defocus."""
    return scope.na / (scope.immersion**2 - scope.na**2) ** 0.5


def _intensities(
    scope: Microscope, wavelength_nm: float, positions: np.ndarray, defocus_um: np.ndarray, cone: int
) -> Iterator[np.ndarray]:
    """The image of a freely rotating dipole at each defocus, on the square grid `positions` (pixels).

    By reciprocity it is also the focus of circularly polarised light (Richards and Wolf, 1959).
    """
    cutoff, distances = scope.cutoff * scope.emission_nm / wavelength_nm, np.hypot.outer(positions, positions)
    # A sampled pupil makes the field repeat every `samples / cutoff` pixels; the copies must lie far outside.
    samples = max(64, ceil(2 * cutoff * (distances.max() + cone)))
    if all(zernike_order(noll)[1] == 0 for noll, _ in scope.aberrations):
        return _by_radius(scope, wavelength_nm, cutoff * distances, defocus_um, samples)
    return _by_plane(scope, wavelength_nm, cutoff * positions, defocus_um, samples)


def _by_radius(
    scope: Microscope, wavelength_nm: float, distances: np.ndarray, defocus_um: np.ndarray, samples: int
) -> Iterator[np.ndarray]:
    """For a round pupil the integral over the angle is a Bessel function, which is far quicker for a wide cone."""
    radius = (np.arange(samples) + 0.5) / samples
    pupil = _pupil(scope, wavelength_nm, radius, np.zeros(samples))
    defocus = np.exp(1j * np.outer(defocus_um, pupil.defocus)) * radius / samples
    phase = np.pi * np.outer(radius, np.arange(1e-4, distances.max() + 2 * RADIAL_STEP, RADIAL_STEP))
    bessel0, bessel1 = j0(phase), j1(phase)
    terms = [(pupil.even, bessel0), (pupil.axial / 2**0.5, bessel1), (pupil.odd, 2 * bessel1 / phase - bessel0)]
    fields = ((defocus * amplitude, bessel) for amplitude, bessel in terms)
    profiles = sum((field.real.copy() @ bessel) ** 2 + (field.imag.copy() @ bessel) ** 2 for field, bessel in fields)
    steps, share = np.divmod(distances / RADIAL_STEP, 1)
    steps, share = steps.astype(int), share.astype(np.float32)
    for profile in np.asarray(profiles, np.float32):
        yield profile[steps] + share * np.diff(profile)[steps]


def _by_plane(
    scope: Microscope, wavelength_nm: float, positions: np.ndarray, defocus_um: np.ndarray, samples: int
) -> Iterator[np.ndarray]:
    axis = (np.arange(samples + 2) - (samples + 1) / 2) * 2 / samples
    radius, angle = np.hypot.outer(axis, axis), np.arctan2(axis[:, None], axis)
    aperture = np.clip((1 - radius) * samples / 2 + 0.5, 0, 1)  # The share of each sample inside the rim.
    pupil = _pupil(scope, wavelength_nm, np.minimum(radius, 1), angle)
    polarisations = aperture * np.stack(
        [
            pupil.even + pupil.odd * np.cos(2 * angle),
            pupil.even - pupil.odd * np.cos(2 * angle),
            pupil.odd * np.sin(2 * angle) * 2**0.5,  # Stands for the two equal cross terms.
            pupil.axial * np.cos(angle),
            pupil.axial * np.sin(angle),
        ]
    )
    waves = (np.exp(1j * np.pi * np.outer(positions, axis)) / samples).astype(np.complex64)
    for z in defocus_um:
        defocused = (polarisations * np.exp(1j * z * pupil.defocus)).astype(np.complex64)
        yield (np.abs(waves @ defocused @ waves.T) ** 2).sum(axis=0)


class _Pupil(NamedTuple):
    """Complex amplitudes of the field's three parts, and the phase in radians for each micrometre of defocus."""

    even: np.ndarray
    odd: np.ndarray
    axial: np.ndarray
    defocus: np.ndarray


def _pupil(scope: Microscope, wavelength_nm: float, radius: np.ndarray, angle: np.ndarray) -> _Pupil:
    n1, n2, lateral = scope.immersion, scope.sample, scope.na * radius
    cos1 = np.sqrt(1 - (lateral / n1) ** 2)
    cos2 = np.emath.sqrt(1 - (lateral / n2) ** 2)  # Imaginary beyond the critical angle.
    t_s, t_p = 2 * n1 * cos1 / (n1 * cos1 + n2 * cos2), 2 * n1 * cos1 / (n2 * cos1 + n1 * cos2)
    wavenumber = 2e3 * np.pi / wavelength_nm
    # The objective moves by depth · n1/n2 to follow the point (Gibson and Lanni, 1991).
    phase = wavenumber * scope.depth_um * (n2 * cos2 - n1**2 / n2 * cos1)
    for noll, radians in scope.aberrations:
        phase = phase + radians * scope.emission_nm / wavelength_nm * zernike(noll, radius, angle)
    wave = np.exp(1j * phase) / np.sqrt(cos1)
    even, odd = (t_p * cos2 + t_s) / 2, (t_p * cos2 - t_s) / 2
    return _Pupil(even * wave, odd * wave, t_p * lateral / n2 * wave, -wavenumber * n1 * cos1)
