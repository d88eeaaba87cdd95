"""What `open_image` yields: an image that is still on disk, with what its file says about it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

Instrument = Literal[
    "widefield",
    "confocal",
    "spinning disk",
    "slit confocal",
    "aperture correlation",
    "TIRF",
    "two-photon",
    "light sheet",
    "STED",
    "structured illumination",  # After the maker's processing.
    "single molecule",  # Raw frames, or a picture of their localisations.
    "Airyscan",  # After the maker's processing.
    "raw Airyscan",
    "transmitted light",
    "other",  # The file names a kind that is none of these.
]


class Pixels(Protocol):
    """An array that is read on demand. A numpy or zarr array fits."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis, ending in Y and X."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the pixels that are read."""

    def __getitem__(self, key: Any, /) -> Any:
        """`key` holds an integer for each leading axis, then a slice each for Y and X."""


@dataclass(frozen=True)
class Channel:
    """One channel, as its file describes it. What the file does not state is None or absent, never a default.

    `optics` has any of: na, emission_nm, excitation_nm, pinhole_au, immersion_index, sample_index and offset.
    For a multi-immersion objective whose liquid is not stated, it has likely_immersion_index: a guess, to be announced.
    """

    name: str | None = None
    colour: tuple[int, int, int] | None = None
    instrument: Instrument | None = None
    optics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Scene:
    """One field of view. A file with several positions, series or tiles has one for each.

    `axes` names each axis of `pixels`. It ends in YX, after any of T, C, Z and Q (unlabelled; may repeat), none
    of them of length 1. `channels` has one entry for each index along C, or a single one without that axis.
    """

    pixels: Pixels
    axes: str
    channels: tuple[Channel, ...]
    name: str | None = None
    pixel_um: float | None = None
    z_step_um: float | None = None
    time_step_s: float | None = None
    deconvolved: bool = False  # The file says that it has been deconvolved already.
    record: dict[str, Any] | None = None  # How piddpm made the file, if it did.
    files: tuple[Path, ...] = ()  # Where the pixels lie, if in several files. Opening any of them gives this scene.
    notes: tuple[str, ...] = ()  # What the user should know of how it was read.

    def size(self, axis: str) -> int:
        """The length of an axis, or 1 if there is none of that name."""
        return self.pixels.shape[self.axes.index(axis)] if axis in self.axes else 1
