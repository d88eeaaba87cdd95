"""Volumes from the frames of a light-field microscope, by DiLFM (Zhang et al., 2021) or Richardson-Lucy."""

from piddpm_runtime.lightfield.activity import Activity, Cells, find_cells, summarize, traces
from piddpm_runtime.lightfield.calibrating import calibrate
from piddpm_runtime.lightfield.calibration import Calibration
from piddpm_runtime.lightfield.dictionary import Coding, Dictionary
from piddpm_runtime.lightfield.optics import Optics, Voxels
from piddpm_runtime.lightfield.projection import projector
from piddpm_runtime.lightfield.reconstructor import Reconstructor
from piddpm_runtime.lightfield.training import train
from piddpm_runtime.physics.projector import Projector

__all__ = [
    "Activity",
    "Calibration",
    "Cells",
    "Coding",
    "Dictionary",
    "Optics",
    "Projector",
    "Reconstructor",
    "Voxels",
    "calibrate",
    "find_cells",
    "projector",
    "summarize",
    "traces",
    "train",
]
