"""What the files in an output folder say about how they were made."""

import re
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from piddpm_runtime.batch.outputs.names import TIFF_SUFFIXES, layer_path, report_path
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import image_name
from piddpm_runtime.io.readers import open_image

REPORT_MARK = re.compile(rb'<meta name="piddpm-fingerprint" content="(\w+)">')
RESULT_ENDINGS = [f"{ome}{suffix}" for ome in ("", ".ome") for suffix in (*TIFF_SUFFIXES, ".zarr")]

Record = dict[str, Any]


def record_of(path: Path) -> Record:
    """The record in a result, a layer or a report. It is empty for any other file, and for none."""
    if path.suffix == ".html" and path.is_file():
        with path.open("rb") as file:
            mark = REPORT_MARK.search(file.read(1024))
        return {"layer": "report", "fingerprint": mark[1].decode()} if mark else {}
    try:
        with open_image(path) as scenes:
            record = scenes[0].record or {}
    except InputError:
        return {}
    return record if record.get("command") == "restore" else {}


def is_made_by(path: Path, fingerprint: str) -> bool:
    """Whether a file records this fingerprint."""
    return record_of(path).get("fingerprint") == fingerprint


def companions(result: Path) -> dict[Path, Record]:
    """The layers and the report that any run has left beside this result.

    A name is not enough: `cell.std.ome.tif` may be the user's file, or the result of `cell.std.tif`.
    """
    draws = max((c.get("settings", {}).get("samples") or 1 for c in record_of(result).get("channels", ())), default=1)
    numbers = takewhile(lambda number: number <= draws or layer_path(result, f"draw{number}").exists(), count(1))
    paths = {layer: layer_path(result, layer) for layer in ("std", "spread", *(f"draw{n}" for n in numbers))}
    records = {layer: record_of(path) for layer, path in (paths | {"report": report_path(result)}).items()}
    found = {path: records[layer] for layer, path in paths.items() if records[layer].get("layer") == layer}
    if records["report"] and not _is_anothers_report(result, records["report"]["fingerprint"]):
        found[report_path(result)] = records["report"]
    return found


def orphans_of(result: Path, fingerprint: str, written: Sequence[Path]) -> list[Path]:
    """What would be left beside a new result and the files `written` with it, though it describes another."""
    beside = companions(result).items()
    return [path for path, old in beside if old.get("fingerprint") != fingerprint and path not in written]


def _is_anothers_report(result: Path, fingerprint: str) -> bool:
    """`cell.tif` and `cell.zarr` both have their report in `cell.html`."""
    others = (result.with_name(image_name(result) + ending) for ending in RESULT_ENDINGS)
    return any(is_made_by(other, fingerprint) for other in others if other.name.casefold() != result.name.casefold())
