"""Whether a stored result answers a request, and whether this release would still give its pixels."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from piddpm_runtime.models.catalogue import is_shipped, model_path

# Raise this whenever the same input, options and weights give other pixels, as when a default changes.
# Results of 0.2.0 record none.
PIXELS_REVISION = 2

# 0.2.0 hashed each of these, chosen or not. They are fixed by the results that it wrote.
DEFAULTS_OF_0_2 = {
    **dict.fromkeys(["model", "steps", "samples", "guidance", "regulariser", "regulariser_weight"]),
    **dict.fromkeys(["gain", "offset", "read_noise"]),
    **{"method": "pi-ddpm", "upscale": 1, "save_draws": False, "iterations": 30, "seed": 0},
}


@dataclass(frozen=True)
class Fingerprint:
    """Of some inputs, and all that the user chose for them. It is known before any model is picked."""

    request: str
    request_in_0_2: str  # The "fingerprint" that 0.2.0 recorded for the same.

    @classmethod
    def of(
        cls, inputs: list[str], options: Mapping[str, Any], given: Mapping[str, Any], choices: Mapping[str, Any]
    ) -> "Fingerprint":
        """`options` and `choices` hold only what differs from the default, so that a new one changes nothing."""
        earlier = [choices.get("axes"), choices.get("channels"), choices.get("dtype", "float32")]
        return cls(
            _sha256([inputs, options, given, choices]),
            _sha256([inputs, {**DEFAULTS_OF_0_2, **options}, {"psf": (), **given}, *earlier]),
        )

    def matches(self, record: Mapping[str, Any]) -> bool:
        """Whether a result was made from these inputs and choices, by any release and weights."""
        return record.get("request") == self.request or record.get("fingerprint") == self.request_in_0_2

    def record(self, shipped_used: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        """What a result records, given the settings of each channel that a shipped model restored."""
        weights = {Path(used["model"]).stem: used["model_sha256"] for used in shipped_used}
        parts = {"request": self.request, "revision": PIXELS_REVISION, "weights": weights}
        return {"fingerprint": _sha256(parts), **parts}


def why_stale(record: Mapping[str, Any]) -> str | None:
    """Why the same request would now give other pixels than this result's, if it would."""
    if record.get("revision") != PIXELS_REVISION:
        return "made by another release"
    for name, digest in record["weights"].items():
        if not is_shipped(name) or _shipped_digest(model_path(name)) != digest:
            return f"made with other weights of the model {name}"
    return None


def digest_of(path: Path) -> str:
    """The SHA-256 of a file's bytes, or of the names, sizes and times of a store's files."""
    if path.is_dir():  # A store may be too large to read twice.
        listing = [
            (str(f.relative_to(path)), f.stat().st_size, f.stat().st_mtime_ns) for f in path.rglob("*") if f.is_file()
        ]
        return _sha256(sorted(listing))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_shipped_digest = cache(digest_of)


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
