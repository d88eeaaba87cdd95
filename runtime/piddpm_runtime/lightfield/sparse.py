"""Sparse codes for many signals at once, and the dictionaries that give them. Signals and atoms are rows."""

import numpy as np
from scipy import sparse

CACHED = 2**18  # Correlations that are kept at a time, so that they stay in the CPU's cache.
DEPENDENT = 1e-4  # An atom with less energy outside the span of those already chosen adds only rounding error.
LEAST_ERROR = 1e-3  # What single precision can tell from none.


def omp(signals: np.ndarray, atoms: np.ndarray, sparsity: int, error: float = 0) -> sparse.csr_array:
    """Orthogonal matching pursuit on atoms of unit length. `codes @ atoms` approaches the signals.

    Each signal takes atoms until it has `sparsity` of them, or its residual is no longer than `error` times itself.

    >>> omp(np.array([[0, 3, 0.1], [2, 0, -1]]), np.eye(3), sparsity=2, error=0.1).toarray()
    array([[ 0.,  3.,  0.],
           [ 2.,  0., -1.]], dtype=float32)
    """
    signals, atoms = np.asarray(signals, np.float32), np.asarray(atoms, np.float32)
    chosen, weights = np.zeros((len(signals), sparsity), np.int32), np.zeros((len(signals), sparsity), np.float32)
    columns, size = np.ascontiguousarray(atoms.T), max(CACHED // len(atoms), 256)
    table = np.empty((len(atoms) + size, len(atoms)), np.float32)
    np.matmul(atoms, columns, out=table[: len(atoms)])
    for start in range(0, len(signals), size):
        batch = signals[place := slice(start, start + size)]
        used = table[: len(atoms) + len(batch)]
        np.matmul(batch, columns, out=used[len(atoms) :])
        chosen[place], weights[place] = _pursue(used, _dot(batch, batch), sparsity, max(error, LEAST_ERROR))
    starts = np.arange(0, chosen.size + 1, sparsity)
    codes = sparse.csr_array((weights.ravel(), chosen.ravel(), starts), (len(signals), len(atoms)))
    codes.eliminate_zeros()
    return codes


def k_svd(signals: np.ndarray, count: int, sparsity: int, iterations: int, rng: np.random.Generator) -> np.ndarray:
    """Atoms of unit length for these signals, by the approximate K-SVD of Rubinstein, Zibulevsky and Elad (2008)."""
    atoms = _unit(signals[rng.choice(len(signals), count, replace=count > len(signals))])
    for _ in range(iterations):
        codes = omp(signals, atoms, sparsity).tocsc()
        residuals = signals - codes @ atoms
        worst = iter(np.resize(np.argsort(-_dot(residuals, residuals)), count))
        for number in range(count):
            own = slice(*codes.indptr[number : number + 2])
            users, weights = codes.indices[own], codes.data[own]
            if not len(users):
                atoms[number] = _unit(signals[next(worst)])
                continue
            # One power iteration stands for the SVD of what this atom alone is left to explain.
            left = residuals[users] + weights[:, None] * atoms[number]
            atoms[number] = atom = _unit(weights @ left)
            residuals[users] = left - (left @ atom)[:, None] * atom
    return atoms


def _pursue(table: np.ndarray, energies: np.ndarray, sparsity: int, error: float) -> tuple[np.ndarray, np.ndarray]:
    """Batch OMP (Rubinstein et al.): a residual's correlations are a sum of rows of `table`, so none is ever formed.

    `table` has the atoms' correlations with each atom, and below that with each signal.
    """
    count, atoms = len(energies), table.shape[1]
    rows, weights = np.zeros((sparsity + 1, count), np.int32), np.zeros((sparsity + 1, count), np.float32)
    rows[0], weights[0] = atoms + np.arange(count), 1  # Each residual is its signal, less the atoms that follow.
    inverse = np.zeros((sparsity, sparsity, count), np.float32)  # Of the chosen atoms' Cholesky factor.
    allowed, going = error**2 * energies, np.ones(count, bool)
    for step in range(sparsity):
        terms = slice(step + 1)
        if step:
            starts = np.arange(count + 1, dtype=np.int32) * (step + 1)
            sums = (
                sparse.csr_array((weights[terms].T.ravel(), rows[terms].T.ravel(), starts), (count, len(table))) @ table
            )
            rows[step + 1] = np.abs(sums, out=sums).argmax(axis=1)
        else:
            rows[1] = np.abs(table[atoms:]).argmax(axis=1)
        overlaps, known = table[rows[terms], rows[step + 1]], inverse[:step, :step]
        within = (known * overlaps[1:]).sum(axis=1)
        outside = 1 - (within**2).sum(axis=0)
        going &= (outside > DEPENDENT) & (energies > allowed)
        inverse[step, step] = np.where(going, 1 / np.sqrt(np.maximum(outside, DEPENDENT)), 0)
        inverse[step, :step] = -(within[:, None] * known).sum(axis=0) * inverse[step, step]
        gained = (overlaps * weights[terms]).sum(axis=0) * inverse[step, step]
        weights[1 : step + 2] -= inverse[step, terms] * gained
        energies = energies - gained**2
    return rows[1:].T, -weights[1:].T


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def _unit(rows: np.ndarray) -> np.ndarray:
    return (rows / np.maximum(np.sqrt(_dot(rows, rows)), 1e-30)[..., None]).astype(np.float32)
