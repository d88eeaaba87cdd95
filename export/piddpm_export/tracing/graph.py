"""An ONNX graph that grows node by node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 10  # onnxruntime has read these since 1.18.

Shape = Sequence[int | str | None]


class Graph:
    """Values are known by their names. Asking for the same node or constant twice gives the first one again."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._made: dict[tuple, list[str]] = {}

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> list[str]:
        """Add an operator, and return the names of its outputs."""
        return self._node(operator, inputs, outputs, [helper.make_attribute(*item) for item in attributes.items()])

    def constant(self, values: np.ndarray) -> str:
        """Add an array, and return its name."""
        name = f"c{len(self._constants)}"
        name = self._made.setdefault((values.dtype, values.shape, values.tobytes()), [name])[0]
        self._constants.setdefault(name, values.copy())
        return name

    def call(self, other: onnx.GraphProto, inputs: Mapping[str, str]) -> list[str]:
        """Copy another graph in, and return its outputs. All copies share their weights."""
        names = {item.name: self.constant(numpy_helper.to_array(item)) for item in other.initializer}
        names |= {"": "", **inputs}  # An empty name leaves out an optional input.
        for node in other.node:
            made = self._node(node.op_type, [names[name] for name in node.input], len(node.output), node.attribute)
            names.update(zip(node.output, made, strict=True))
        return [names[item.name] for item in other.output]

    def model(
        self,
        inputs: Mapping[str, Shape],
        outputs: Mapping[str, tuple[str, Shape]],
        defaults: Mapping[str, np.ndarray] | None = None,
    ) -> onnx.ModelProto:
        """All that the outputs need. Each is float32, and is given as the name of its value and its shape."""
        nodes = [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
        needed = {value for value, _ in outputs.values()}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = {name: values for name, values in self._constants.items() if name in needed} | dict(defaults or {})
        graph = helper.make_graph(
            nodes[::-1],
            "piddpm",
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
                for name, (_, shape) in outputs.items()
            ],
            [numpy_helper.from_array(values, name) for name, values in constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)

    def _node(self, operator: str, inputs: Sequence[str], outputs: int, attributes: Sequence[Any]) -> list[str]:
        key = (operator, tuple(inputs), outputs, *(attribute.SerializeToString() for attribute in attributes))
        if key not in self._made:
            self._made[key] = [f"v{len(self._nodes)}_{place}" for place in range(outputs)]
            self._nodes.append(
                onnx.NodeProto(op_type=operator, input=inputs, output=self._made[key], attribute=attributes)
            )
        return self._made[key]
