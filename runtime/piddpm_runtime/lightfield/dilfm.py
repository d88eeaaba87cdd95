"""DiLFM (Zhang et al., 2021): a first estimate, and the detail that dictionaries add to it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from piddpm_runtime.arrays import Region
from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.dictionary import Dictionary
from piddpm_runtime.lightfield.estimate import clarity, first_estimate
from piddpm_runtime.methods.base import Layers, Method
from piddpm_runtime.physics.base import Physics
from piddpm_runtime.physics.light_field import LightFieldPhysics, WeightedProjector, cropped
from piddpm_runtime.run import Run


@dataclass(frozen=True)
class DiLFM(Method):
    """From the (N, Y, X) counts of a `LightFieldPhysics` to its volumes."""

    dictionary: Dictionary

    def __call__(self, counts: np.ndarray, physics: Physics, window: Region, run: Run) -> Layers:
        if not isinstance(physics, LightFieldPhysics):
            raise InputError("DiLFM takes only light fields. Choose another method.")
        operator = physics.operator(window, run.threads)
        estimates = first_estimate(counts, operator, self.dictionary.iterations, run)
        return {"image": self.refined(estimates, counts, operator)}

    def refined(self, estimates: np.ndarray, counts: np.ndarray, operator: WeightedProjector) -> np.ndarray:
        """First estimates with as much detail as their fit to the counts vouches for."""
        clarities = clarity(*(cropped(each, operator.projector.views) for each in (counts, operator(estimates))))
        return np.stack([self.dictionary.refine(*pair) for pair in zip(estimates, clarities.tolist(), strict=True)])

    def settings(self, physics: Physics) -> dict[str, Any]:
        return {"iterations": self.dictionary.iterations, **asdict(self.dictionary.coding)}
