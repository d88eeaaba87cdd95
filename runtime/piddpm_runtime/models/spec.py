"""The contract between a trained network and the loop that runs it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from math import inf
from typing import Any, Literal, Self, TypeAlias

from piddpm_runtime.arrays import Array
from piddpm_runtime.errors import InputError
from piddpm_runtime.models.schedule import Schedule

FORMAT_VERSION = 2
REGULARISERS = ("l1", "tv")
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
    conditioning: dict[str, Any]  # What the network is shown: the name, the channels and the settings.
    schedule: Schedule
    sampling: Sampling  # Its defaults.
    halo: int  # Pixels of context that a tile needs on each side.
    stride: int  # Tiles must start at multiples of this to match one another.
    learned_nu: float = 0.0  # ν of the physics gradient that a noise prediction includes.
    norm: int = 2  # Its m.
    upscale: int = 1
    widens_band: bool = False  # Whether to narrow the PSF for an image that has detail past the stated cutoff.
    transposed_view: bool = False  # Whether the one-step result is the mean of the image's and its transpose's.
    # The network learns the mean absolute error, as a Gaussian's σ. Real errors have longer tails.
    std_scale: float = 1.36
    # Its errors span a few pixels, so white noise in a draw needs this many times their variance to stand in for them.
    step_variance: float = 3.5
    trained_for: dict[str, Any] = field(default_factory=dict)  # The ranges of optics and light.
    network: dict[str, Any] = field(default_factory=dict)  # What torch needs to rebuild it.

    def to_metadata(self) -> dict[str, str]:
        """As a model file or a checkpoint holds it."""
        values = {"format_version": FORMAT_VERSION} | asdict(self)
        return {f"piddpm.{name}": json.dumps(value) for name, value in values.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: str) -> Self:
        """`source` names the file in errors."""
        version = metadata.get("piddpm.format_version")
        if version is None:
            raise InputError(f"{source} is not a piddpm model. Make one with `piddpm export`.")
        if version not in ("1", str(FORMAT_VERSION)):
            raise InputError(f"{source} has model format {version}, which this release cannot read. Upgrade piddpm.")
        try:
            values = {
                key.removeprefix("piddpm."): json.loads(text)
                for key, text in metadata.items()
                if key.startswith("piddpm.")
            }
            values = _from_format_1(values) if version == "1" else values
            values = {item.name: values[item.name] for item in fields(cls)}
            parts: Any = {"schedule": Schedule(**values["schedule"]), "sampling": Sampling(**values["sampling"])}
            return cls(**values | parts)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source} has a damaged description ({error!r}). Export it again.") from error


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Format 1 implied its conditioning and its constants."""
    implied = {"std_scale": 1.36, "step_variance": 3.5, "transposed_view": values["upscale"] > 1}
    implied["conditioning"] = {"name": "wiener", "levels": values["wiener_levels"]}
    if values["slices"] > 1:
        iterations = values.get("solver_iterations", 9)
        implied["conditioning"] = {"name": "stack", "solver_iterations": iterations, "background_error": 0.08}
        implied["sampling"] = values["sampling"] | {"guidance": 0.0}  # Its stacks were never guided.
    return {"widens_band": False} | values | implied
