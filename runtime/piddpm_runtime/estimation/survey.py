"""What is measured once for an image or a whole series, before any tile is restored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from piddpm_runtime.arrays import LAST, Region, choose, surely
from piddpm_runtime.estimation.band import band_step
from piddpm_runtime.estimation.defects import Defects
from piddpm_runtime.estimation.inpainting import inpaint
from piddpm_runtime.estimation.noise import fit_noise_line, measure_noise
from piddpm_runtime.estimation.signal import side_around, signal_of
from piddpm_runtime.estimation.spectrum import Spectrum
from piddpm_runtime.estimation.sweep import Sweep
from piddpm_runtime.physics.base import Signal
from piddpm_runtime.physics.noise import Noise, PoissonGaussian

GLANCE_SIDE = 256


@dataclass
class Survey:
    """The noise, the levels and the spectrum of all the planes of a channel.

    The spectra come from the sweep's excerpts, without the `defects`, which a survey has once the optics are known.
    """

    sweep: Sweep
    noise: PoissonGaussian
    camera: Mapping[str, float]  # What is known of the fields of `Camera`.
    defects: Defects = field(default_factory=Defects)

    @classmethod
    def of(cls, planes: Sequence[Any] | np.ndarray | Sweep, camera: Mapping[str, float] | None = None) -> Self:
        """From planes of one shape, or their sweep."""
        sweep = planes if isinstance(planes, Sweep) else Sweep.of(planes)  # type: ignore[arg-type]
        floor = choose(sweep.floor < LAST, sweep.floor, 0.0)
        return cls(sweep, fit_noise_line(floor, sweep.levels, **(camera or {})), camera or {})

    def without_defects(self, spill: float, scanned: bool = False) -> Self:
        """For optics that spill this much of a spot's light on its neighbours. `scanned` is as for `Defects`."""
        defects = replace(self.defects, spill=spill, scanned=scanned)
        if spill and (totals := self.sweep.totals):
            # Leaving out each pixel's highest value leaves out the cosmic rays. A mean of few planes would be noisy.
            others = np.asarray(totals.planes, np.float32) - 1
            scarce = others < max(others.max() / 2, 2)
            mean = np.where(scarce, np.float32("nan"), (totals.sum - totals.highest) / np.maximum(others, 1))
            if not scarce.all():
                found = Defects(spill).find(
                    mean, self._of_mean(mean, float(others.max())), scarce if scarce.any() else None
                )
                defects = replace(defects, fixed=np.array(np.nonzero(found)))
        return replace(self, sweep=replace(self.sweep, totals=None), defects=defects)

    def band_step(self, cutoff: float) -> int:
        """By how many steps the image's band is wider than stated."""
        unmeasured = np.stack([np.isnan(excerpt.counts) for excerpt in self._alike])
        return band_step(self.excerpts, unmeasured, cutoff)

    @property
    def centre(self) -> tuple[int, ...]:
        """The y and x of the densest detail."""
        return self.sweep.excerpts[0].centre

    @property
    def has_gaps(self) -> bool:
        """Whether any pixel may be missing or saturated."""
        return not surely(self.sweep.missing + self.sweep.saturated == 0)

    @property
    def offset(self) -> float:
        """The camera's if known. The noise line cannot fix it, so otherwise a level below nearly every pixel."""
        if "offset" in self.camera:
            return self.camera["offset"]
        return self.noise.floor - 3 * self.noise.floor_variance**0.5

    @cached_property
    def no_light(self) -> float:
        """The camera's offset if known, or else where the noise line reaches zero, which lies a little below it."""
        if "offset" in self.camera:
            return self.camera["offset"]
        floor, variance, gain = self.noise.floor, self.noise.floor_variance, self.noise.gain
        lowest = self.offset - (self.brightest - floor)  # For a line that is nearly flat.
        return min(self.offset, max(floor - variance / gain, lowest)) if gain else min(self.offset, lowest)

    @property
    def background(self) -> float:
        """The level of the darkest place. Noise lowers the floor, and haze raises the mean of a wide square."""
        return float(min(self.sweep.background, self.noise.floor + self.noise.floor_variance**0.5 / 2))

    @property
    def brightest(self) -> float:
        """The level of the brightest few squares."""
        levels = self.sweep.levels
        return float(levels.mean.max(where=levels.squares > 0, initial=self.noise.floor))

    @cached_property
    def excerpts(self) -> np.ndarray:
        """(N, Y, X): where the planes have most detail, with gaps and defects inpainted."""
        return np.stack([self._inpainted(excerpt.counts, excerpt.region) for excerpt in self._alike])

    @cached_property
    def spectrum(self) -> Spectrum:
        """Of the excerpts."""
        return Spectrum.of(self.excerpts)

    @cached_property
    def glance(self) -> Spectrum:
        """A quicker spectrum, of the one place with most detail."""
        best = self.sweep.excerpts[0]
        starts = [side.start for side in best.region]
        axes = zip(np.subtract(best.centre, starts), best.counts.shape, strict=True)
        part = tuple(side_around(*axis, GLANCE_SIDE) for axis in axes)
        region = tuple(slice(start + side.start, start + side.stop) for start, side in zip(starts, part, strict=True))
        return Spectrum.of(self._inpainted(best.counts[part], region)[None])

    @cached_property
    def signal(self) -> Signal:
        """Where it is strongest."""
        return max((signal_of(plane, self.noise) for plane in self.excerpts), key=lambda found: found[1])[0]

    @property
    def _alike(self) -> list:
        """The excerpts that have much of the best one's detail. The parts of a huge plane may differ in shape."""
        best, *others = self.sweep.excerpts
        return [best, *(e for e in others if e.detail > 0.3 * best.detail and e.counts.shape == best.counts.shape)]

    def _of_mean(self, mean: np.ndarray, count: float) -> PoissonGaussian:
        """The noise of a mean of planes: what averaging leaves, or more if they repeat or share a pattern."""
        own, each = measure_noise(mean), self.noise
        left = float(each.variance(own.floor - each.floor)) / count
        return PoissonGaussian(own.floor, max(own.floor_variance, left), max(own.gain, each.gain / count))

    def _inpainted(self, counts: np.ndarray, region: Region) -> np.ndarray:
        gaps = np.isnan(counts) if self.has_gaps else None
        unusable = self.defects.within(region).find(counts, self.noise, gaps)
        unusable = unusable if gaps is None else unusable | gaps
        return counts if surely(~unusable.any()) else inpaint(counts, unusable)


def noise_line(survey: Survey) -> Noise:
    """The noise model for any image that no other claims."""
    return survey.noise
