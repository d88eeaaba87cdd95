"""TIFF, and the formats that are built on it."""

from contextlib import ExitStack
from pathlib import Path

from piddpm_runtime.io.readers.stored import StoredArray
from piddpm_runtime.io.readers.tiff import imagej, lsm, micromanager, ome, plain
from piddpm_runtime.io.readers.tiff.files import TiffFiles


def read(path: Path, handles: ExitStack) -> list[StoredArray]:
    """The arrays of a TIFF, by the conventions of whichever program wrote it."""
    files = TiffFiles(path)
    handles.callback(files.close)
    tiff = files.main
    if micromanager.holds_dataset(tiff):
        return micromanager.read(files)
    if tiff.is_ome:
        return ome.read(files)
    if tiff.is_lsm:
        return [lsm.read(tiff)]
    if tiff.is_imagej:
        return [imagej.read(tiff)]
    return plain.read(tiff)
