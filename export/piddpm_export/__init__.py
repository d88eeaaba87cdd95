"""Turn a training checkpoint into one checked, self-describing ONNX file."""

from piddpm_export.onnx_file import export

__all__ = ["export"]
