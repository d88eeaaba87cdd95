"""Recording the runtime's own numpy code as an ONNX graph.

numpy hands any call on a `Traced` array back to that array, which adds a node instead of computing. Lengths are
traced too, so one graph serves every size. torch's exporter cannot do that for code which builds matrices from a
length, and it would choose operators that GPU providers lack.
"""

from piddpm_export.tracing import complex_numbers, functions
from piddpm_export.tracing.graph import OPSET, Graph
from piddpm_export.tracing.traced import Traced, traced

__all__ = ["OPSET", "Graph", "Traced", "complex_numbers", "functions", "traced"]
