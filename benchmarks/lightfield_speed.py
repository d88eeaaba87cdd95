"""Light-field speed, as ratios to a peer in the same run: python benchmarks/lightfield_speed.py [PART...]"""

import os
import sys
import tempfile
from functools import partial

import numpy as np
from lightfield_peer import Pyolaf
from suites import run_parts
from timing import compare, comparison_header, seconds

from piddpm_runtime.lightfield import Optics, Voxels, projector
from piddpm_runtime.lightfield.sparse import omp


def projection() -> None:
    """One voxel to a pixel, as pyolaf has by default. Our PSF's time includes its matrices and an empty cache."""
    comparison_header()
    optics, voxels, lenslets = Optics(20, 0.4, 1, 600, 100, 2500, 100 / 11), Voxels(-50, 50, 10, 11), 31
    peer, job = Pyolaf(optics, voxels, lenslets), "341 x 341 pixels, 11 a lenslet, 11 depths"

    def fresh() -> object:
        with tempfile.TemporaryDirectory() as os.environ["PIDDPM_CACHE"]:
            return projector(optics, voxels, (lenslets, lenslets))

    compare(f"PSF, {job}", seconds(fresh, 3), "pyolaf", seconds(peer.compute_psf, 1))
    project = fresh()
    volume = np.random.default_rng(0).random(project.volume_shape, np.float32)
    theirs = seconds(partial(peer.project_both_ways, np.moveaxis(volume, 0, -1).copy()), 1)
    compare(f"Projection pair, {job}", seconds(lambda: project.adjoint(project(volume))), "pyolaf", theirs)


def pursuit() -> None:
    """The dictionaries' own size, and the paper's."""
    from sklearn.linear_model import orthogonal_mp

    comparison_header()
    rng = np.random.default_rng(0)
    for count, sparsity in ((384, 3), (1500, 5)):
        atoms, signals = rng.standard_normal((count, 64), np.float32), rng.standard_normal((5000, 64), np.float32)
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
        peer = partial(orthogonal_mp, atoms.T, signals.T, n_nonzero_coefs=sparsity)
        ours = seconds(partial(omp, signals, atoms, sparsity))
        for name, gram in (("scikit-learn", False), ("with `precompute`", True)):
            theirs = seconds(partial(peer, precompute=gram), 2)
            compare(f"OMP, 5000 patches, {sparsity} of {count} atoms", ours, name, theirs)


if __name__ == "__main__":
    run_parts([projection, pursuit], sys.argv[1:])
