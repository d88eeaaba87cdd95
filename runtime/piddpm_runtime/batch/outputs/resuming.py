"""Going on with an unfinished store: which job it belongs to, and where its finished parts are marked."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.io.axes import View
from piddpm_runtime.tiles.threads import Frame


def job_name(*parts: object) -> str:
    """A name that only the same release gives to equal parts. Each is an array, or a value that its `repr` spells."""
    digest = hashlib.sha256(__version__.encode())
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()[:16]


def frame_into(
    source: Any, arrays: Mapping[str, Any], index: tuple[int | None, ...], name: str, sampled: bool = False
) -> Frame:
    """The frame that goes to `index` in each layer's array. A store's ledger marks its finished tiles under `name`."""
    ledgers = tuple(array.ledger / name for array in arrays.values() if hasattr(array, "ledger"))
    return Frame(source, {layer: View(array, index) for layer, array in arrays.items()}, ledgers, sampled)
