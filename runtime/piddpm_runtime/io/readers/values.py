"""Numbers and names from metadata, in piddpm's units. A placeholder or an impossible value becomes None."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from piddpm_runtime.optics.microscope import LIMITS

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


def positive(value: Any) -> float | None:
    """A number above zero, from a number or its text. Ten digits hide the rounding of unit conversions."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return float(f"{number:.10g}") if 0 < number < math.inf else None


def micrometres(value: Any, unit: str | None) -> float | None:
    """A stated length in µm, or None if it or its unit cannot be used."""
    return _converted(value, unit, MICROMETRES)


def nanometres(value: Any, unit: str | None) -> float | None:
    """As `micrometres`, in nm."""
    return positive(1000 * (micrometres(value, unit) or 0))


def seconds(value: Any, unit: str | None) -> float | None:
    """A stated time in seconds, or None if it or its unit cannot be used."""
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


def chosen(entries: Sequence[Mapping[str, str]], key: str, wanted: str | None) -> Mapping[str, str]:
    """The entry that is referred to, or the only one. Empty if it is not clear which is meant."""
    entries = [entry for entry in entries if entry.get(key) == wanted] or entries
    return entries[0] if len(entries) == 1 else {}


def colour(packed: int) -> tuple[int, int, int]:
    """Red, green and blue from the lowest three bytes of 0xRRGGBB."""
    return packed >> 16 & 255, packed >> 8 & 255, packed & 255


def hex_colour(text: str | None) -> tuple[int, int, int] | None:
    """From RRGGBB or AARRGGBB, with or without a leading #."""
    digits = re.fullmatch(r"#?([0-9a-f]{6}|[0-9a-f]{8})", text or "", re.IGNORECASE)
    return colour(int(digits[1], 16)) if digits else None
