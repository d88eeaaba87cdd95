"""Networks in torch, from a checkpoint or from an exported file."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from onnx import numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from piddpm.networks.unet import UNet
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.conditioning import conditioning_from
from piddpm_runtime.methods.graph import built_into
from piddpm_runtime.models.session import Model
from piddpm_runtime.models.spec import ModelSpec

WEIGHTS_DIGEST = "piddpm.weights_sha256"  # In the metadata of a graph whose weights are in a file beside it.


def load_network(source: str | Path) -> tuple[UNet, ModelSpec]:
    """The averaged weights of a `.ckpt` file, or those of an ONNX file or a shipped model's name.

    The spec is complete, whichever format the file has.
    """
    spec, weights = _from_checkpoint(Path(source)) if Path(source).suffix == ".ckpt" else _from_onnx(source)
    conditioning = conditioning_from(spec.conditioning)
    layout = {name: value for name, value in spec.network.items() if name not in ("features", "optics")}  # Format 1's.
    network = UNet(conditioning, **layout)
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.eval(), replace(spec, conditioning=conditioning.description, network=layout)


def weights_files(graph: Path) -> set[Path]:
    """The files beside an ONNX file that hold its weights. Most have none."""
    return _weights_files(graph, onnx.load_from_string(graph.read_bytes()).graph)


def _weights_files(path: Path, graph: onnx.GraphProto) -> set[Path]:
    return {path.parent / ExternalDataInfo(item).location for item in graph.initializer if uses_external_data(item)}


def _from_checkpoint(path: Path) -> tuple[ModelSpec, dict[str, torch.Tensor]]:
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        checkpoint = torch.load(path, map_location="cpu")
        metadata, weights = checkpoint["model"], checkpoint["state_dict"]
    except Exception as error:  # Unpickling can fail in any way.
        raise InputError(f"{path} is not a checkpoint from `piddpm fit`, or it is damaged.") from error
    return ModelSpec.from_metadata(metadata, str(path)), {k.removeprefix("average."): v for k, v in weights.items()}


def _from_onnx(source: str | Path) -> tuple[ModelSpec, dict[str, torch.Tensor]]:
    model = Model(source)
    if built_into(model):
        raise InputError(f"{source} is a whole sampler. Give the checkpoint or model that it was made from.")
    graph = onnx.load_from_string(model.path.read_bytes()).graph
    # The onnx library's own reader refuses hard and symbolic links, which installers such as uv make.
    contents = {file.name: _checked(file, model.metadata) for file in _weights_files(model.path, graph)}
    for item in filter(uses_external_data, graph.initializer):
        place = ExternalDataInfo(item)
        item.raw_data = contents[Path(place.location).name][place.offset or 0 :][: place.length]
        item.data_location = onnx.TensorProto.DEFAULT
    return model.spec, {item.name: torch.tensor(numpy_helper.to_array(item)) for item in graph.initializer}


def _checked(file: Path, metadata: Mapping[str, str]) -> bytes:
    contents = file.read_bytes()
    if WEIGHTS_DIGEST in metadata and hashlib.sha256(contents).hexdigest() != metadata[WEIGHTS_DIGEST].strip('"'):
        raise InputError(f"{file} does not hold the weights that its model was exported with. Reinstall or export it.")
    return contents
