"""Writing a network as ONNX, and checking the file against torch."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from piddpm.networks.unet import UNet
from piddpm.networks.weights import load_network
from piddpm_export.shared_weights import take_out_weights
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic, refuse_existing
from piddpm_runtime.methods.conditioning import conditioning_from
from piddpm_runtime.models.session import Model
from piddpm_runtime.models.spec import INPUTS, OUTPUTS, ModelSpec

TOLERANCE = 1e-3  # Of each output's largest value.
CHECKED_SHAPES = [(1, 64, 64), (3, 37, 90), (1, 1, 9)]  # None is the traced shape.
HISTORY = "piddpm.history"

History: TypeAlias = Sequence[dict[str, Any]]  # For each stage: its name, steps, batch size and data seed.


def export(checkpoint: str | Path, output: str | Path, *, overwrite: bool = False) -> float:
    """Write the checkpoint's averaged weights as one ONNX file for any image size.

    Returns the largest relative difference from torch. Nothing is written unless it is within `TOLERANCE`.
    """
    output = Path(output)
    refuse_existing(output, overwrite)
    network, spec = load_network(checkpoint)
    return write_network(network, spec, output, history=history_of(checkpoint))


def write_network(
    network: UNet, spec: ModelSpec, output: Path, *, history: History = (), shared_as: str | None = None
) -> float:
    """What `export` does, for a network in memory.

    Args:
        network: The weights.
        spec: What the file is to say about them.
        output: The ONNX file, which is replaced if it exists.
        history: The stages that trained the weights.
        shared_as: Put the weights beside the graph, in a file with this stem that other graphs can share.
    """
    graph = _trace(network.eval(), spec)
    graph.metadata_props.update(spec.to_metadata() | {HISTORY: json.dumps(history)})
    model = onnx_ir.to_proto(graph)
    with atomic(output) as partial:
        if shared_as:
            name, weights = take_out_weights(model, shared_as)
            with atomic(output.with_name(name)) as partial_weights:
                partial_weights.write_bytes(weights)
        partial.write_bytes(model.SerializeToString())
        difference = _largest_difference(network, Model(partial))
        if not difference <= TOLERANCE:
            raise InputError(f"The ONNX model differs from torch by {difference:.2g}, so {output} was not written.")
    return difference


def history_of(source: str | Path) -> History:
    """The stages that trained a model file's weights, in order. Only `piddpm rebuild` records them."""
    return [] if Path(source).suffix == ".ckpt" else json.loads(Model(source).metadata.get(HISTORY, "[]"))


def _trace(network: UNet, spec: ModelSpec) -> onnx_ir.Model:
    free = torch.export.Dim.DYNAMIC
    planes, rows = {0: free, 2: free, 3: free}, {0: free}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            random_inputs(spec, 2, 5 * spec.stride + 1, 7 * spec.stride + 3),
            input_names=INPUTS,
            output_names=OUTPUTS,
            dynamic_shapes=(planes, planes, rows, rows),
            opset_version=18,
            optimize=False,  # The optimiser merges and renames weights, which then could not go back into torch.
            verbose=False,
        )
    assert program is not None
    return ClearMetadataAndDocStringPass()(program.model).model  # The trace holds this computer's paths.


@torch.no_grad()
def _largest_difference(network: UNet, model: Model) -> float:
    differences = []
    for shape in CHECKED_SHAPES:
        inputs = random_inputs(model.spec, *shape)
        for expected, found in zip(network(*inputs), model(*(x.numpy() for x in inputs)), strict=True):
            differences.append((expected - torch.from_numpy(found)).abs().max() / expected.abs().max())
    return float(torch.stack(differences).max())


def random_inputs(spec: ModelSpec, count: int, height: int, width: int) -> tuple[torch.Tensor, ...]:
    """Seeded inputs for a network, of `count` images with this size."""
    generator = torch.Generator().manual_seed(0)
    conditioning = conditioning_from(spec.conditioning)
    return (
        torch.randn(count, 1, height * spec.upscale, width * spec.upscale, generator=generator),
        torch.randn(count, len(conditioning.channels), height, width, generator=generator),
        torch.linspace(0, 0.99, count),
        torch.randn(count, len(conditioning.optics), generator=generator),
    )
