"""Graphs that read their weights from one file beside them, as ONNX external data."""

import hashlib
import json

import onnx
from onnx.external_data_helper import set_external_data

from piddpm.networks.weights import WEIGHTS_DIGEST

ALIGNMENT = 64  # Bytes. onnxruntime maps the file into memory, and computes on it where it lies.


def take_out_weights(model: onnx.ModelProto, stem: str) -> tuple[str, bytes]:
    """Make the graph refer to a file of weights, and return that file's name and contents.

    Graphs with the same weights get the same file. Its digest is in its name, so that no graph can read another
    version's weights, and in the graph's metadata, so that the graph's own digest changes with them.
    """
    tensors, contents, offsets = sorted(model.graph.initializer, key=lambda tensor: tensor.name), b"", []
    for tensor in tensors:
        contents += bytes(-len(contents) % ALIGNMENT)
        offsets.append(len(contents))
        contents += tensor.raw_data
    digest = hashlib.sha256(contents).hexdigest()
    name = f"{stem}.{digest[:8]}.weights"
    for tensor, offset in zip(tensors, offsets, strict=True):
        set_external_data(tensor, name, offset, len(tensor.raw_data))
        tensor.ClearField("raw_data")
    model.metadata_props.add(key=WEIGHTS_DIGEST, value=json.dumps(digest))
    return name, contents
