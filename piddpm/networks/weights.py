"""Networks in torch, from a checkpoint or from an exported file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper

from piddpm.networks.unet import UNet
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.conditioning import conditioning_from
from piddpm_runtime.methods.conditioning.base import Conditioning
from piddpm_runtime.methods.graph import built_into
from piddpm_runtime.models.session import Model
from piddpm_runtime.models.spec import ModelSpec


def load_network(source: str | Path) -> tuple[UNet, ModelSpec]:
    """The averaged weights of a `.ckpt` file, or those of an ONNX file or a shipped model's name."""
    spec, weights = _from_checkpoint(Path(source)) if Path(source).suffix == ".ckpt" else _from_onnx(source)
    network = network_for(spec.network, conditioning_from(spec.conditioning))
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.eval(), spec


def network_for(layout: Mapping[str, Any], conditioning: Conditioning) -> UNet:
    """An untrained network for this conditioning."""
    shape = {name: value for name, value in layout.items() if name not in ("features", "optics")}  # Of format 1.
    return UNet(conditioning, **shape)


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
    initializers = onnx.load_from_string(model.path.read_bytes()).graph.initializer
    return model.spec, {item.name: torch.tensor(numpy_helper.to_array(item)) for item in initializers}
