"""Moving between a camera's pixels and a grid twice as fine. Arrays are (..., Y, X), numpy or torch."""

from piddpm_runtime.arrays import Array, namespace


def binned(fine: Array) -> Array:
    """The mean of each 2 x 2 square."""
    rows = fine[..., ::2, :] + fine[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def repeated(coarse: Array) -> Array:
    """Each pixel as a 2 x 2 square."""
    xp = namespace(coarse)
    return xp.repeat(xp.repeat(coarse, 2, axis=-2), 2, axis=-1)


def interpolated(coarse: Array) -> Array:
    """Linear interpolation that keeps positions and the mean."""
    xp, fine = namespace(coarse), repeated(coarse)
    for _ in range(2):
        padded = xp.concat([fine[..., :1], fine, fine[..., -1:]], axis=-1)
        fine = xp.matrix_transpose((padded[..., :-2] + padded[..., 2:]) / 4 + fine / 2)
    return fine


def coarse_psf(fine: Array) -> Array:
    """The PSF of an object that is even within each camera pixel, from the odd-sized PSF on the fine grid."""
    xp = namespace(fine)
    for _ in range(2):
        zeros = xp.zeros_like(xp.concat([fine[..., :1]] * 2, axis=-1))
        padded = xp.concat([zeros, fine, zeros], axis=-1)
        smoothed = (padded[..., :-2] + padded[..., 2:]) / 2 + padded[..., 1:-1]
        fine = xp.matrix_transpose(smoothed[..., smoothed.shape[-1] // 2 % 2 :: 2])
    return fine
