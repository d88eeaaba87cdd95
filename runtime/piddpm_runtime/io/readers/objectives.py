"""An objective's NA and immersion, from its numbers, or else from its name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from piddpm_runtime.io.readers import values
from piddpm_runtime.optics.microscope import AIR, GLYCEROL, OIL, WATER

SILICONE = 1.406
MEDIA = {
    **dict.fromkeys(["air", "dry"], (AIR,)),
    **dict.fromkeys(["water", "waterdipping", "w", "wi"], (WATER,)),
    **dict.fromkeys(["silicone", "silicon", "siliconeoil", "sil"], (SILICONE,)),
    **dict.fromkeys(["glycerol", "glycerin", "glycerine", "glyc", "gly"], (GLYCEROL,)),
    "oil": (OIL,),
    **dict.fromkeys(["imm", "mimm", "mi", "multi"], (WATER, GLYCEROL, OIL)),
}
NAME = re.compile(r"(\d+(?:[.,]\d+)?)x(?:\s*/\s*)?(\d[.,]\d+)", re.IGNORECASE)  # 63x/1.40, or Leica's 63.0x1.40.


def optics(name: str | None, na: Any = None, index: Any = None, media: Sequence[str | None] = ()) -> dict[str, float]:
    """`media` holds the file's words for the immersion, with the most trusted first.

    >>> optics("Plan-Apochromat 63x/1.40 Oil DIC M27")
    {'na': 1.4, 'immersion_index': 1.515}

    A multi-immersion objective does not say which liquid was used, but it was not air.

    >>> optics("HC PL APO 20.0x0.75 IMM")
    {'na': 0.75, 'likely_immersion_index': 1.333}
    """
    engraved = NAME.search(name or "")
    na = values.possible("na", na) or values.possible("na", engraved and engraved[2].replace(",", "."))
    index = values.possible("immersion_index", index)
    named = [indices for text in (*media, name) if (indices := _indices(text))]
    if index and round(index, 2) == AIR and named and AIR not in named[0]:  # What software writes until it is told.
        index = None
    index = index or next((indices[0] for indices in named if len(indices) == 1), None)
    likely = (WATER if (na or 0) <= 1.2 else GLYCEROL) if named and not index else None
    return values.optics(na=na, immersion_index=index, likely_immersion_index=likely)


def described(lens: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, float]:
    """From the fields of an Objective and its ObjectiveSettings, in OME's or Zeiss's XML."""
    index = values.possible("immersion_index", settings.get("RefractiveIndex")) or lens.get("ImmersionRefractiveIndex")
    media = [settings.get("Medium"), lens.get("Immersion")]
    return optics(lens.get("Model") or lens.get("Name"), lens.get("LensNA"), index, media)


def magnification(name: str | None) -> float | None:
    """The magnification in an objective's name, if it has one."""
    engraved = NAME.search(name or "")
    return values.positive(engraved and engraved[1].replace(",", "."))


def _indices(text: str | None) -> list[float]:
    """Those of all the media that the text names."""
    words = re.findall("[a-z]+", re.sub("silicone?[ -]oil", "sil", (text or "").lower()))
    return sorted({index for word in words for index in MEDIA.get(word, ())})
