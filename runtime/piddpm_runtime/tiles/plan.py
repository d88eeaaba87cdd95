"""All that a runner is told, and what it does for each tile."""

from dataclasses import dataclass, replace
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np

from piddpm_runtime.arrays import Region, moved, single, surely
from piddpm_runtime.estimation.gaps import Gaps
from piddpm_runtime.estimation.screening import Screen, Screened
from piddpm_runtime.methods.base import Layers, Method
from piddpm_runtime.physics.base import Physics
from piddpm_runtime.physics.binning import repeated
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.findings import Findings, Sample
from piddpm_runtime.tiles.geometry import Tile, core_sizes, holds, tiles

MOST_HALO = {"YX": 192, "ZYX": 80}  # That a PSF may claim, in pixels.
STACK_VOXELS = 2**25  # In one window, of which the solver keeps about eight copies.


class Lighting(NamedTuple):
    """Each slice's gain, (Z, 1, 1), if a stack plainly flickers or bleaches, and the notes that say so."""

    gains: np.ndarray | None = None
    notes: tuple[str, ...] = ()


EVEN = Lighting()


@dataclass(frozen=True)
class Plan:
    """Restores any tile of one channel, on any thread or machine, to the same result. It can be traced.

    Attributes:
        physics: How the object became counts.
        method: How it is found again.
        screen: Finds and inpaints the pixels that cannot be used.
        largest_tile: The largest side of a tile's core.
        sample_at: The y and x around which a sample is kept, to check the fit.
        origin: The y and x of the first pixel that is given, if that is only a part of each frame.
    """

    physics: Physics
    method: Method
    screen: Screen
    largest_tile: int
    sample_at: tuple[int, ...]
    origin: tuple[Any, ...] = (0, 0)

    @property
    def halo(self) -> int:
        """The pixels of context on each side of a tile."""
        return self.method.halo(self.physics.halo, MOST_HALO[self.physics.axes])

    def tiles(self, shape: tuple[int, ...], largest: int | None = None) -> list[Tile]:
        """Of a frame. They do not depend on the number of cores."""
        return tiles_for(self.method, self.physics.halo, shape, largest or self.largest_tile)

    def within(self, region: Region) -> Self:
        """The same for a part of each frame."""
        return replace(self, origin=tuple(side.start for side in moved(region, self.origin)[-2:]))

    def lighting(self, frame: Any) -> Lighting:
        """What all tiles of a frame share, measured on the whole of it."""
        return EVEN

    def restore(
        self, pixels: np.ndarray, tile: Tile, run: Run, lighting: Lighting = EVEN, sampled: bool = False
    ) -> tuple[Layers, Findings]:
        """The layers of a tile's core, from the pixels of its window.

        `sampled` says that the tile is of the frame with most detail. The tile that holds it then keeps a sample.
        """
        raw, window, upscale = single(pixels), moved(tile.window, self.origin), self.method.upscale
        screened, sample = self.screen(raw, window, lighting.gains), None
        if screened.gaps and surely(screened.gaps.missing.all()):
            layers = {name: np.empty_like(self._on_result_grid(raw)) for name in self.method.layers}
        else:
            layers = self._layers(screened, raw, window, run)
            if sampled and holds(moved(tile.core, self.origin), self.sample_at):
                sample = Sample(screened.counts, layers["image"], screened.inpainted, window).around(
                    self.sample_at, upscale
                )
        if screened.gaps:
            raw, kept = self._on_result_grid(raw), self._on_result_grid(self._kept(screened.gaps))
            for name, layer in layers.items():
                np.copyto(layer, raw if name in self.method.objects else np.where(np.isnan(raw), raw, 0), where=kept)
        findings = Findings(lighting.notes, np.count_nonzero(screened.hot[tile.inner]), sample)
        return {name: layer[tile.upscaled(upscale).inner] for name, layer in layers.items()}, findings

    def _layers(self, screened: Screened, raw: np.ndarray, window: Region, run: Run) -> Layers:
        return self.method(screened.counts, self.physics, window, run)

    def _kept(self, gaps: Gaps) -> np.ndarray:
        """The pixels that are left as they were."""
        return gaps.either

    def _on_result_grid(self, values: np.ndarray) -> np.ndarray:
        return repeated(values) if self.method.upscale > 1 else values


def tiles_for(method: Method, radius: int, shape: tuple[int, ...], largest: int) -> list[Tile]:
    """The tiles of a plane or a stack, for a PSF of this radius. A tile of a stack holds all its slices."""
    *depth, height, width = shape
    cores = core_sizes((height, width), largest_tile(largest, *depth), method.stride, halve=not depth)
    halo = method.halo(radius, MOST_HALO["ZYX" if depth else "YX"])
    cores = [*shape] if method.takes_whole(shape) else [*depth, *cores]
    return tiles(shape, cores, [0] * len(depth) + [halo, halo], [method.stride] * len(shape))


def largest_tile(wanted: int, slices: int | None = None) -> int:
    """The side that is wanted, or less if a stack's tile would not fit in memory."""
    return min(wanted, isqrt(STACK_VOXELS // slices) - 2 * MOST_HALO["ZYX"]) if slices else wanted
