"""From keywords to a request. A program and the command line give equal requests, and so equal fingerprints."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np

from piddpm_runtime.batch.request import Request
from piddpm_runtime.errors import InputError
from piddpm_runtime.models.catalogue import is_shipped
from piddpm_runtime.optics.given import NAMES, Given, given_optics, given_values
from piddpm_runtime.options import Options

OPTIONS = {item.name: item.type for item in fields(Options)}
CHOICES = {item.name: item.type for item in fields(Request) if item.name not in ("options", "given")}
KEYWORDS = {*OPTIONS, *CHOICES, "optics", *(name.replace("-", "_") for name in NAMES)}
DTYPES = ("float32", "uint16")

# For a field of each type: the values that it takes, and how an error names them.
TYPES: dict[type, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}


def request_from(keywords: Mapping[str, Any]) -> Request:
    """The request for any of `KEYWORDS`. None stands for the default.

    They are the fields of `Options` and `Request`, the optical values, and `optics`: a YAML file of those.

    >>> request_from({"emission": [460, 520], "preset": "live"}).given
    {'emission_nm': (460.0, 520.0)}
    """
    _refuse_unknown(keywords)
    values = {name: value for name, value in keywords.items() if value is not None}
    given = _given(values)
    values |= {name: given[name][0] for name in given.keys() & OPTIONS.keys()}  # The camera's values are both.
    options = {name: _checked(name, values[name], kind) for name, kind in OPTIONS.items() if name in values}
    choices = {name: _checked(name, values[name], kind) for name, kind in CHOICES.items() if name in values}
    return Request(Options(**options), given, **choices)


def path_from(name: str, value: Any) -> Path:
    """The path that the argument `name` gives."""
    if not isinstance(value, str | PathLike):
        raise InputError(f"{name} must be a path, not a value of type {type(value).__name__}.")
    return Path(value)


def _refuse_unknown(names: Iterable[str]) -> None:
    for name in names:
        if name not in KEYWORDS and not _is_optical(name):
            nearest = get_close_matches(name, KEYWORDS, 1)
            advice = f"Did you mean {nearest[0]}?" if nearest else "The keywords are named as the command's flags are."
            raise InputError(f"There is no keyword {name!r}. {advice}")


def _is_optical(name: str) -> bool:
    return name.lower().replace("_", "-") in NAMES


def _given(values: Mapping[str, Any]) -> Given:
    """A keyword beats the YAML file."""
    given = given_optics({}, path_from("optics", values["optics"])) if "optics" in values else {}
    named: set[str] = set()
    for name in filter(_is_optical, values):
        own = given_values({name: values[name]})
        if not named.isdisjoint(own):
            raise InputError(f"{name} is given a second time, under another name.")
        named.update(own)
        given |= own
    return given


def _checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as its field's own type, because 1 and 1.0 would have different fingerprints."""
    if name == "model":
        return value if isinstance(value, str) and is_shipped(value) else path_from(name, value).absolute()
    if name == "channels":
        return _channels(value)
    kind = (get_args(annotation) or [annotation])[0]
    accepted, words = TYPES[kind]
    if not isinstance(value, accepted):
        raise InputError(f"{name} must be {words}, not {value!r}.")
    if name == "dtype" and value not in DTYPES:
        raise InputError(f"dtype must be {' or '.join(DTYPES)}, not {value!r}.")
    return kind(value)


def _channels(value: Any) -> tuple[int, ...]:
    numbers: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if not numbers or not all(isinstance(number, Integral) and int(number) >= 0 for number in numbers):
        raise InputError(f"channels must be numbers that count from 0, such as 0 and 2, not {value!r}.")
    return tuple(map(int, numbers))
