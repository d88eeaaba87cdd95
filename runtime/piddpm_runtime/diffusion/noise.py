"""Sampling noise that depends on a pixel's position, not on the tile that holds it."""

import numpy as np

BLOCK = 64


def positional_noise(first: int, window: tuple[slice, ...], z: int, draw: int, step: int) -> np.ndarray:
    """Standard normal float32 noise, (1, 1, Y, X), for a window of slice `z`.

    Draws form one endless series, and `draw` counts from its member `first`.
    Each odd member has the opposite noise of the one before it. Every draw is still a fair one, and the mean
    of a few lies much nearer to the posterior mean than that of independent draws.
    """
    number = first + draw
    rows, columns = (range(side.start // BLOCK, -(-side.stop // BLOCK)) for side in window)
    blocks = [
        [
            np.random.default_rng((number // 2, step, z, y, x)).standard_normal((BLOCK, BLOCK), np.float32)
            for x in columns
        ]
        for y in rows
    ]
    inside = (slice(side.start % BLOCK, side.start % BLOCK + side.stop - side.start) for side in window)
    return (-1) ** number * np.block(blocks)[None, None, *inside]
