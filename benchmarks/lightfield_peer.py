"""pyolaf, set up for the same optics and voxels."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pyolaf import aliasing, geometry, lf, project
from scipy import fft, signal

from piddpm_runtime.lightfield import Optics, Voxels

LANCZOS_LOBES = 4


def quietly(function: Any, *arguments: object) -> Any:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return function(*arguments)


class Pyolaf:
    """Its volumes are (Y, X, Z). It needs odd numbers of pixels and voxels a lenslet, and rounds even ones up."""

    def __init__(self, optics: Optics, voxels: Voxels, lenslets: int) -> None:
        settings = {
            "gridType": "reg",
            "focus": "single",
            "plenoptic": 1,
            "uLensMask": 1,
            "M": optics.magnification,
            "NA": optics.na,
            "n": optics.medium_index,
            "WaveLength": optics.emission_nm / 1000,
            "ftl": 200_000,
            "fm": optics.lenslet_focal_um,
            "lensPitch": optics.lenslet_pitch_um,
            "pixelPitch": optics.lenslet_pitch_um / optics.views,
            "tube2mla": 0,
            "mla2sensor": 0,
        }
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "camera.yaml").write_text(yaml.safe_dump(settings))
            self.camera = geometry.LFM_setCameraParams(Path(folder, "camera.yaml"), optics.views)
        self.pixels, self.voxels = (np.full(2, lenslets * fine) for fine in (optics.views, voxels.per_lenslet))
        depths = [voxels.first_um, voxels.last_um], voxels.step_um, voxels.per_lenslet
        self.centres, self.resolution, *_ = quietly(
            geometry.LFM_computeGeometryParameters, self.camera, np.array([]), *depths, False, self.pixels
        )

    def compute_psf(self) -> None:
        self.forward, self.backward = quietly(
            lf.LFM_computeLFMatrixOperators, self.camera, self.resolution, self.centres
        )

    def project_both_ways(self, volume: np.ndarray) -> None:
        grid = self.centres, self.resolution
        frame = quietly(project.LFM_forwardProject, self.forward, volume, *grid, self.pixels, "quarter")
        quietly(project.LFM_backwardProject, self.backward, frame, *grid, self.voxels, "quarter")

    def anti_aliasing(self) -> Any:
        """Its Lanczos filter for each depth, as a function of a (Z, Y, X) volume."""
        widths = aliasing.LFM_computeDepthAdaptiveWidth(self.camera, self.resolution)
        side = 6 * widths.max() + 1
        spectra = aliasing.lanczosfft(np.array([side, side, len(widths)]), widths, LANCZOS_LOBES)
        kernels = fft.ifft2(np.moveaxis(spectra, -1, 0)).real.astype(np.float32)
        return lambda volume: np.abs(signal.fftconvolve(volume, kernels, "same", axes=(1, 2)))
