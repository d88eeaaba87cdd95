"""TIFF with no more than its standard tags, and the series that tifffile finds in other flavours."""

import math

import numpy as np
from tifffile import RESUNIT, TIFF, TiffFile, TiffPage, TiffPageSeries

from piddpm_runtime.errors import InputError
from piddpm_runtime.io.readers import values
from piddpm_runtime.io.readers.access import cut_short
from piddpm_runtime.io.readers.stored import Index, StoredArray, check_size
from piddpm_runtime.io.readers.tiff import pages

AXES = {**{axis: axis for axis in "TZCSEQ"}, "I": "Q", **dict.fromkeys("RMAJK", "P")}
UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}


def read(tiff: TiffFile) -> list[StoredArray]:
    """An array for each series that is neither a thumbnail nor a mask."""
    # tifffile takes any image of half the size for a pyramid level. Only the page's own flag is trusted here.
    found = [level for series in tiff.series for level in series.levels]
    full = [series for series in found if not (series.keyframe.is_reduced or series.keyframe.is_subifd)]
    return [from_series(series) for series in full or found[:1] if not series.keyframe.is_mask]


def from_series(series: TiffPageSeries, labels: dict[str, str] = AXES) -> StoredArray:
    """A series as tifffile finds it. `labels` translates tifffile's axes."""
    key = series.keyframe
    separate, slices, height, width, interleaved = key.shaped
    check_size((height, width))
    y = series.axes.find("YX")
    before, after = series.shape[:y], series.shape[y + 2 :]
    if y < 0 or series.shape[y : y + 2] != (height, width) or math.prod(after) != interleaved:
        raise InputError(f"its axes {series.axes} are not stored as planes of Y and X.")
    count = math.prod(before) // (separate * slices)
    unlisted = series.is_truncated  # Planes follow the first with no pages of their own.
    if unlisted and key.dataoffsets[0] + series.nbytes > key.parent.filehandle.size:
        raise cut_short()
    if not unlisted and len(series) != count:
        raise cut_short("its planes") if len(series) < count else InputError("it has more planes than it describes.")
    pages.check_whole(_page(series, 0 if unlisted else count - 1))

    def read_plane(index: Index, rows: slice, columns: slice) -> np.ndarray:
        layer = int(np.ravel_multi_index(index[:y], before)) if before else 0
        sample = np.ravel_multi_index(index[y:], after) if after else 0
        number, layer = (0, layer) if unlisted else divmod(layer, separate * slices)
        return pages.read_window(_page(series, number), layer, rows, columns)[..., sample]

    axes = [labels.get(axis, TIFF.AXES_NAMES.get(axis, axis)) for axis in series.axes.replace("YX", "")]
    samples = pages.samples(key)
    sizes = [*before, *after]
    if axes[y:] == ["S"]:
        sizes[-1] = len(samples)
    return StoredArray(
        axes,
        sizes,
        (height, width),
        pages.pixel_type(key),
        read_plane,
        {"S": samples},
        series.name,
        pixel_um=pixel_size(key),
    )


def pixel_size(page: TiffPage, units: tuple[str, str] | None = None) -> tuple[float | None, float | None]:
    """Micrometres along Y and X. The resolution tags count pixels in a unit, by default the one that TIFF names."""
    y_unit, x_unit = units or (UNITS.get(page.resolutionunit),) * 2
    return _side(page, "YResolution", y_unit), _side(page, "XResolution", x_unit)


def _side(page: TiffPage, tag: str, unit: str | None) -> float | None:
    pixels, length = page.tags.valueof(tag, (0, 0))
    return values.pixel_from_resolution(pixels / length, unit) if length else None


def _page(series: TiffPageSeries, number: int) -> pages.Page:
    page = series[number]
    if page is None:
        raise cut_short("its planes")
    return page
