"""Each channel's stated optics, from its file and the user's flags."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.psf_files import PsfFile
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.optics.given import Given, flag_for
from piddpm_runtime.optics.stated import StatedOptics


def stated_optics(scene: Scene, given: Given, chosen: list[int] | None = None) -> list[StatedOptics]:
    """The optics of each chosen channel, or of all."""
    count, found = len(scene.channels), []
    chosen = chosen or list(range(count))
    for index in chosen:
        channel, flags = scene.channels[index], _for_channel(given, index, count, chosen)
        metadata = {"pixel_um": scene.pixel_um, "z_step_um": scene.z_step_um, **channel.optics}
        found.append(StatedOptics.of(channel.instrument, metadata, flags, scene.deconvolved))
    return found


def typed_optics(given: Given) -> StatedOptics:
    """From the flags alone. Of a list, the first channel's value is taken."""
    return StatedOptics.of(None, {}, _opened({name: values[0] for name, values in given.items()}))


def with_flags(channel: Channel, stated: StatedOptics) -> Channel:
    """The channel with the user's flags written in."""
    flags = {name: value for name, value in stated.values.items() if stated.sources[name] == "flag"}
    return replace(channel, instrument=flags.get("modality", channel.instrument), optics=channel.optics | flags)


def _for_channel(given: Given, index: int, count: int, chosen: list[int]) -> dict[str, Any]:
    """One channel's share of the flags. A list has a value for each of the file's channels, or each chosen one."""
    for name, values in given.items():
        if len(values) not in (1, count, len(chosen)):
            raise InputError(f"{flag_for(name)} has {len(values)} values, but the image has {count} channel(s).")
    places = {len(chosen): chosen.index(index), count: index, 1: 0}
    return _opened({name: values[places[len(values)]] for name, values in given.items()})


def _opened(flags: dict[str, Any]) -> dict[str, Any]:
    return flags | {"psf": PsfFile(Path(flags["psf"]))} if "psf" in flags else flags
