import json
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tifffile

from piddpm_export import export_whole_sampler
from piddpm_runtime import InputError, Microscope, Restorer, psf, restore, simulate
from piddpm_runtime.models.spec import ModelSpec
from piddpm_runtime.specimens import specimen

SCOPE = Microscope(na=1.4, emission_nm=520, pixel_um=0.065)
LOPSIDED = psf(replace(SCOPE, aberrations={6: 0.4, 7: 0.5, 8: 0.3}))
CAMERA = {"gain": 2.0, "offset": 90.0, "read_noise": 1.5}
KINDS = {  # The model, optics, choices and shape of each.
    "plain": ("standard", SCOPE, {}, None),
    "lopsided": ("standard", LOPSIDED, {}, None),
    "2x": ("standard-2x", SCOPE, {}, None),
    "camera": ("standard", SCOPE, CAMERA, None),
    "draws": ("standard", SCOPE, {"steps": 3, "samples": 2, "seed": 5, "regulariser_weight": 0.005}, None),
    "fixed": ("standard", SCOPE, {"steps": 2}, (40, 600)),
}

# The types that both the CUDA and the DirectML provider take at opset 18, by onnxruntime's docs/OperatorKernels.md.
ON_GPUS = {
    "float": "Cos Sin Exp Log Sqrt Tanh Sigmoid Pow Relu Conv Gemm MatMul Resize Pad DepthToSpace SpaceToDepth IsNaN "
    "ReduceMean",
    "float int64": "Add Sub Mul Div Neg Abs Sign Min Max Clip Equal Less LessOrEqual Greater GreaterOrEqual Range "
    "ReduceSum ReduceMin ReduceMax TopK Where",
    "float int64 bool": "Cast Concat Expand Gather Identity Reshape Shape Slice Split Squeeze Transpose Unsqueeze",
    "bool": "And Or Not",
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")

    @cache
    def make(kind):
        model, optics, choices, shape = KINDS[kind]
        export_whole_sampler(model, folder / f"{kind}.onnx", optics, shape=shape, **choices)
        return folder / f"{kind}.onnx"

    return make


@cache
def session(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def assert_matches(file, restorer, image):
    """Runs the file as another language would."""
    expected, names = restorer.run(image), [item.name for item in session(file).get_outputs()]
    assert tuple(names) == restorer.options.layers
    found = session(file).run(names, {"frame": image.astype(np.float32)[None, None]})
    for name, layer in zip(names, found, strict=True):
        tolerance = 1e-3 * (np.nanmax(expected.image) - np.nanmin(expected.image) or 1e-3)
        np.testing.assert_allclose(layer[0, 0], getattr(expected, name), rtol=0, atol=tolerance, err_msg=name)


def frame(shape=(96, 96), photons=500, region=np.s_[:0], value=0):
    sharp = np.tile(specimen(128, np.random.default_rng(3), "filaments"), (6, 6))[: shape[0], : shape[1]]
    image = simulate(sharp + 0.001, SCOPE, photons, background=5)[0].round().astype(np.uint16)
    image[region] = value
    return image


FRAMES = {
    "dim": lambda: frame(photons=5),
    "bright": lambda: frame(photons=30000),
    "flat": lambda: np.full((40, 50), 1234),
    "dark": lambda: np.random.default_rng(0).normal(100, 1.5, (64, 64)),
    "counted photons": lambda: np.random.default_rng(0).poisson(0.1, (64, 64)),
    "smallest": lambda: frame((5, 5)),
    "odd": lambda: frame((97, 17)),
    "several tiles": lambda: frame((70, 701)),
    "tiny units": lambda: frame() * 1e-6,
    "huge units": lambda: frame() * 1e9,
    "hot pixel": lambda: frame(region=np.s_[60, 70], value=900),
    "one full pixel": lambda: frame(photons=30000, region=np.s_[20:21, 30:32], value=65535),
    "saturated": lambda: np.minimum(frame(), 300),
    "padded": lambda: frame(region=np.s_[:, :30]),
    "padded with the offset": lambda: frame(region=np.s_[:, :30], value=100),
    "blanked row": lambda: frame(region=np.s_[40]),
    "NaN": lambda: np.where(np.tri(96, k=-60, dtype=bool), np.nan, frame()),
    "hot cluster": lambda: frame(region=np.s_[60:62, 70:72], value=9000),
    "8-bit peaks": lambda: np.minimum(np.random.default_rng(0).poisson(4, (64, 64)) * 25, 255).astype(np.uint8),
    "specimen at the side": lambda: np.hstack([frame((64, 600), photons=1e-3), frame((64, 100), photons=9000)]),
}


@pytest.mark.parametrize("name", FRAMES)
def test_the_graph_matches_the_restorer_on_any_frame(exported, name):
    assert_matches(exported("plain"), Restorer(SCOPE, model="standard", uncertainty=True), FRAMES[name]())


def test_rounding_does_not_make_the_graph_survey_a_large_frame_differently(exported):
    image = frame((700, 700), photons=30) * np.float32(1.37) + np.random.default_rng(0).random((700, 700), np.float32)
    assert_matches(exported("plain"), Restorer(SCOPE, model="standard", uncertainty=True), image)


def test_the_context_names_padding_that_a_frame_is_too_small_to_show(exported):
    image = frame(region=np.s_[:, 40:42], value=90).astype(np.float32)
    context = np.array([np.nan, 0, 0, np.nan, 90, 0, 0, 0], np.float32)
    found = session(exported("plain")).run(["image"], {"frame": image[None, None], "context": context})[0][0, 0]
    expected = restore(np.where(image == 90, np.nan, image), SCOPE)
    np.testing.assert_allclose(found, np.nan_to_num(expected, nan=90), atol=0.5)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_graph_matches_the_restorer(exported, kind):
    model, optics, choices, shape = KINDS[kind]
    restorer = Restorer(optics, model=model, uncertainty=True, upscale=1 + (kind == "2x"), **choices)
    assert_matches(exported(kind), restorer, frame(shape or (61, 140), region=np.s_[9, 9], value=2000))


@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_is_portable(exported, kind):
    contents = exported(kind).read_bytes()
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(contents), check_type=True, strict_mode=True)
    onnx.checker.check_model(model)
    assert (model.ir_version, [(item.domain, item.version) for item in model.opset_import]) == (10, [("", 18)])
    assert not any(text in contents for text in (b"site-packages", b"unet.py", bytes(exported(kind).parent)))

    types = {item.name: item.type.tensor_type.elem_type for item in (*model.graph.value_info, *model.graph.input)}
    types |= {item.name: item.data_type for item in model.graph.initializer}
    used = {
        (node.op_type, onnx.TensorProto.DataType.Name(types[node.input[node.op_type == "Where"]]).lower())
        for node in model.graph.node
    }
    assert used <= {(op, name) for names, ops in ON_GPUS.items() for op in ops.split() for name in names.split()}


def test_a_checkpoint_that_predicts_noise_is_exported(piddpm, optics_flags):
    import torch

    from piddpm.modules.ddpm import DDPM
    from piddpm_runtime.models.schedule import Schedule

    torch.manual_seed(0)
    module = DDPM(widths=[8], down_blocks=[0], up_blocks=[], schedule=Schedule(final_alpha_bar=1e-4))
    spec = replace(module.spec, learned_nu=0.01)
    torch.save({"model": spec.to_metadata(), "state_dict": module.state_dict()}, "noise.ckpt")
    done = piddpm("export", "noise.ckpt", "-o", "whole.onnx", "--whole-sampler", "--steps", 4, *optics_flags)
    assert "It matches Restorer" in done.out
    assert [item.name for item in session(Path("whole.onnx").absolute()).get_outputs()] == ["image"]
    piddpm("export", "noise.ckpt", "-o", "network.onnx")
    expected = restore(frame(), SCOPE, model="network.onnx", steps=4)
    np.testing.assert_allclose(restore(frame(), model="whole.onnx"), expected, atol=1e-3 * np.ptp(expected))


@pytest.mark.parametrize("kind", ["plain", "2x", "camera", "draws", "lopsided"])
def test_as_a_model_it_shares_a_calibration_and_its_noise_among_frames_and_tiles(exported, kind):
    model, optics, choices, _ = KINDS[kind]
    series = np.stack([frame((40, 150), 50), frame((40, 150), 900, np.s_[5:9, 70:80], 65535)])
    shared = {"tile": 64, "uncertainty": True, "upscale": 1 + (kind == "2x"), "seed": choices.get("seed", 0)}
    found = Restorer(model=exported(kind), **shared).run(series)
    expected = Restorer(optics, model=model, **shared | choices).run(series)
    for name in ("image", "std"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-3 * np.ptp(expected.image[0]))


@pytest.mark.parametrize(
    ("kind", "optics", "options", "cause"),
    [
        ("plain", replace(SCOPE, na=1.3), {}, "other optics"),
        ("plain", LOPSIDED, {}, "other optics"),
        ("lopsided", SCOPE, {}, "measured PSF"),
        ("plain", None, {"steps": 5}, "steps = 1"),
        ("plain", None, {"samples": 2}, "samples = 1"),
        ("plain", None, {"guidance": 0}, "guidance"),
        ("plain", None, {"save_draws": True}, "save_draws"),
        ("plain", None, {"preset": "best"}, "preset"),
        ("plain", None, {"upscale": 2}, "upscale"),
        ("draws", None, {"seed": 1}, "seed = 5"),
        ("camera", None, {"gain": 3}, "gain = 2"),
    ],
)
def test_what_conflicts_with_a_file_is_refused(exported, kind, optics, options, cause):
    with pytest.raises(InputError, match=cause):
        Restorer(optics, model=exported(kind), **options)


def test_what_agrees_with_a_file_is_accepted_and_its_shape_is_held_to(exported):
    image, rounded = frame((40, 600)), replace(SCOPE, pixel_um=0.06501)
    expected = restore(image, SCOPE, model="standard", steps=2)
    found = restore(image, rounded, model=exported("fixed"), steps=2)
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.ptp(expected))
    with pytest.raises(InputError, match="40 x 600 pixels, not 40 x 64"):
        restore(image[:, :64], model=exported("fixed"))
    with pytest.raises(InputError, match="at least 5"):
        restore(image[:4], model=exported("plain"))


