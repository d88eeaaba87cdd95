"""Arrays on disk with what they were made for: .npz files without pickles, and a cache of them."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic

FORMAT = 1  # Also fixes the PSF, the first estimate and the patches, which a stored dictionary relies on.

Arrays = dict[str, np.ndarray]


def save(path: Path, kind: str, facts: Mapping[str, Any], arrays: Arrays) -> None:
    """Write the arrays, with a header that holds the facts and says what kind of file it is."""
    header = np.array(json.dumps({"piddpm": kind, "format": FORMAT, **facts}))
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, header=header, allow_pickle=False, **arrays)


def load(path: Path, kind: str, build: Callable[[dict[str, Any], Arrays], Any]) -> Any:
    """What `build` makes of the facts and arrays that were saved."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                facts = json.loads(str(stored["header"]))
                if facts["piddpm"] != kind:
                    raise InputError(f"{path} holds a {facts['piddpm']}, not a {kind}.")
                if facts["format"] != FORMAT:
                    raise InputError(
                        f"{path} has format {facts['format']}, but this piddpm reads {FORMAT}. Upgrade it."
                    )
                arrays = {name: stored[name] for name in stored if name != "header"}
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError
            return build(facts, arrays)
        except InputError:
            raise
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, or is not a light-field {kind} from piddpm.") from error


def cached(kind: str, key: object, make: Callable[[], Any], read: Callable, write: Callable) -> Any:
    """What `make` returns, from the cache if it is there. A cache that is damaged or read-only only costs time."""
    folder = Path(os.environ.get("PIDDPM_CACHE") or user_cache_path("piddpm", appauthor=False)) / "lightfield"
    path = folder / f"{kind}-{hashlib.sha256(repr((FORMAT, key)).encode()).hexdigest()[:20]}.npz"
    with suppress(InputError, OSError):
        return read(path)
    made = make()
    with suppress(OSError):
        write(made, path)
    return made


def refuse_other(what: str, made_for: Any, wanted: Any) -> None:
    """Name the fields in which two dataclasses differ."""
    old, new = asdict(made_for), asdict(wanted)
    if differences := [f"{name} {old[name]:g}, not {new[name]:g}" for name in old if old[name] != new[name]]:
        raise InputError(f"The {what} was made for {'; '.join(differences)}. Make a new one.")
