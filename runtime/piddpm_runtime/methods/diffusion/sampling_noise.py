"""Sampling noise that depends on a pixel's position, not on the tile that holds it."""

import numpy as np

from piddpm_runtime.arrays import Region, counting, shape_of, take

BLOCK = 128  # More than a network sees at once.
SIGNS = 1021  # A prime, so that signs and blocks repeat together only after 130,688 pixels.


def positional_noise(first: int, window: Region, upscale: int, slices: range, draw: int, step: int) -> np.ndarray:
    """Standard normal float32 noise, (slices, 1, Y, X), for a window of the image on a grid `upscale` times finer.

    One block is repeated, with a random sign for each row and each column. Values are independent within any
    square of its size and uncorrelated beyond, and an exported graph can hold them for frames of every size.

    Draws form one endless series, and `draw` counts from its member `first`.
    Each odd member has the opposite noise of the one before it. Every draw is still a fair one, and the mean
    of a few lies much nearer to the posterior mean than that of independent draws.
    """
    y, x = (upscale * side.start + counting(upscale * n) for side, n in zip(window, shape_of(window), strict=True))
    return np.concat([_plane(first + draw, step, z, y, x)[None, None] for z in slices])


def _plane(number: int, step: int, z: int, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng((number // 2, step, z))
    block = rng.standard_normal((BLOCK, BLOCK), np.float32)
    signs = rng.choice(np.array([-1, 1], np.float32), (2, SIGNS))
    noise = take(take(block, x % BLOCK, 1) * take(signs[1], x % SIGNS, 0), y % BLOCK, 0)
    return noise * ((-1) ** number * take(signs[0], y % SIGNS, 0))[:, None]