def test_the_command_line_exports_and_restores(piddpm, refused, optics_flags):
    image = frame((48, 64))
    tifffile.imwrite("in.tif", image)
    assert (
        piddpm("export", "standard", "-o", "ganz µ.onnx", "--whole-sampler", "--shape", "48x64", *optics_flags).status
        == 0
    )
    assert piddpm("restore", "in.tif", "-o", "out.tif", "--model", "ganz µ.onnx").status == 0
    expected = restore(image, SCOPE, model="standard")
    np.testing.assert_allclose(tifffile.imread("out.tif"), expected, atol=1e-3 * np.ptp(expected))
    other = [*optics_flags, "--na", "1.1"]
    assert "other optics" in refused("restore", "in.tif", "-o", "other.tif", "--model", "ganz µ.onnx", *other)
    assert "whole sampler already" in refused("export", "ganz µ.onnx", "-o", "b.onnx", "--whole-sampler", *other)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("standard-3d --whole-sampler", "z-stacks"),
        ("standard --whole-sampler --z-step 0.2", "3D"),
        ("standard --whole-sampler --emission 520,600", "one channel"),
        ("standard --whole-sampler --shape 2x64", "from 5"),
        ("standard --whole-sampler --shape big", "--shape"),
        ("standard --whole-sampler --steps 1000", "at most"),
        ("standard --bioimageio", "model.zip"),
        ("standard", "only with --whole-sampler"),
    ],
)
def test_what_cannot_be_exported_is_refused(refused, optics_flags, arguments, cause):
    assert cause in refused("export", "-o", "model.onnx", *optics_flags, *arguments.split())


