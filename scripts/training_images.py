"""List the training images, or prepare them from their originals.

    python scripts/training_images.py list
    python scripts/training_images.py prepare ORIGINALS -o IMAGES

The facts are in training_images.tsv, beside this script. It does not record which plane and which crop of an original
was taken, but it has a digest of the pixels. So the planes and crops are tried in turn until one has that digest.
"""

import argparse
import csv
import hashlib
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import tifffile

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.files import atomic, refuse_existing
from piddpm_runtime.io.readers import open_image

TABLE = Path(__file__).with_suffix(".tsv")
BACKGROUND_QUANTILE = 0.005
PEAK = 4095  # 12 bits.
CROP_GRID = 16  # Pixels between the corners of the crops that are tried.


class Entry(NamedTuple):
    """A row of the table: one training image."""

    file: str  # Its first folder is its set.
    repository: str
    path: str
    commit: str
    licence: str
    credit: str
    binning: int  # In Y and X. With 1, the pixels keep their values.
    shape: tuple[int, ...]
    pixels_sha256: str

    @property
    def origin(self) -> str:
        """Where the original is."""
        return f"{self.path} in {self.repository} at {self.commit}"

    @property
    def preparation(self) -> str:
        """What is done to the original."""
        steps = f"binned {self.binning}x, background removed, 12 bits" if self.binning > 1 else "cropped"
        return f"{steps}, {' x '.join(map(str, self.shape))} pixels"


def read_table(table: Path) -> list[Entry]:
    """Every training image."""
    with table.open(encoding="utf-8", newline="") as file:
        rows: list[dict[str, Any]] = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        row.update(binning=int(row["binning"]), shape=tuple(map(int, row["shape"].split("x"))))
    return [Entry(**row) for row in rows]


def pixels_digest(pixels: np.ndarray) -> str:
    """Of the values alone, whatever their type."""
    return hashlib.sha256(pixels.astype("<f4").tobytes()).hexdigest()


def find_original(entry: Entry, files: Sequence[Path]) -> Path | None:
    """The file with the original's name. Of several, one that is also in the original's folders."""
    named = [file for file in files if file.name == PurePosixPath(entry.path).name]
    return max(named, key=lambda file: file.as_posix().endswith(entry.path), default=None)


def prepare(entry: Entry, original: Path) -> tuple[np.ndarray, bool]:
    """The image, and whether it is exactly the listed one. If no crop is, the likeliest is taken."""
    with open_image(original) as (scene, *_):
        pixels = whole(scene)
        channels = np.moveaxis(pixels, scene.axes.index("C"), 0) if "C" in scene.axes else pixels[None]
    likeliest = None
    for crop in _crops(channels.reshape(len(channels), -1, *pixels.shape[-2:]), entry):
        image = (_binned_to_12_bits(crop, entry.binning) if entry.binning > 1 else crop).reshape(entry.shape)
        if pixels_digest(image) == entry.pixels_sha256:
            return image, True
        if likeliest is None:
            likeliest = image
    if likeliest is None:
        raise InputError(f"{original} is too small for {entry.file}, which is {entry.preparation}.")
    return likeliest, False


def _crops(channels: np.ndarray, entry: Entry) -> Iterator[np.ndarray]:
    """Crops of (C, Z, Y, X). The first is the middle of the first planes of the channel that the name ends in."""
    depth, (height, width) = int(np.prod(entry.shape[:-2])), (entry.binning * side for side in entry.shape[-2:])
    named = re.search(r"_c(\d+)\.tif$", entry.file)
    order = sorted(range(len(channels)), key=lambda channel: not named or channel != int(named[1]))
    starts = (
        range(channels.shape[1] - depth + 1),
        _starts(channels.shape[2] - height),
        _starts(channels.shape[3] - width),
    )
    for channel, z, y, x in product(order, *starts):
        yield channels[channel, z : z + depth, y : y + height, x : x + width]


def _starts(spare: int) -> list[int]:
    return sorted(range(0, spare + 1, CROP_GRID), key=lambda start: abs(start - spare / 2))


def _binned_to_12_bits(stack: np.ndarray, binning: int) -> np.ndarray:
    depth, height, width = stack.shape
    binned = stack.reshape(depth, height // binning, binning, width // binning, binning).mean((2, 4), np.float64)
    light = np.maximum(binned - np.quantile(binned, BACKGROUND_QUANTILE), 0)
    return np.round(light / (light.max() or 1) * PEAK).astype(np.uint16)


def _list(entries: list[Entry], options: argparse.Namespace) -> None:
    for entry in entries:
        print(entry.file)
        for fact in ("origin", "licence", "credit", "preparation"):
            print(f"  {fact + ':':13}{getattr(entry, fact)}")


def _prepare_all(entries: list[Entry], options: argparse.Namespace) -> None:
    if not options.originals.is_dir():
        raise InputError(f"The folder {options.originals} does not exist.")
    files = sorted(file for file in options.originals.rglob("*") if file.is_file())
    originals = {entry: file for entry in entries if (file := find_original(entry, files))}
    missing = dict.fromkeys(entry.origin for entry in entries if entry not in originals)
    for origin in missing:
        print(f"Missing: {origin}")
    if missing and not (options.skip_missing and originals):
        raise InputError(f"{options.originals} lacks the originals listed above. Add them, or pass --skip-missing.")
    for entry in originals:
        refuse_existing(options.output / entry.file, options.overwrite)
    images = {entry: prepare(entry, file) for entry, file in originals.items()}
    for entry, (image, exact) in images.items():
        with atomic(options.output / entry.file) as partial:
            tifffile.imwrite(partial, image, photometric="minisblack", metadata={"axes": "ZYX"[-image.ndim :]})
        if not exact:
            print(f"Not identical to the listed image: {entry.file}")
    identical = sum(exact for _, exact in images.values())
    print(f"Wrote {len(images)} of {len(entries)} images in {options.output}. Identical to those listed: {identical}.")


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    listing = commands.add_parser("list", help="print each image's origin, licence, credit and preparation")
    listing.set_defaults(run=_list)
    preparing = commands.add_parser("prepare", help="make the images from a folder of originals")
    preparing.add_argument("originals", type=Path, help="searched, with its subfolders, for the originals' names")
    preparing.add_argument("-o", "--output", type=Path, required=True, help="gets a folder for each set")
    preparing.add_argument("--skip-missing", action="store_true", help="prepare those whose originals are there")
    preparing.add_argument("--overwrite", action="store_true", help="replace existing files")
    preparing.set_defaults(run=_prepare_all)
    for command in (listing, preparing):
        command.add_argument("--set", choices=["2d", "3d", "more"], help="only this set")
        command.add_argument("--table", type=Path, default=TABLE, help="another list of images")
    options = parser.parse_args(arguments)
    try:
        entries = [entry for entry in read_table(options.table) if options.set in (None, entry.file.split("/")[0])]
        options.run(entries, options)
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
