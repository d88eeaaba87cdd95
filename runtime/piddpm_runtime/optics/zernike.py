"""Zernike polynomials in Noll's order, each with unit RMS over the pupil."""

from math import isqrt

import numpy as np
from scipy.special import eval_jacobi


def zernike(noll: int, radius: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """The polynomial at pupil coordinates, with `radius` 1 on the rim."""
    n, m = zernike_order(noll)
    radial = radius**m * eval_jacobi((n - m) // 2, 0, m, 2 * radius**2 - 1)
    if m == 0:
        return np.sqrt(n + 1) * radial
    return np.sqrt(2 * (n + 1)) * radial * (np.sin if noll % 2 else np.cos)(m * angle)


def zernike_order(noll: int) -> tuple[int, int]:
    """The radial and the azimuthal order."""
    n = (isqrt(8 * noll - 7) - 1) // 2
    place = noll - n * (n + 1) // 2  # From 1 within the radial order.
    return n, n % 2 + 2 * ((place - n % 2) // 2)
