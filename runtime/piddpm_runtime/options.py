"""The choices that a user can make about a restoration."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from piddpm_runtime.errors import InputError
from piddpm_runtime.models.spec import ModelSpec, Sampling
from piddpm_runtime.optics.camera import Camera
from piddpm_runtime.parallel import usable_cores

METHODS = ("pi-ddpm", "richardson-lucy", "wiener")
PRESETS = ("live", "standard", "best")
DRAW_STEPS = 20  # The default when draws are asked for: a single step gives the mean, whatever the seed.
DRAW_GUIDANCE = 1.0  # The most by default. Over many steps, a pull that suits one lets in too much noise.
SMALLEST_TILE = 32
DIFFUSION_ONLY = ("preset", "model", "upscale", "uncertainty", "save_draws")


@dataclass(frozen=True)
class Options:
    """The keywords of `restore` and `Restorer`. None leaves the choice to the model, the image or the computer.

    Args:
        method: "pi-ddpm", "richardson-lucy" or "wiener".
        preset: "live" is the fastest, and "best" the nearest to the truth. "standard" lies between.
        model: An ONNX file from `piddpm export`, in place of the shipped model. A whole-sampler file brings its optics.
        upscale: 2 restores onto a grid twice as fine in Y and X.
        uncertainty: Also find each pixel's standard deviation.
        save_draws: Also keep each draw.
        iterations: Of Richardson-Lucy.
        steps: Of the reverse loop.
        samples: Draws to average.
        guidance: The strength of the pull toward the measured image.
        regulariser: "tv" or "l1".
        regulariser_weight: Its λ.
        seed: Of the sampling noise.
        gain: The camera's counts per photoelectron.
        offset: Its counts in the dark.
        read_noise: Its read noise in electrons.
        tile: The largest side of a tile, in pixels.
        device: "auto", "cpu", "cuda", "tensorrt", "directml" or "coreml".
        threads: The most cores to use.
    """

    method: str = "pi-ddpm"
    preset: str = "standard"
    model: str | Path | None = None
    upscale: int = 1
    uncertainty: bool = False
    save_draws: bool = False
    iterations: int = 30
    steps: int | None = None
    samples: int | None = None
    guidance: float | None = None
    regulariser: str | None = None
    regulariser_weight: float | None = None
    seed: int = 0
    gain: float | None = None
    offset: float | None = None
    read_noise: float | None = None
    tile: int = 512
    device: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"The method {self.method!r} is not known. Give one of {', '.join(METHODS)}.")
        if self.preset not in PRESETS:
            raise InputError(f"The preset {self.preset!r} is not known. Give one of {', '.join(PRESETS)}.")
        for name, least in {"iterations": 1, "seed": 0, "tile": SMALLEST_TILE, "threads": 1}.items():
            if getattr(self, name) is not None and getattr(self, name) < least:
                raise InputError(f"{name} must be at least {least}, not {getattr(self, name)}.")
        if self.upscale not in (1, 2):
            raise InputError(f"upscale must be 1 or 2, not {self.upscale}.")
        changed = [name for name in DIFFUSION_ONLY if getattr(self, name) != getattr(Options, name)]
        if self.method != "pi-ddpm" and (unused := [*self._chosen(Sampling), *changed]):
            raise InputError(f"{unused[0]} is an option of the pi-ddpm method, not of {self.method}.")
        if self.method != "richardson-lucy" and self.iterations != Options.iterations:
            raise InputError("iterations is an option of the richardson-lucy method. The reverse loop takes steps.")
        if self.model and self.preset != Options.preset:
            raise InputError("A preset chooses among the shipped models. Give either a preset or a model, not both.")
        if self.steps == 1 and (self.samples or 1) > 1:
            raise InputError("One step gives the mean, so every sample would be the same. Take more steps, such as 20.")
        if self.regulariser and self.regulariser_weight is None:
            raise InputError("A regulariser needs a weight. Try a regulariser weight of 0.005.")
        if self.read_noise is not None and (self.gain is None or self.offset is None):
            raise InputError("A read noise is in electrons, so it needs the camera's gain and offset too.")
        Sampling(**self._chosen(Sampling))  # Each refuses values that cannot be right.
        Camera(**self._chosen(Camera))

    @property
    def camera(self) -> dict[str, float]:
        """The fields of `Camera` that were given."""
        return self._chosen(Camera)

    def sampling(self, spec: ModelSpec) -> Sampling:
        """A model's defaults, changed by what the user chose."""
        sampling = spec.sampling
        if ((self.samples or 1) > 1 or self.save_draws) and sampling.steps == 1:
            sampling = replace(sampling, steps=DRAW_STEPS)
        if spec.sampling.steps == 1 < (self.steps or sampling.steps):
            sampling = replace(sampling, guidance=min(sampling.guidance, DRAW_GUIDANCE))
        sampling = replace(sampling, samples=1) if self.save_draws else sampling
        sampling = replace(sampling, **self._chosen(Sampling))
        spec.schedule.levels(sampling.steps)  # Refuses more steps than the model has.
        return sampling

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of what a restoration returns."""
        wanted = {"std": self.uncertainty, "spread": (self.samples or 1) > 1}
        return *self.objects, *(name for name in wanted if wanted[name])

    @property
    def objects(self) -> tuple[str, ...]:
        """The layers that show the object: the result, and each draw."""
        draws = (self.samples or 1) if self.save_draws else 0
        return "image", *(f"draw{number + 1}" for number in range(draws))

    @property
    def cores(self) -> int:
        """How many to use."""
        return self.threads or usable_cores()

    def _chosen(self, group: type) -> dict:
        return {item.name: value for item in fields(group) if (value := getattr(self, item.name)) is not None}
