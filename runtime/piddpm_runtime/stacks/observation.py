"""What the network is shown of one slice of a stack."""

import numpy as np

from piddpm_runtime.arrays import TINY, Array, namespace
from piddpm_runtime.diffusion.observation import SCALE_REACH, Observation, smoothing
from piddpm_runtime.optics.bases import CosineBasis
from piddpm_runtime.optics.calibration import Calibration
from piddpm_runtime.stacks.blur import BEYOND
from piddpm_runtime.stacks.solver import Solution

SLICES = 2 * BEYOND + 1
STACK_FEATURES = 11


def neighbourhood(stack: np.ndarray, solution: Solution, z: int, region: tuple[slice, ...] = ()) -> np.ndarray:
    """(10, Y, X): the slice's image and proposal, then three slices of the linear estimate and five of the sparse."""
    middle = z + BEYOND
    parts = stack[z : z + 1], solution.proposal[middle : middle + 1], solution.linear[middle - 1 : middle + 2]
    return np.concatenate([part[:, *region] for part in (*parts, solution.sparse[z : z + SLICES])])


def observe_slice(
    planes: Array, calibration: Calibration, noise_gain: Array, optics: Array, basis: CosineBasis
) -> Observation:
    """Prepare neighbourhoods, (N, 10, Y, X). The local unit is the light that the estimates put near each pixel."""
    xp, smooth = namespace(planes), smoothing(basis.frequency_squared, SCALE_REACH)
    image, linear, sparse = planes[:, :1] - calibration.floor, planes[:, 3:4], planes[:, 7:8]
    level = basis.filter(image, smooth)
    sigma = calibration.sigma(level)
    nearby = sparse + 0.3 * (planes[:, 6:7] + planes[:, 8:9]) + 0.3 * xp.abs(linear)
    scale = xp.abs(basis.filter(nearby, smooth)) + 0.5 * noise_gain * sigma + TINY
    features = [
        xp.tanh(noise_gain * (image - level) / (8 * scale)) * 2,
        xp.log(noise_gain * sigma / scale + 0.01) + 1,
        planes[:, 1:] / scale,
    ]
    return Observation(image, 0.0, 0.0, 0.0, scale, sigma, xp.concat(features, axis=1), optics)
