"""Turn a checkpoint or a shipped model into one checked, self-describing file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from piddpm_export.model_zoo import export_bioimageio
    from piddpm_export.onnx_file import export
    from piddpm_export.whole_sampler import export_whole_sampler

__all__ = ["export", "export_bioimageio", "export_whole_sampler"]

# Only the first needs torch, and only the second bioimageio.
_ON_FIRST_USE = {"export": "onnx_file", "export_bioimageio": "model_zoo", "export_whole_sampler": "whole_sampler"}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
