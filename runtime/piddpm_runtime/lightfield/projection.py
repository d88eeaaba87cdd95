"""The projector of a given microscope and voxels."""

from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.lightfield.psf import cached_kernels, farthest_reach
from piddpm_runtime.physics.projector import Projector, largest_core


def projector(
    optics: Optics, voxels: Voxels, lenslets: tuple[int, int], *, periodic: bool = False, threads: int = 1
) -> Projector:
    """The projector for so many rows and columns of lenslets, with the PSF from the cache if it is there."""
    core = fitting_core(optics, voxels, lenslets, periodic=periodic)
    kernels = cached_kernels(optics, voxels, threads)
    return Projector(kernels, optics.views, voxels.per_lenslet, lenslets, periodic=periodic, core=core)


def fitting_core(optics: Optics, voxels: Voxels, lenslets: tuple[int, int], *, periodic: bool = False) -> int:
    """The side of the projector's tiles. A projector that would be too large is refused, before its PSF is computed."""
    reach, entries = farthest_reach(optics, voxels), len(voxels.depths_um) * (optics.views * voxels.per_lenslet) ** 2
    return largest_core(lenslets, 0 if periodic else reach, entries)
