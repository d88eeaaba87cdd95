"""What the user asked for, and the files that will hold the answer."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from piddpm_runtime.errors import InputError
from piddpm_runtime.files.given import Given
from piddpm_runtime.files.psf_files import read_psf
from piddpm_runtime.io.files import image_name
from piddpm_runtime.options import Options

TIFF_SUFFIXES = (".tif", ".tiff")
SPEED_OPTIONS = ("threads", "device", "tile")  # They do not change what a result is.


@dataclass(frozen=True)
class Request:
    """The same for every file of a batch.

    Args:
        options: How to restore.
        given: Optics that beat the files' own.
        axes: The meaning of each axis, in place of the file's.
        channels: The channels to restore, from 0. The result holds only these.
        dtype: "float32" or "uint16".
        overwrite: Replace files that hold something else.
    """

    options: Options = field(default_factory=Options)
    given: Given = field(default_factory=dict)
    axes: str | None = None
    channels: tuple[int, ...] | None = None
    dtype: str = "float32"
    overwrite: bool = False

    def check(self) -> None:
        """Refuse what would fail for every file."""
        if self.options.method == "pi-ddpm":
            self.options.sampling(self.options.loaded_model().spec)
        for path in self.given.get("psf", ()):
            read_psf(path, None, None)

    def chosen_channels(self, count: int) -> list[int]:
        chosen = list(dict.fromkeys(self.channels or range(count)))
        if not all(0 <= index < count for index in chosen):
            raise InputError(f"--channels counts from 0, and the image has {count} channel(s).")
        return chosen

    def fingerprint(self, sources: list[Path]) -> str:
        """Equal for two runs only if their inputs and all that shapes the result are equal."""
        options = {name: value for name, value in asdict(self.options).items() if name not in SPEED_OPTIONS}
        if self.options.method == "pi-ddpm":
            options["model"] = self.options.loaded_model().sha256
        given = self.given | {"psf": tuple(map(_digest, self.given.get("psf", ())))}
        parts = [list(map(_digest, sources)), options, given, self.axes, self.channels, self.dtype]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def layer_path(result: Path, layer: str) -> Path:
    """`cell.ome.tif` holds the layer "image", and `cell.std.ome.tif` the layer "std"."""
    name = image_name(result)
    return result if layer == "image" else result.with_name(f"{name}.{layer}{result.name.removeprefix(name)}")


def _digest(path: Path) -> str:
    if path.is_dir():  # A store may be too large to read twice.
        listing = [
            (str(f.relative_to(path)), f.stat().st_size, f.stat().st_mtime_ns) for f in path.rglob("*") if f.is_file()
        ]
        return hashlib.sha256(json.dumps(sorted(listing)).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
