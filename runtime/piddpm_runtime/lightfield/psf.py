"""The wave-optics PSF: the Debye field, through the lenslets, to the camera.

A pixel's place behind its lenslet is its view. The array repeats, so each view sees the sample through one
shift-invariant kernel, which is the Fourier transform of the pupil times that view's response to plane waves.
Lengths are in lenslets, and frequencies in cycles per lenslet.
"""

from dataclasses import asdict
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
from scipy import fft

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield import archive
from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.parallel import in_order
from piddpm_runtime.physics.projector import all_views

NEIGHBOURS = 2  # Lenslets on each side whose diffracted light reaches a pixel.
SLAB_SHIFT = 0.75  # Lenslets that the steepest ray may move between the depths that sample one slice.
MOST_REACH = 64  # Lenslets.


def reach(optics: Optics, depth_um: float, thickness_um: float = 0) -> int:
    """How many lenslets away a slice's light can land."""
    return ceil((abs(depth_um) + thickness_um / 2) * optics.spread) + NEIGHBOURS


def farthest_reach(optics: Optics, voxels: Voxels) -> int:
    """The `reach` of the slice that is farthest from focus. One beyond `MOST_REACH` is refused."""
    depth = max(-voxels.first_um, voxels.last_um)
    if (radius := reach(optics, depth, voxels.step_um)) > MOST_REACH:
        raise InputError(
            f"Light from {depth + voxels.step_um / 2:g} µm out of focus spreads over {radius:.6g} lenslets, and "
            f"{MOST_REACH} is the most. Keep the slices within ±{int((MOST_REACH - NEIGHBOURS) / optics.spread)} µm."
        )
    return radius


def cached_kernels(optics: Optics, voxels: Voxels, threads: int = 1) -> list[np.ndarray]:
    """`distinct_kernels` for each slice."""
    depths = voxels.depths_um

    def make() -> list[np.ndarray]:
        tasks = (partial(distinct_kernels, optics, depth, voxels.step_um, voxels.per_lenslet) for depth in depths)
        return list(in_order(tasks, threads))

    def read(path: Path) -> list[np.ndarray]:
        return archive.load(path, "PSF", lambda _, arrays: [arrays[str(z)] for z in range(len(depths))])

    def write(kernels: list[np.ndarray], path: Path) -> None:
        facts = {"optics": asdict(optics), "voxels": asdict(voxels)}
        archive.save(path, "PSF", facts, {str(z): kernel for z, kernel in enumerate(kernels)})

    return archive.cached("psf", (optics, voxels), make, read, write)


def distinct_kernels(optics: Optics, depth_um: float, thickness_um: float, per_lenslet: int) -> np.ndarray:
    """The kernels of one eighth of the views. `all_views` gives the rest, which are their mirror images."""
    radius = reach(optics, depth_um, thickness_um)
    window = fft.next_fast_len(max(2 * radius + 1, 12))
    fine = ceil(2 * optics.cutoff / per_lenslet)  # Sources across a voxel, so that the whole pupil is sampled.
    size, side = window * per_lenslet * fine, (2 * radius + 1) * per_lenslet
    frequency = fft.fftfreq(size, window / size)
    # The ramp puts the transform's first sample on the first source of the farthest lenslet.
    responses = _responses(optics, frequency) * np.exp(2j * np.pi * frequency * (radius + 0.5 - window / size / 2))
    responses = responses.astype(np.complex64)
    layers = max(ceil(thickness_um * optics.spread / SLAB_SHIFT), 1)

    rows, columns = np.tril_indices(len(responses))
    kernels = np.zeros((len(rows), side, side), np.float32)
    for layer in _midpoints(layers):
        pupil = _pupil(optics, frequency, depth_um + layer * thickness_um)
        for row, along_y in enumerate(responses):
            half_done = fft.fft(along_y[:, :, None] * pupil, axis=1)[:, None, : side * fine]
            for index in np.flatnonzero(rows == row):
                field = fft.fft(half_done * responses[columns[index], :, None], overwrite_x=True)
                parts = field.view(np.float32).reshape(-1, side, fine, 2 * size)
                power = np.einsum("nyfx,nyfx->yx", parts, parts)[:, : 2 * side * fine]
                kernels[index] += power.reshape(side, side, -1) @ np.ones(2 * fine, np.float32)
    return kernels * (per_lenslet**2 / all_views(kernels, optics.views).sum(dtype=float)).astype(np.float32)


def white_lenslet(optics: Optics) -> np.ndarray:
    """What an even sheet of light gives behind each lenslet, with a mean of 1."""
    frequency = fft.fftfreq(ceil(2 * optics.cutoff) * 16, 1 / ceil(2 * optics.cutoff))
    half = (np.abs(_responses(optics, frequency)) ** 2).sum(axis=1)
    power = np.concatenate([half, half[: optics.views // 2][::-1]])
    white = power @ np.abs(_pupil(optics, frequency, 0)) ** 2 @ power.T
    return (white / white.mean()).astype(np.float32)


def _pupil(optics: Optics, frequency: np.ndarray, depth_um: float) -> np.ndarray:
    """The plane waves of the Debye integral, for an aplanatic objective."""
    radial = np.hypot(frequency[:, None], frequency)
    inside = np.clip((optics.cutoff - radial) / frequency[1] + 0.5, 0, 1)
    cosine = np.sqrt(1 - (np.minimum(radial / optics.cutoff, 1) * optics.na / optics.medium_index) ** 2)
    phase = 2 * np.pi * optics.medium_index * depth_um / (optics.emission_nm * 1e-3) * cosine
    return (inside / np.sqrt(cosine) * np.exp(1j * phase)).astype(np.complex64)


def _responses(optics: Optics, frequency: np.ndarray) -> np.ndarray:
    """(view, point in its pixel, frequency) along one axis, for half of the views: the field of each plane wave.

    Fresnel propagation over one focal length cancels a lenslet's phase, which leaves the transform of its aperture.
    """
    points = ceil(3 * optics.fresnel_number / optics.views)
    places = _midpoints(optics.views * points).reshape(-1, points, 1, 1)[: (optics.views + 1) // 2]
    lenslets = np.arange(-NEIGHBOURS, NEIGHBOURS + 1)[:, None]
    focused = optics.fresnel_number * (places - lenslets)
    phase = np.pi * focused * (places - lenslets) + 2 * np.pi * frequency * lenslets
    return (np.exp(1j * phase) * np.sinc(frequency - focused)).sum(axis=2)


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count - 0.5
