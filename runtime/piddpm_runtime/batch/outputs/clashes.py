"""Refusing, before any work is done, to write where something would be lost."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from piddpm_runtime.batch.outputs.records import is_made_by
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import refuse_existing, remove_partials


def claim(outputs: Sequence[Path], inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Refuse outputs that clash, that exist or that cannot be made. Then delete what a killed run left of them."""
    refuse_clashes(outputs, inputs)
    for path in outputs:
        refuse_existing(path, overwrite)
        if blocking := [folder for folder in path.parents if folder.is_file()]:
            raise InputError(f"{blocking[0]} is a file, not a folder.")
    remove_partials(outputs)


def refuse_clashes(outputs: Sequence[Path], inputs: Iterable[Path | None]) -> None:
    """No output may be an input, lie inside one, or be another output. An input that is None was not given."""
    sources = {_spelling(source.resolve()): source for source in inputs if source}
    places = [path.resolve() for path in outputs]
    counts = Counter(map(_spelling, places))
    for path, place in zip(outputs, places, strict=True):
        if path.exists() and _spelling(place) in sources:
            raise InputError(f"The result {path} would replace an input. Give another folder or name.")
        if around := [sources[folder] for folder in map(_spelling, place.parents) if folder in sources]:
            raise InputError(f"The result {path} would lie inside an input, {around[0]}. Give another folder.")
        if counts[_spelling(place)] > 1:
            raise InputError(f"Two inputs would share the result {path}. Give each its own folder.")


def refuse_others(outputs: Sequence[Path], fingerprint: str, orphans: Sequence[Path], overwrite: bool) -> None:
    """Refuse to replace files that were made with another fingerprint, or to leave their `orphans` behind."""
    for path in outputs:
        if not is_made_by(path, fingerprint):
            refuse_existing(path, overwrite)
    if orphans and not overwrite:
        raise InputError(f"{orphans[0]} belongs to an earlier result. Choose another name, or pass --overwrite.")


def _spelling(path: Path) -> str:
    """Many disks do not tell upper case from lower."""
    return str(path).casefold()
