"""OME-TIFF and OME-Zarr, written piece by piece."""
