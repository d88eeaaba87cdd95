"""What a network is shown of an image. A model file names its conditioning."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.conditioning.base import Conditioning

# Each conditioning's class, by the name that model files give it.
CONDITIONINGS = {
    "wiener": "piddpm_runtime.methods.conditioning.plane:WienerConditioning",
    "stack": "piddpm_runtime.methods.conditioning.stack:StackConditioning",
}

_class = cache(resolve_name)  # Each live frame asks.


def conditioning_from(description: Mapping[str, Any]) -> Conditioning:
    """The conditioning with this name and these settings, as `Conditioning.description` gives them."""
    settings = {key: value for key, value in description.items() if key not in ("name", "channels")}
    if description.get("name") not in CONDITIONINGS:
        raise InputError(f"The model needs the conditioning {description.get('name')!r}. Upgrade piddpm.")
    try:
        found = _class(CONDITIONINGS[description["name"]])(**settings)
    except TypeError as error:
        raise InputError(f"The model's conditioning has settings that this release lacks: {error}.") from error
    if tuple(description.get("channels", found.channels)) != found.channels:
        raise InputError("The model was trained on other channels than its conditioning gives. Upgrade piddpm.")
    return found
