"""Sparse codes for many signals at once, and the dictionaries that give them. Signals and atoms are rows."""

import numpy as np
from scipy import sparse

BATCH = 2048  # Signals that are coded together.
CACHED = 2**17  # Correlations that are computed at a time, so that the search for their peak stays in the CPU's cache.
DEPENDENT = 1e-3  # An atom with less than this outside the span of those already chosen adds only rounding error.


def omp(signals: np.ndarray, atoms: np.ndarray, sparsity: int, error: float = 0) -> sparse.csr_array:
    """Orthogonal matching pursuit on atoms of unit length. `codes @ atoms` approaches the signals.

    Each signal takes atoms until it has `sparsity` of them, or its residual is no longer than `error` times itself.

    >>> omp(np.array([[0, 3, 0.1], [2, 0, -1]]), np.eye(3), sparsity=2, error=0.1).toarray()
    array([[ 0.,  3.,  0.],
           [ 2.,  0., -1.]], dtype=float32)
    """
    signals, atoms = np.asarray(signals, np.float32), np.asarray(atoms, np.float32)
    chosen, weights = np.zeros((len(signals), sparsity), np.int32), np.zeros((len(signals), sparsity), np.float32)
    columns = np.ascontiguousarray(atoms.T)
    for start in range(0, len(signals), BATCH):
        batch = slice(start, start + BATCH)
        chosen[batch], weights[batch] = _pursue(signals[batch], atoms, columns, sparsity, max(error, 1e-5))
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


def _pursue(
    signals: np.ndarray, atoms: np.ndarray, columns: np.ndarray, sparsity: int, error: float
) -> tuple[np.ndarray, np.ndarray]:
    """Keeps a QR factorisation of each signal's atoms, one Gram-Schmidt step an atom."""
    count, rows = len(signals), max(CACHED // len(atoms), 1)
    chosen, weights = np.zeros((sparsity, count), np.intp), np.zeros((sparsity, count), np.float32)
    triangle = np.zeros((sparsity, sparsity, count), np.float32)
    basis: list[np.ndarray] = []
    residuals, allowed, going = signals.copy(), error**2 * _dot(signals, signals), np.ones(count, bool)
    for step in range(sparsity):
        for start in range(0, count, rows):
            correlations = residuals[start : start + rows] @ columns
            chosen[step, start : start + rows] = np.abs(correlations, out=correlations).argmax(axis=1)
        direction = atoms[chosen[step]]
        for earlier, known in enumerate(basis):
            triangle[earlier, step] = _dot(direction, known)
            direction -= triangle[earlier, step, :, None] * known
        length = np.sqrt(_dot(direction, direction))
        going &= (length > DEPENDENT) & (_dot(residuals, residuals) > allowed)
        triangle[step, step] = np.maximum(length, DEPENDENT)
        direction *= (going / triangle[step, step])[:, None]
        basis.append(direction)
        weights[step] = _dot(residuals, direction)
        residuals -= weights[step, :, None] * direction
    for step in reversed(range(sparsity)):
        weights[step] /= triangle[step, step]
        weights[:step] -= triangle[:step, step] * weights[step]
    return chosen.T, weights.T


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def _unit(rows: np.ndarray) -> np.ndarray:
    return (rows / np.maximum(np.sqrt(_dot(rows, rows)), 1e-30)[..., None]).astype(np.float32)
