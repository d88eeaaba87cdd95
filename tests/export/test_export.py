from dataclasses import replace

import pytest
import torch

from piddpm.networks.weights import load_network
from piddpm_export import onnx_file
from piddpm_runtime.diffusion.contract import OPTIONAL, ModelSpec
from piddpm_runtime.inference.model import SHIPPED, Model


@pytest.mark.parametrize("file", sorted(SHIPPED.glob("*.onnx")), ids=lambda file: file.stem)
def test_shipped_weights_load_into_torch_and_give_the_same_outputs(file):
    assert onnx_file._largest_difference(load_network(file.stem)[0], Model(file)) < 1e-4


def test_a_file_that_differs_from_torch_is_not_written(refused, monkeypatch):
    trace = onnx_file._trace

    def spoilt(network, spec):
        other, _ = load_network("standard")
        other.head.bias.data += 0.1
        return trace(other, spec)

    monkeypatch.setattr(onnx_file, "_trace", spoilt)
    assert "differs from torch" in refused("export", "standard", "-o", "out/model.onnx")


def test_bad_checkpoints_and_clashes_are_refused(refused, tmp_path):
    (tmp_path / "text.ckpt").write_text("not a checkpoint")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    assert "does not exist" in refused("export", "none.ckpt", "-o", "model.onnx")
    assert "not a checkpoint" in refused("export", "text.ckpt", "-o", "model.onnx")
    assert "not a checkpoint" in refused("export", "foreign.ckpt", "-o", "model.onnx")
    assert "already exists" in refused("export", "standard", "-o", "text.ckpt")


def test_a_model_file_without_the_optional_fields_opens_as_it_always_did():
    spec = Model("standard").spec
    metadata = {name: text for name, text in spec.to_metadata().items() if name.split(".")[1] not in OPTIONAL}
    assert ModelSpec.from_metadata(metadata, "old.onnx") == replace(spec, widens_band=False, solver_iterations=9)