def test_missing_optics_are_named(refused):
    assert "--emission, --pixel-size" in refused("export", "standard", "-o", "a.onnx", "--whole-sampler", "--na", 1)


def test_a_graph_that_differs_from_the_restorer_is_not_written(refused, optics_flags, monkeypatch):
    run = onnxruntime.InferenceSession.run

    def miscalculating(self, outputs, inputs):
        return [layer * (1.01 if "frame" in inputs else 1) for layer in run(self, outputs, inputs)]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", miscalculating)
    assert "differs from Restorer" in refused("export", "standard", "-o", "a/b.onnx", "--whole-sampler", *optics_flags)


def test_a_file_describes_itself_and_an_unknown_version_is_refused(exported, tmp_path):
    model = onnx.load(exported("draws"))
    metadata = {item.key: item.value for item in model.metadata_props}
    assert Microscope(**json.loads(metadata["piddpm.optics"])) == SCOPE
    assert json.loads(metadata["piddpm.model"])["piddpm.sampling"]["steps"] == 3
    with pytest.raises(InputError, match="Upgrade"):  # As a release that reads only networks would.
        ModelSpec.from_metadata(metadata, "file")
    for change, cause in [
        ({"piddpm.format_version": '"whole-sampler-2"'}, "Upgrade"),
        ({"piddpm.optics": "{}"}, "damaged"),
    ]:
        onnx.helper.set_model_props(model, metadata | change)
        onnx.save(model, file := tmp_path / f"{cause}.onnx")
        with pytest.raises(InputError, match=cause):
            Restorer(model=file)


@pytest.mark.parametrize("arguments", ["standard", "standard-2x --shape 40x56 --steps 2 --samples 2 --seed 1"])
def test_a_bioimageio_package_passes_its_own_test(piddpm, optics_flags, tmp_path, monkeypatch, arguments):
    core = pytest.importorskip("bioimageio.core")
    monkeypatch.setattr("bioimageio.spec.settings.cache_path", tmp_path / "cache")
    assert piddpm("export", *arguments.split(), "-o", "model.zip", "--bioimageio", *optics_flags).status == 0
    assert core.test_model(tmp_path / "model.zip", devices=["CPUExecutionProvider"]).status == "passed"
    with zipfile.ZipFile("model.zip") as package:
        assert b"authors" not in package.read("bioimageio.yaml")
