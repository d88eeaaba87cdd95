"""The models that ship with piddpm, and which of them restores what."""

from functools import cache
from pathlib import Path

from piddpm_runtime.errors import InputError

SHIPPED = Path(__file__).parent


def shipped_for(preset: str, axes: str, upscale: int, blind: bool) -> str:
    """The name of the model for frames with these axes. Where a preset has none of its own, "standard" serves."""
    kind = "-3d" if "Z" in axes else "-2x" if upscale == 2 else "-blind" if blind else ""
    return preset + kind if is_shipped(preset + kind) else f"standard{kind}"


def model_path(model: str | Path) -> Path:
    """A model file, given by its path or by the name of a shipped one."""
    if is_shipped(model):
        return shipped()[str(model)]
    if not Path(model).is_file():
        raise InputError(f"The model {model} does not exist. Give an ONNX file, or one of {', '.join(shipped())}.")
    return Path(model)


def is_shipped(model: str | Path) -> bool:
    """Whether this is the name of a shipped model."""
    return str(model) in shipped()


@cache
def shipped() -> dict[str, Path]:
    """Each shipped model's file, by its name."""
    return {file.stem: file for file in sorted(SHIPPED.glob("*.onnx"))}
