"""Advice for a format whose library is absent. pyproject.toml leaves one out wherever it has no wheel."""

NO_WHEEL = {
    "pylibCZIrw": (
        "CZI needs pylibCZIrw, which has no wheel for Python 3.14, Intel Macs or Windows on ARM. "
        "Use Python 3.13 or another computer, or export the image from ZEN as OME-TIFF."
    ),
    "zarr": "OME-Zarr needs zarr, whose codecs have no wheels for Windows on ARM. Use OME-TIFF, or an x64 Python.",
}


def advice(error: ImportError) -> str:
    """What to tell the user when a format's library does not load."""
    other = f"the library for its format does not load ({error}). Install it, or export the image as OME-TIFF."
    return NO_WHEEL.get((error.name or "").partition(".")[0], other)
