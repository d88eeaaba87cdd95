"""A microscope with a lenslet array at its image plane, and the voxels that are reconstructed through it."""

from dataclasses import dataclass, fields
from difflib import get_close_matches
from math import floor, isfinite
from pathlib import Path

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.optics import microscope
from piddpm_runtime.optics.given import yaml_lines

LIMITS = {
    "magnification": (1, 300, "Give that from the sample to the lenslets, e.g. 60."),
    "na": microscope.LIMITS["na"],
    "medium_index": (1, 2, "Air is 1.0, and water 1.333."),
    "emission_nm": microscope.LIMITS["emission_nm"],
    "lenslet_pitch_um": (10, 1000, "Give micrometres, e.g. 100."),
    "lenslet_focal_um": (100, 50_000, "Give micrometres, e.g. 2500."),
    "camera_pixel_um": (0.5, 100, "Give the camera's own pitch over any relay's magnification, e.g. 6.5."),
}
PITCH_PIXELS = (4, 64)
MOST_VIEWS = 17  # Along each axis. Finer pixels are binned: diffraction leaves no more directions to tell apart.
MOST_DEPTHS = 201
MOST_VOXELS = 17  # Across a lenslet.


@dataclass(frozen=True)
class Optics:
    """Square lenslets in a square grid, with the camera one focal length behind them. Impossible optics are refused.

    >>> Optics(60, 1.2, 1.35, 593, 100, 2500, 6.5).views
    15
    """

    magnification: float
    na: float
    medium_index: float
    emission_nm: float
    lenslet_pitch_um: float
    lenslet_focal_um: float
    camera_pixel_um: float

    def __post_init__(self) -> None:
        for name, (low, high, advice) in LIMITS.items():
            object.__setattr__(self, name, value := float(getattr(self, name)))  # 60 and 60.0 share a cache entry.
            if not low <= value <= high:
                raise InputError(f"{name} is {value:g}, outside {low:g} to {high:g}. {advice}")
        if self.na >= self.medium_index:
            raise InputError(f"An na of {self.na:g} is impossible with a medium_index of {self.medium_index:g}.")
        if not PITCH_PIXELS[0] <= self.pitch_pixels <= PITCH_PIXELS[1]:
            raise InputError(
                f"lenslet_pitch_um over camera_pixel_um is {self.pitch_pixels:.3g} pixels a lenslet, "
                f"outside {PITCH_PIXELS[0]} to {PITCH_PIXELS[1]}."
            )
        fill = 2 * self.cutoff / self.fresnel_number
        if not 0.25 <= fill <= 2 or self.cutoff > 32:
            raise InputError(
                f"These optics make each lenslet {2 * self.cutoff:.3g} resolved spots wide, with a disc of "
                f"{fill:.2g} pitches behind it. Up to 64 spots and 0.25 to 2 pitches can be used. "
                "Check magnification, na, lenslet_pitch_um and lenslet_focal_um."
            )

    @classmethod
    def load(cls, path: Path | str) -> "Optics":
        """From a YAML file with one line for each field."""
        names, values = [field.name for field in fields(cls)], {}
        for key, texts, where in yaml_lines(Path(path)):
            name = key.strip().lower().replace("-", "_")
            if name not in names:
                nearest = get_close_matches(name, names, 1) or names
                raise InputError(f"{where} is not a light-field value. Use {', '.join(nearest)}.")
            if name in values:
                raise InputError(f"{where} is given a second time.")
            try:
                (values[name],) = map(float, texts)
            except ValueError:
                raise InputError(f"{where} needs a plain number, such as 1.5, not {','.join(texts)!r}.") from None
        if missing := [name for name in names if name not in values]:
            raise InputError(f"{path} lacks {', '.join(missing)}.")
        try:
            return cls(**values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @property
    def pitch_pixels(self) -> float:
        """Camera pixels from one lenslet to the next."""
        return self.lenslet_pitch_um / self.camera_pixel_um

    @property
    def views(self) -> int:
        """Pixels across a lenslet in a rectified frame. Each sees the sample from its own direction."""
        return min(round(self.pitch_pixels), MOST_VIEWS)

    @property
    def lenslet_um(self) -> float:
        """A lenslet's width in the sample."""
        return self.lenslet_pitch_um / self.magnification

    @property
    def cutoff(self) -> float:
        """The pupil's radius, in cycles of the field per lenslet."""
        return self.na * self.lenslet_um / (self.emission_nm * 1e-3)

    @property
    def fresnel_number(self) -> float:
        """pitch² / (λ f): a wave of so many cycles per lenslet is focused one pitch off the lenslet's axis."""
        return self.lenslet_pitch_um**2 / (self.emission_nm * 1e-3 * self.lenslet_focal_um)

    @property
    def spread(self) -> float:
        """The lenslets that the steepest ray crosses for each micrometre of depth."""
        return self.na / (self.medium_index**2 - self.na**2) ** 0.5 / self.lenslet_um


@dataclass(frozen=True)
class Voxels:
    """Slices from `first_um` to `last_um`, each `step_um` thick, with `per_lenslet` voxels across a lenslet.

    Depth is 0 at the focal plane, and grows away from the objective.

    >>> Voxels.parse("-3:3:1.5").depths_um
    array([-3. , -1.5,  0. ,  1.5,  3. ])
    """

    first_um: float
    last_um: float
    step_um: float
    per_lenslet: int = 4

    def __post_init__(self) -> None:
        first, last, step = map(float, (self.first_um, self.last_um, self.step_um))
        if not (isfinite(last - first) and first <= last and 0.01 <= step <= 1000):
            raise InputError("Depths run upward, in steps of 0.01 to 1000 µm, such as --depths=-15:15:1.5.")
        steps = floor((last - first) / step + 1e-6)
        if steps >= MOST_DEPTHS:
            raise InputError(f"That is {steps + 1:.6g} depths, and {MOST_DEPTHS} is the most. Take a larger step.")
        if self.per_lenslet not in range(2, MOST_VOXELS + 1):
            raise InputError(f"A lenslet takes 2 to {MOST_VOXELS} voxels, not {self.per_lenslet}.")
        exact = first, round(first + steps * step, 9), step, int(self.per_lenslet)
        for field, value in zip(fields(self), exact, strict=True):
            object.__setattr__(self, field.name, value + 0)  # Adding 0 turns −0.0 into 0.0.

    @classmethod
    def parse(cls, depths: str, per_lenslet: int = 4) -> "Voxels":
        """From FIRST:LAST:STEP."""
        try:
            first, last, step = map(float, depths.replace("−", "-").split(":"))
        except ValueError:
            raise InputError(f"Give depths in µm as FIRST:LAST:STEP, such as -15:15:1.5, not {depths!r}.") from None
        return cls(first, last, step, per_lenslet)

    @property
    def depths_um(self) -> np.ndarray:
        """Of each slice's middle."""
        return np.linspace(self.first_um, self.last_um, round((self.last_um - self.first_um) / self.step_um) + 1)

    def width_um(self, optics: Optics) -> float:
        """A voxel's, in the sample."""
        return optics.lenslet_um / self.per_lenslet

    def aspect(self, optics: Optics) -> float:
        """A voxel's depth over its width."""
        return self.step_um / self.width_um(optics)
