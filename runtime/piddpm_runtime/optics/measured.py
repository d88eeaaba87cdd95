"""PSFs that come as arrays or files."""

from pathlib import Path

import numpy as np
import tifffile

from piddpm_runtime.errors import InputError


def read_psf(path: Path) -> np.ndarray:
    k = tifffile.imread(path).astype(np.float32)
    return k / k.sum()
