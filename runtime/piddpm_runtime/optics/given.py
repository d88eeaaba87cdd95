"""The optics that a user types, as flags or in a YAML file."""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from piddpm_runtime.errors import InputError
from piddpm_runtime.optics.microscope import LIMITS, check_limits


class Flag(NamedTuple):
    """One optical value: the field that it sets, its help, and how its text is read."""

    field: str
    unit: str
    help: str
    each_channel: bool = False
    parse: Callable[[str], Any] = float


FLAGS = {
    "na": Flag("na", "NA", "the objective's numerical aperture"),
    "emission": Flag("emission_nm", "NM", "emission wavelength", each_channel=True),
    "pixel-size": Flag("pixel_um", "UM", "the pixel's size in the sample"),
    "z-step": Flag("z_step_um", "UM", "the distance between slices"),
    "modality": Flag("modality", "KIND", "widefield (the default) or confocal", parse=str.lower),
    "excitation": Flag("excitation_nm", "NM", "excitation wavelength, for a confocal", each_channel=True),
    "pinhole": Flag("pinhole_au", "AU", "a confocal's pinhole in Airy units (default 1)"),
    "immersion-index": Flag("immersion_index", "N", "refractive index of the immersion (default: by the NA)"),
    "sample-index": Flag("sample_index", "N", "refractive index of the sample (default: the immersion's)"),
    "depth": Flag("depth_um", "UM", "the distance from the coverslip"),
    "psf": Flag("psf", "FILE", "a measured PSF, in place of the computed one", each_channel=True, parse=Path),
    "gain": Flag("gain", "G", "the camera's counts per photoelectron"),
    "offset": Flag("offset", "COUNTS", "the camera's counts in the dark"),
    "read-noise": Flag("read_noise", "E", "the camera's read noise in electrons"),
}
NAMES = FLAGS | {flag.field.replace("_", "-"): flag for flag in FLAGS.values()}

# For each field that was given: one value, or one for each channel.
Given = dict[str, tuple[Any, ...]]


def given_optics(typed: Mapping[str, str], saved: Path | None = None) -> Given:
    """`typed` has text by flag name. It beats the YAML file `saved`."""
    given = _from_yaml(saved) if saved else {}
    return given | {FLAGS[name].field: _parse(FLAGS[name], [text], f"--{name}") for name, text in typed.items()}


def given_values(values: Mapping[str, Any]) -> Given:
    """Optics from a program, under the flags' names or `Microscope`'s."""
    flags = {name: _flag_named(name, f"{name!r}") for name, value in values.items() if value is not None}
    texts = {name: values[name] if isinstance(values[name], list | tuple) else [values[name]] for name in flags}
    return {flag.field: _parse(flag, list(map(str, texts[name])), name) for name, flag in flags.items()}


def flag_for(field: str) -> str:
    """The flag that sets a field, as a user types it."""
    return next(f"--{name}" for name, flag in FLAGS.items() if flag.field == field)


def _flag_named(key: str, where: str) -> Flag:
    name = key.lower().replace("_", "-")
    if name not in NAMES:
        nearest = get_close_matches(name, FLAGS, 1) or FLAGS
        raise InputError(f"{where} is not an optical value. Use {', '.join(nearest)}.")
    return NAMES[name]


def _parse(flag: Flag, texts: list[str], where: str, folder: Path = Path()) -> tuple[Any, ...]:
    if flag.each_channel and len(texts) == 1 and not (flag.parse is Path and (folder / texts[0]).exists()):
        texts = texts[0].split(",")
    if not texts or (len(texts) > 1 and not flag.each_channel):
        raise InputError(f"{where} takes one value.")
    try:
        values = tuple(flag.parse(text.strip()) for text in texts)
    except ValueError:
        raise InputError(f"{where} needs a plain number, such as 1.5, not {','.join(texts)!r}.") from None
    if flag.field == "modality" and values[0] not in ("widefield", "confocal"):
        raise InputError(f"{where} must be widefield or confocal, not {texts[0]!r}.")
    for value in values if flag.field in LIMITS else ():
        check_limits(flag.field, value, where)
    return tuple((folder / value).absolute() for value in values) if flag.parse is Path else values


def yaml_lines(path: Path) -> Iterator[tuple[str, list[str], str]]:
    """Each key, its values, and its place in words. Values stay text, so that YAML cannot retype them."""
    import yaml

    try:
        document = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, yaml.MappingNode):
        raise InputError(f"{path} must hold lines such as `na: 1.4`.")
    for key, value in document.value:
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        yield (
            str(key.value),
            [str(item.value) for item in items],
            f"{key.value} in {path}, line {key.start_mark.line + 1},",
        )


def _from_yaml(path: Path) -> Given:
    """Keys are the flags' names or `Microscope`'s."""
    given: Given = {}
    for key, texts, where in yaml_lines(path):
        flag = _flag_named(key, where)
        if flag.field in given:
            raise InputError(f"{where} is given a second time.")
        given[flag.field] = _parse(flag, texts, where, path.parent)
    return given
