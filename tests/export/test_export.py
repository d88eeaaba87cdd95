import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from piddpm.networks.weights import load_network, weights_files
from piddpm_export.onnx_file import history_of, random_inputs
from piddpm_runtime.errors import InputError
from piddpm_runtime.models.catalogue import shipped
from piddpm_runtime.models.session import Model

RELEASED = Path(__file__).parents[1] / "released" / "0.2.0"


def outputs(file):
    model = Model(file)
    return np.stack(model(*(part.numpy() for part in random_inputs(model.spec, 2, 37, 50))))


@pytest.mark.parametrize("name", shipped())
def test_shipped_weights_load_into_torch_and_give_the_same_outputs(name):
    network, spec = load_network(name)
    with torch.no_grad():
        expected = torch.stack(network(*random_inputs(spec, 2, 37, 50))).numpy()
    for found, wanted in zip(outputs(name), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())
    assert Model(name).metadata["piddpm.format_version"] == "2" and Model(name).spec == spec


@pytest.mark.parametrize("name", ["plane", "stack"])
def test_a_released_checkpoint_exports_to_what_its_release_made_of_it(piddpm, name):
    assert piddpm("export", RELEASED / f"{name}.ckpt", "-o", "model.onnx").status == 0
    released = RELEASED / f"{name}.onnx"
    np.testing.assert_allclose(outputs("model.onnx"), outputs(released), rtol=1e-5, atol=1e-5)
    new, old = Model("model.onnx").spec, Model(released).spec
    assert new == replace(old, conditioning=new.conditioning | old.conditioning, network=new.network)


def test_the_models_for_stacks_share_one_file_whose_digest_they_hold():
    graphs = [shipped()[name] for name in ("standard-3d", "best-3d")]
    (weights,) = graphs[0].parent.glob("*.weights")
    for graph in graphs:
        assert weights_files(graph) == {weights} and graph.stat().st_size < 0.2 * weights.stat().st_size
        digest = json.loads(Model(graph).metadata["piddpm.weights_sha256"])
        assert digest == hashlib.sha256(weights.read_bytes()).hexdigest()


@pytest.fixture
def copied(tmp_path):
    """A graph and its weights, in a folder of their own."""
    (tmp_path / "cache").mkdir()
    graph = shipped()["standard-3d"]
    return [Path(shutil.copy(file, tmp_path / "cache")) for file in (graph, *weights_files(graph))]


@pytest.mark.parametrize("link", [Path.hardlink_to, Path.symlink_to])
def test_shared_weights_load_through_the_links_that_installers_make(copied, tmp_path, link):
    (tmp_path / "installed").mkdir()
    for file in copied:
        link(tmp_path / "installed" / file.name, file)
    linked = tmp_path / "installed" / "standard-3d.onnx"
    np.testing.assert_array_equal(outputs(linked), outputs("standard-3d"))
    torch.testing.assert_close(load_network(linked)[0].state_dict(), load_network("best-3d")[0].state_dict())


def test_damaged_or_missing_weights_are_refused(copied):
    graph, weights = copied
    weights.write_bytes(b"\1" + weights.read_bytes()[1:])
    with pytest.raises(InputError, match="does not hold the weights"):
        load_network(graph)
    weights.unlink()
    with pytest.raises(InputError, match="not a readable ONNX model"):
        load_network(graph)


def test_a_model_with_shared_weights_exports_as_one_file(piddpm, tmp_path):
    assert piddpm("export", "standard-3d", "-o", "alone.onnx").status == 0
    assert [file.name for file in tmp_path.iterdir()] == ["alone.onnx"]
    onnx.checker.check_model("alone.onnx")
    np.testing.assert_array_equal(outputs("alone.onnx"), outputs("standard-3d"))
    assert history_of("alone.onnx") == history_of("best-3d") != []


def test_a_file_that_differs_from_torch_is_not_written(refused, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: [1.01 * each for each in run(*given)])
    assert "differs from torch by 0.01" in refused("export", RELEASED / "stack.ckpt", "-o", "out/model.onnx")


def test_bad_checkpoints_and_clashes_are_refused(refused, tmp_path):
    (tmp_path / "text.ckpt").write_text("not a checkpoint")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    assert "does not exist" in refused("export", "none.ckpt", "-o", "model.onnx")
    assert "not a checkpoint" in refused("export", "text.ckpt", "-o", "model.onnx")
    assert "not a checkpoint" in refused("export", "foreign.ckpt", "-o", "model.onnx")
    assert "already exists" in refused("export", "standard", "-o", "text.ckpt")
