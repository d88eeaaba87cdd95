"""What results, and the files beside them, are called."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import image_name
from piddpm_runtime.io.readers import is_image

TIFF_SUFFIXES = (".tif", ".tiff")
OTHER_PICTURES = (".jpg", ".jpeg", ".bmp", ".gif", ".h5", ".npy")


def result_paths(images: Sequence[tuple[Path, Path]], output: Path) -> dict[Path, Path]:
    """Each image's own result: `output` itself, or NAME.ome.tif in it. Each image comes with the subfolder to use."""
    if names_a_file(output):
        if output.suffix.lower() not in TIFF_SUFFIXES and not is_store(output):
            raise InputError(
                f"Results are OME-TIFF or OME-Zarr, so {output} must end in .tif or .zarr, or be a folder."
            )
        if len(images) > 1:
            raise InputError(f"There are {len(images)} images, but {output} is one file. Give a folder.")
        return {file: output for file, _ in images}
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give a folder, or a name that ends in .tif.")

    # Where plain names clash, the format is added to them, and then the folder.
    names = {file: folder / image_name(file) for file, folder in images}
    for longer in (lambda file: file.name.replace(".", "_"), lambda file: f"{file.resolve().parent.name}_{file.name}"):
        counts = Counter(str(name).casefold() for name in names.values())
        names |= {
            file: name.with_name(longer(file)) for file, name in names.items() if counts[str(name).casefold()] > 1
        }
    return {file: output / name.with_name(f"{name.name}.ome.tif") for file, name in names.items()}


def names_a_file(output: Path) -> bool:
    """Whether the user meant one file by this name, and not a folder."""
    return is_image(output) or output.suffix.lower() in OTHER_PICTURES


def require_suffix(path: Path, suffixes: Sequence[str]) -> None:
    """Refuse a name that does not suit the only format that a command writes."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {suffixes[0]}, which is what this command writes.")


def layer_path(result: Path, layer: str) -> Path:
    """`cell.ome.tif` holds the layer "image", and `cell.std.ome.tif` the layer "std"."""
    name = image_name(result)
    return result if layer == "image" else result.with_name(f"{name}.{layer}{result.name.removeprefix(name)}")


def picture_path(result: Path, kind: str) -> Path:
    """`cell.depth.png` is the picture of the kind "depth" for `cell.ome.tif`."""
    return result.with_name(f"{image_name(result)}.{kind}.png")


def report_path(result: Path) -> Path:
    """`cell.html` is the report on `cell.ome.tif`."""
    return result.with_name(f"{image_name(result)}.html")


def is_store(path: Path) -> bool:
    """Whether the name is that of a Zarr store."""
    return path.suffix.lower() == ".zarr"
