import pytest
import torch

from piddpm.networks.weights import load_network
from piddpm_export import onnx_file
from piddpm_runtime.models.catalogue import SHIPPED
from piddpm_runtime.models.session import Model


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
