"""The optics of one channel."""

from dataclasses import dataclass
from typing import Literal, get_args

from piddpm_runtime.errors import InputError

Modality = Literal["widefield", "confocal"]

AIR, WATER, OIL = 1.0, 1.333, 1.515
GLYCEROL = 1.46  # The immersion liquid, which holds some water.
STOKES_RATIO = 0.94  # Excitation over emission wavelength of common dyes, such as 488/520.

# The lowest and highest value that each number can take, and what to give instead.
LIMITS = {
    "na": (0.02, 1.7, "Give the number engraved on the objective, e.g. 1.4."),
    "emission_nm": (300, 1100, "Give nanometres, e.g. 520."),
    "excitation_nm": (200, 1100, "Give nanometres, e.g. 488."),
    "pixel_um": (0.002, 20, "Give the pixel's size in the sample, in micrometres, e.g. 0.065."),
    "z_step_um": (0.002, 100, "Give micrometres, e.g. 0.2."),
    "pinhole_au": (0.05, 30, "Give Airy units, e.g. 1."),
    "immersion_index": (1, 2, "Air is 1.0, water 1.333 and oil 1.515."),
    "sample_index": (1, 2, "Water is 1.333, and most mountants are 1.4 to 1.52."),
    "depth_um": (0, 2000, "Give micrometres from the coverslip, e.g. 5."),
}
CUTOFF_LIMITS = (0.02, 20)  # Cycles per pixel: from 25 times oversampled to 40 times undersampled.


def check_limits(name: str, value: float | None, called: str | None = None) -> None:
    """Refuse a value that the `Microscope` field `name` can never take."""
    low, high, advice = LIMITS[name]
    if value is not None and not low <= value <= high:
        raise InputError(f"{called or name} is {value:g}, outside {low:g} to {high:g}. {advice}")


@dataclass(frozen=True)
class Microscope:
    """An objective, a colour and a pixel grid. Impossible optics are refused.

    `immersion_index` defaults to the usual medium for the NA, and `sample_index` to the immersion's.
    `aberrations` holds (Noll index, RMS radians at the emission wavelength) pairs: 4 is defocus, 5 and 6
    astigmatism, 7 and 8 coma, and 11 spherical aberration.

    >>> round(Microscope(na=1.4, emission_nm=520, pixel_um=0.065).cutoff, 2)
    0.35
    """

    na: float
    emission_nm: float
    pixel_um: float
    z_step_um: float | None = None
    modality: Modality = "widefield"
    excitation_nm: float | None = None
    pinhole_au: float = 1.0
    immersion_index: float | None = None
    sample_index: float | None = None
    depth_um: float = 0.0
    aberrations: tuple[tuple[int, float], ...] = ()

    def __post_init__(self) -> None:
        for name in LIMITS:
            check_limits(name, getattr(self, name))
        if self.modality not in get_args(Modality):
            raise InputError(f"The modality {self.modality!r} is not known. Give widefield or confocal.")
        if self.na >= self.immersion:
            raise InputError(
                f"An NA of {self.na:g} is impossible in a medium of index {self.immersion:g}. "
                "Check the NA and the immersion index."
            )
        if not CUTOFF_LIMITS[0] <= self.cutoff <= CUTOFF_LIMITS[1]:
            raise InputError(
                f"Pixels of {self.pixel_um:g} µm do not suit a resolution of {self.pixel_um / self.cutoff:.2g} µm. "
                "Give the pixel's size in the sample: the camera's pitch over the magnification."
            )
        # A dict or a list is accepted too, and stored in a form that can be hashed.
        object.__setattr__(self, "aberrations", tuple(sorted(dict(self.aberrations).items())))
        if not all(index >= 1 and abs(radians) <= 10 for index, radians in self.aberrations):
            raise InputError("Give each aberration as a Noll index from 1, with at most 10 radians RMS.")

    @property
    def immersion(self) -> float:
        """The refractive index between the objective and the coverslip."""
        return self.immersion_index or (AIR if self.na < 1 else WATER if self.na <= 1.2 else OIL)

    @property
    def sample(self) -> float:
        """The refractive index around the specimen."""
        return self.sample_index or self.immersion

    @property
    def excitation(self) -> float:
        """The excitation wavelength in nanometres."""
        return self.excitation_nm or STOKES_RATIO * self.emission_nm

    @property
    def cutoff(self) -> float:
        """The highest frequency that the objective passes, in cycles per pixel."""
        return 2 * self.na * self.pixel_um / (self.emission_nm * 1e-3)

    @property
    def highest_frequency(self) -> float:
        """The highest that an image can hold. A confocal's excitation adds its own band to the objective's."""
        return self.cutoff * (1 + self.emission_nm / self.excitation if self.modality == "confocal" else 1)

    @property
    def depth_of_field_um(self) -> float:
        """The shortest period along z that a widefield passes, and about the width of its PSF there."""
        return self.emission_nm * 1e-3 / (self.immersion - (self.immersion**2 - self.na**2) ** 0.5)
