"""The optics in ImageJ's Info text, where Bio-Formats and camera software leave `key = value` lines."""

import re
from collections import defaultdict

from piddpm_runtime.io.readers import objectives, values
from piddpm_runtime.io.readers.stored import MAX_CHANNELS
from piddpm_runtime.io.readers.zeiss import zen_channel
from piddpm_runtime.io.scene import Channel

LINE = re.compile(r"^(.+?)(?: #(\d+))? = (.*?)\r?$", re.MULTILINE)
ZEN_CHANNEL = "Information|Image|Channel|"
# The key or its last part, in files from Zeiss, Leica and Nikon.
OBJECTIVES = ("Information|Instrument|Objective|Name", "ObjectiveName", "wsObjectiveName")
APERTURES = ("LensNA", "NumericalAperture", "Numerical Aperture", "dObjectiveNA")
INDICES = ("ImmersionRefractiveIndex", "RefractionIndex", "Refractive Index")

Fields = dict[str, list[str]]


def channels(info: str, labels: list[str], count: int) -> list[Channel]:
    """The `count` channels of an image, which may be only some of those that the text describes."""
    fields: Fields = defaultdict(list)
    for key, _, value in sorted(LINE.findall(info), key=lambda line: int(line[1] or 0)):
        fields[key.strip()].append(value.strip())
    shared = objectives.optics(
        _stated(fields, *OBJECTIVES),
        _stated(fields, *APERTURES),
        _stated(fields, "Information|Image|RefractiveIndex") or _stated(fields, *INDICES),
        [_stated(fields, "Information|Image|Medium"), _stated(fields, "Immersion")],
    )
    shared |= values.optics(offset=_stated(fields, "eOffset1"))  # Hamamatsu's count for no light.
    original = _zen_channels(fields, shared)
    # Bio-Formats labels each plane with its original channel, and the label survives splitting and reordering.
    numbers = [int(match[1]) for label in labels[:count] if (match := re.match(r"c:(\d+)/", label))]
    if len(numbers) == count and all(1 <= number <= len(original) for number in numbers):
        return [original[number - 1] for number in numbers]
    return original if len(original) == count else [Channel(optics=shared)] * min(count, MAX_CHANNELS)


def _stated(fields: Fields, *names: str) -> str | None:
    keys = (key for key in fields if key in names or key.split("|")[-1] in names)
    return values.agreed(value for key in keys for value in fields[key])


def _zen_channels(fields: Fields, shared: dict[str, float]) -> list[Channel]:
    """Bio-Formats numbers the values of a key, not the channels, so a key that some channels lack is ambiguous.

    Such a key is given to the fluorescence channels, or the scanned ones, if there are exactly that many.
    """
    lists = {key.removeprefix(ZEN_CHANNEL): found for key, found in fields.items() if key.startswith(ZEN_CHANNEL)}
    count = len(lists.get("Id", []))
    each = [{key: found[at] for key, found in lists.items() if len(found) == count} for at in range(count)]
    magnification = _stated(fields, "NominalMagnification")
    kinds = [zen_channel(entry, shared, magnification).instrument for entry in each]
    fluorescent = [entry for entry, kind in zip(each, kinds, strict=True) if kind != "transmitted light"]
    scanned = [entry for entry, kind in zip(each, kinds, strict=True) if kind in ("confocal", "two-photon", "Airyscan")]
    for key, found in lists.items():
        owners = next((group for group in (each, fluorescent, scanned) if len(group) == len(found)), [])
        for entry, value in zip(owners, found, strict=False):
            entry[key] = value
    return [zen_channel(entry, shared, magnification) for entry in each]
