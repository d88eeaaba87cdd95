"""The vectorial point spread function of a microscope, from its pupil function."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from scipy import fft
from scipy.special import j1

from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.optics.zernike import zernike

RINGS = 8  # The default radius in units of λ/2NA. It holds about 97% of a widefield Airy pattern's light.
MARGIN = 4  # Pixels computed beyond the edge and dropped, because the pixel integral wraps around.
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
    cone = _cone_radius(scope, count // 2 * step_um)
    size = size or 2 * (max(ceil(RINGS / scope.cutoff), 3) + (cone if scope.modality == "widefield" else 0)) + 1

    confocal = scope.modality == "confocal"
    band = scope.cutoff * (1 + confocal * scope.emission_nm / scope.excitation)
    fine = ceil(2.2 * band)  # Samples per pixel that hold the intensity without aliasing.
    pinhole = confocal * 1.22 * scope.pinhole_au / scope.cutoff  # Its radius in pixels.
    margin = MARGIN + ceil(pinhole)
    if count * ((size + 2 * margin) * fine) ** 2 > MAX_SAMPLES or (size + 2 * margin) * fine > 8192:
        raise InputError(f"A PSF of {count} x {size} x {size} pixels is too large. Give a smaller size.")
    positions = np.arange((size + 2 * margin) * fine) / fine - (size // 2 + margin)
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
    return fft.irfft2(fft.rfft2(plane) * transfer, plane.shape)


def _cone_radius(scope: Microscope, defocus_um: float) -> int:
    """How many pixels from the axis the marginal ray lies."""
    slope = scope.na / np.sqrt(scope.immersion**2 - scope.na**2)
    return min(ceil(defocus_um * slope / scope.pixel_um), MAX_CONE_RADIUS)


def _intensities(
    scope: Microscope, wavelength_nm: float, positions: np.ndarray, defocus_um: np.ndarray, cone: int
) -> Iterator[np.ndarray]:
    """The image of a freely rotating dipole at each defocus, on the square grid `positions` (pixels).

    By reciprocity it is also the focus of circularly polarised light (Richards and Wolf, 1959).
    """
    cutoff = scope.cutoff * scope.emission_nm / wavelength_nm
    # A sampled pupil makes the field repeat every `samples / cutoff` pixels; the copies must lie far outside.
    samples = max(64, ceil(3 * cutoff * (np.abs(positions).max() + cone)))
    axis = (np.arange(samples + 2) - (samples + 1) / 2) * 2 / samples
    radius, angle = np.hypot(axis[:, None], axis), np.arctan2(axis[:, None], axis)
    aperture = np.clip((1 - radius) * samples / 2 + 0.5, 0, 1)  # The share of each sample inside the rim.
    radius = np.minimum(radius, 1)

    n1, n2, lateral = scope.immersion, scope.sample, scope.na * radius
    cos1 = np.sqrt(1 - (lateral / n1) ** 2)
    cos2 = np.emath.sqrt(1 - (lateral / n2) ** 2)  # Imaginary beyond the critical angle.
    t_s, t_p = 2 * n1 * cos1 / (n1 * cos1 + n2 * cos2), 2 * n1 * cos1 / (n2 * cos1 + n1 * cos2)
    cos, sin, meridional, axial = np.cos(angle), np.sin(angle), t_p * cos2, t_p * lateral / n2
    polarisations = [
        meridional * cos**2 + t_s * sin**2,
        meridional * sin**2 + t_s * cos**2,
        np.sqrt(2) * (meridional - t_s) * sin * cos,  # Stands for the two equal cross terms.
        axial * cos,
        axial * sin,
    ]
    wavenumber = 2e3 * np.pi / wavelength_nm
    # The objective moves by depth · n1/n2 to follow the point (Gibson and Lanni, 1991).
    phase = wavenumber * scope.depth_um * (n2 * cos2 - n1**2 / n2 * cos1)
    for noll, radians in scope.aberrations:
        phase = phase + radians * scope.emission_nm / wavelength_nm * zernike(noll, radius, angle)
    pupils = (np.stack(polarisations) * (aperture / np.sqrt(cos1) * np.exp(1j * phase))).astype(np.complex64)

    waves = (np.exp(1j * np.pi * cutoff * np.outer(positions, axis)) / samples).astype(np.complex64)
    for z in defocus_um:
        defocus = np.exp(-1j * wavenumber * n1 * cos1 * z).astype(np.complex64)
        yield sum(np.abs(waves @ (pupil * defocus) @ waves.T) ** 2 for pupil in pupils).astype(float)
