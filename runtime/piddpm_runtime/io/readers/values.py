"""Numbers and names from metadata, in piddpm's units. A placeholder or an impossible value becomes None."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from piddpm_runtime.io.scene import Instrument
from piddpm_runtime.optics.microscope import AIR, LIMITS, OIL, WATER

MICROMETRES = {
    **dict.fromkeys(["å", "angstrom"], 1e-4),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    # The micro sign, the Greek letter, and ImageJ's escape of the first.
    **dict.fromkeys(["µm", "μm", "\\u00b5m", "um", "micron", "microns", "micrometer"], 1.0),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["in", "inch"], 25400.0),
    **dict.fromkeys(["m", "meter"], 1e6),
}
SECONDS = {
    **dict.fromkeys(["µs", "us", "microsecond"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["min", "minute"], 60.0),
    **dict.fromkeys(["h", "hr", "hour"], 3600.0),
}
PRINTER_DPI = {1440, 2400, 2880, 3200, 3600, 4800, 6400, 9600}  # Coarser ones are beyond the limit on pixel size.
INFRARED_NM = 690  # Where titanium-sapphire lasers begin.
IMMERSIONS = {"air": AIR, "dry": AIR, "water": WATER, "waterdipping": WATER, "oil": OIL}

# The OME data model's names, which Zeiss uses too.
ACQUISITION_MODES: dict[str | None, Instrument] = {
    "WideField": "widefield",
    "LaserScanningConfocalMicroscopy": "confocal",
    "LaserScanningMicroscopy": "confocal",
    "SpinningDiskConfocal": "spinning disk",
    "SweptFieldConfocal": "spinning disk",
    "TotalInternalReflection": "TIRF",
    "TIRF": "TIRF",
    "MultiPhotonMicroscopy": "two-photon",
    "SecondHarmonicGenerationImaging": "two-photon",
    "SPIM": "light sheet",
    "STED": "STED",
    "BrightField": "transmitted light",
}
TRANSMITTED_CONTRASTS = {
    "Brightfield",
    "Phase",
    "DIC",
    "HoffmanModulation",
    "ObliqueIllumination",
    "PolarizedLight",
    "Darkfield",
}


def positive(value: Any) -> float | None:
    """A number above zero, from a number or its text. Ten digits hide the rounding of unit conversions."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return float(f"{number:.10g}") if 0 < number < math.inf else None


def micrometres(value: Any, unit: str | None) -> float | None:
    return _converted(value, unit, MICROMETRES)


def nanometres(value: Any, unit: str | None) -> float | None:
    return positive(1000 * (micrometres(value, unit) or 0))


def seconds(value: Any, unit: str | None) -> float | None:
    return _converted(value, unit, SECONDS)


def _converted(value: Any, unit: str | None, factors: Mapping[str, float]) -> float | None:
    return positive((positive(value) or 0) * factors.get(str(unit).strip().lower(), 0))


def pixel_from_resolution(pixels_per_unit: float, unit: str | None) -> float | None:
    """Micrometres, unless the resolution is that of a screen, a printer or a scanner."""
    side = possible("pixel_um", micrometres(1 / pixels_per_unit, unit)) if pixels_per_unit else None
    return None if side and round(MICROMETRES["inch"] / side, 1) in PRINTER_DPI else side


def possible(name: str, value: Any) -> float | None:
    """`value`, if the optical quantity `name` can take it."""
    number = positive(value)
    low, high = LIMITS[name][:2] if name in LIMITS else (0, math.inf)
    return number if number is not None and low <= number <= high else None


def optics(**stated: Any) -> dict[str, float]:
    """The entries of `Channel.optics` that hold a real value."""
    return {name: number for name, value in stated.items() if (number := possible(name, value)) is not None}


def agreed(values: Iterable[Any]) -> Any:
    """The value that all entries share, or None."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def immersion_index(medium: str | None) -> float | None:
    return IMMERSIONS.get((medium or "").strip().lower())


def objective(name: str) -> dict[str, float]:
    """The optics in an objective's name.

    >>> objective("Plan-Apochromat 63x/1.40 Oil DIC M27")
    {'na': 1.4, 'immersion_index': 1.515}
    """
    aperture = re.search(r"\dx\s*/\s*(\d[.,]\d+)", name, re.IGNORECASE)
    media = (immersion_index("water" if word == "W" else word) for word in name.split())
    return optics(na=aperture and aperture[1].replace(",", "."), immersion_index=agreed(filter(None, media)))


def chosen(entries: Sequence[Mapping[str, str]], key: str, wanted: str | None) -> Mapping[str, str]:
    """The entry that is referred to, or the only one. Empty if it is not clear which is meant."""
    entries = [entry for entry in entries if entry.get(key) == wanted] or entries
    return entries[0] if len(entries) == 1 else {}


def lens(fields: Mapping[str, str]) -> dict[str, float]:
    """The optics in the fields of an Objective element."""
    index = possible("immersion_index", fields.get("ImmersionRefractiveIndex"))
    stated = optics(na=fields.get("LensNA"), immersion_index=index or immersion_index(fields.get("Immersion")))
    return objective(fields.get("Model", "")) | stated


def is_two_photon(excitation_nm: float | None, emission_nm: float | None) -> bool:
    """Whether an infrared laser gives light of a shorter wavelength than its own."""
    return excitation_nm is not None and excitation_nm >= INFRARED_NM and excitation_nm > (emission_nm or 0)


def instrument(mode: str | None, contrast: str | None, illumination: str | None) -> Instrument | None:
    """From a channel's AcquisitionMode, ContrastMethod and IlluminationType."""
    if contrast in TRANSMITTED_CONTRASTS or (illumination == "Transmitted" and contrast != "Fluorescence"):
        return "transmitted light"
    return ACQUISITION_MODES.get(mode)


def colour(packed: int) -> tuple[int, int, int]:
    """Red, green and blue from the lowest three bytes of 0xRRGGBB."""
    return packed >> 16 & 255, packed >> 8 & 255, packed & 255


def hex_colour(text: str | None) -> tuple[int, int, int] | None:
    """From RRGGBB or AARRGGBB, with or without a leading #."""
    digits = re.fullmatch(r"#?([0-9a-f]{6}|[0-9a-f]{8})", text or "", re.IGNORECASE)
    return colour(int(digits[1], 16)) if digits else None
