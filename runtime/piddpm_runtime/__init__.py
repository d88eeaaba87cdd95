"""Restore fluorescence micrographs without PyTorch.

>>> import numpy as np
>>> from piddpm_runtime import Microscope, restore
>>> scope = Microscope(na=1.4, emission_nm=520, pixel_um=0.065)
>>> restore(np.full((32, 32), 100), scope).dtype
dtype('float32')
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from piddpm_runtime.errors import Cancelled, InputError
from piddpm_runtime.optics.microscope import Microscope

if TYPE_CHECKING:
    from piddpm_runtime.batch.watching import watch
    from piddpm_runtime.optics.camera import Camera
    from piddpm_runtime.optics.psf import psf
    from piddpm_runtime.physics.simulation import simulate
    from piddpm_runtime.restorer import Restorer, restore

__version__ = "0.3.0.dev0"
__all__ = ["Camera", "Cancelled", "InputError", "Microscope", "Restorer", "psf", "restore", "simulate", "watch"]

# These need numpy, scipy and onnxruntime, which `piddpm --help` should not wait for.
_ON_FIRST_USE = {
    "Camera": "optics.camera",
    "psf": "optics.psf",
    "Restorer": "restorer",
    "restore": "restorer",
    "simulate": "physics.simulation",
    "watch": "batch.watching",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
