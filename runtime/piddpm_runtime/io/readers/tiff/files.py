"""The open TIFF files of one dataset."""

import struct
from pathlib import Path

from tifffile import TiffFile, TiffPage

from piddpm_runtime.io.readers.access import cut_short

MAX_OPEN = 64  # A set may have thousands of files, and macOS allows 256 handles.


class TiffFiles:
    """`main` is the file that was asked for. The others of its set are opened as they are needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.main = _open_whole(path)
        self._others: dict[Path, TiffFile] = {}

    def __getitem__(self, path: Path) -> TiffFile:
        if path == self.path:
            return self.main
        if path not in self._others:
            if len(self._others) == MAX_OPEN:
                self._others.pop(next(iter(self._others))).close()
            self._others[path] = _open_whole(path)
        return self._others[path]

    def page(self, path: Path, number: int) -> TiffPage:
        """A page of any file of the set, counted from 0."""
        pages = self[path].pages
        if not 0 <= number < len(pages):
            raise cut_short(f"the planes of {path.name}")
        return pages.get(number, cache=False).aspage()

    def close(self) -> None:
        """Close every file that is open."""
        for tiff in (self.main, *self._others.values()):
            tiff.close()


def _open_whole(path: Path) -> TiffFile:
    tiff = TiffFile(path)
    if not _pages_are_whole(tiff):
        tiff.close()
        raise cut_short(f"the planes of {path.name}")
    return tiff


def _pages_are_whole(tiff: TiffFile) -> bool:
    """Whether the chain of pages ends in a zero. tifffile stops at a broken link and carries on."""
    if not tiff.pages:
        return False
    if tiff.is_scanimage:  # Its older files outgrow their own offsets.
        return True
    size = struct.calcsize(tiff.tiff.offsetformat)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(size) == bytes(size)
