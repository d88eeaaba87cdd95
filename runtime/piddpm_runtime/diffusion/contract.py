"""The contract between a trained network and the loop that runs it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from math import inf
from typing import Any, Literal, Self, TypeAlias

from piddpm_runtime.arrays import Array
from piddpm_runtime.diffusion.guidance import REGULARISERS
from piddpm_runtime.diffusion.schedule import Schedule
from piddpm_runtime.errors import InputError

FORMAT_VERSION = 1
OPTIONAL = ("widens_band", "solver_iterations")  # Fields that a file of this version may lack.
INPUTS = ("state", "features", "alpha_bar", "optics")
OUTPUTS = ("prediction", "log_variance")

# Takes INPUTS, shaped (N, 1, Y, X), (N, C, Y, X), (N,) and (N, K). Returns OUTPUTS, each shaped like the state,
# whose grid is `upscale` times finer than the features'.
Network: TypeAlias = Callable[[Array, Array, Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Sampling:
    """How to run the reverse loop.

    Args:
        steps: Network passes for each draw.
        samples: Draws to average.
        guidance: The strength of the pull toward the measured image. 0 turns it off.
        regulariser: R in the step −λ∇R, "l1" or "tv".
        regulariser_weight: λ, in units of the local contrast. 0 turns it off.
    """

    steps: int = 1
    samples: int = 1
    guidance: float = 1.0
    regulariser: str = "tv"
    regulariser_weight: float = 0.0

    def __post_init__(self) -> None:
        if self.steps < 1 or self.samples < 1:
            raise InputError("The numbers of steps and of samples must each be at least 1.")
        if not (0 <= self.guidance < inf and 0 <= self.regulariser_weight < inf):
            raise InputError("The guidance and the regulariser's weight must each be 0 or more.")
        if self.regulariser not in REGULARISERS:
            raise InputError(f"The regulariser {self.regulariser!r} is not known. Give {' or '.join(REGULARISERS)}.")


@dataclass(frozen=True)
class ModelSpec:
    """What a model file says about itself. Each field is one JSON value in the ONNX `metadata_props`."""

    predicts: Literal["clean", "noise"]
    wiener_levels: tuple[float, ...]  # The physics inputs. A model with none needs no PSF.
    schedule: Schedule
    sampling: Sampling  # Its defaults.
    halo: int  # Pixels of context that a tile needs on each side.
    stride: int  # Tiles must start at multiples of this to match one another.
    learned_nu: float = 0.0  # ν of the physics gradient that a noise prediction includes.
    norm: int = 2  # Its m.
    slices: int = 1
    upscale: int = 1
    widens_band: bool = False  # Whether to narrow the PSF for an image that has detail past the stated cutoff.
    solver_iterations: int = 9  # On a stack, before the network sees it.
    normalisation: str = "local-contrast"
    trained_for: dict[str, Any] = field(default_factory=dict)  # The ranges of optics and light.
    network: dict[str, Any] = field(default_factory=dict)  # What torch needs to rebuild it.

    def to_metadata(self) -> dict[str, str]:
        values = {"format_version": FORMAT_VERSION} | asdict(self)
        return {f"piddpm.{name}": json.dumps(value) for name, value in values.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: str) -> Self:
        """`source` names the file in errors."""
        version = metadata.get("piddpm.format_version")
        if version is None:
            raise InputError(f"{source} is not a piddpm model. Make one with `piddpm export`.")
        if version != str(FORMAT_VERSION):
            raise InputError(f"{source} has model format {version}, which this release cannot read. Upgrade piddpm.")
        try:
            names = [
                item.name for item in fields(cls) if item.name not in OPTIONAL or f"piddpm.{item.name}" in metadata
            ]
            values = {name: json.loads(metadata[f"piddpm.{name}"]) for name in names}
            parts = {"schedule": Schedule(**values["schedule"]), "sampling": Sampling(**values["sampling"])}
            values.update(parts, wiener_levels=tuple(values["wiener_levels"]))
            spec = cls(**values)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source} has a damaged description ({error!r}). Export it again.") from error
        if (spec.slices, spec.upscale) not in ((1, 1), (1, 2), (5, 1)) or spec.normalisation != cls.normalisation:
            raise InputError(f"{source} needs slices, upscaling or units that this release lacks. Upgrade piddpm.")
        return spec
