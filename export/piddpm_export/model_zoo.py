"""Packaging the one graph for BioImage.IO."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

from piddpm_export.tracing import OPSET
from piddpm_export.whole_sampler import TOLERANCE, export_whole_sampler, simulated_frame
from piddpm_runtime import Microscope, Restorer, __version__
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic, refuse_existing
from piddpm_runtime.methods.graph import FRAME, BuiltIn, built_into
from piddpm_runtime.models.devices import DEVICES, onnxruntime
from piddpm_runtime.models.session import Model

TEST_SHAPE = (128, 128)
SMALLEST_SIDE = 32  # That a program is told to send. The noise is measured badly on less.
OUTPUTS = {
    "image": "The restored image, in the frame's counts.",
    "std": "The standard deviation of the object about the image, in counts.",
    "spread": "The standard deviation of the draws, in counts.",
}
README = """# {name}

{description}

Give one raw plane in the camera's own counts, with its offset left in. The optics are built in, so an image from any
other objective, colour or pixel size needs another export. The noise is measured on each frame, so send a frame whole.

{outputs}

The test input is simulated. The package was made by piddpm {version}, with `piddpm export --bioimageio`.

## Validation

The export checked this graph against piddpm's own runtime. To check a result, blur it with the PSF: it should match
the frame to within the noise. Fine detail is inferred by a network, and may be wrong.
"""


def export_bioimageio(
    source: str | Path, output: str | Path, optics: Any, *, overwrite: bool = False, **keywords: Any
) -> float:
    """As `export_whole_sampler`, into a zipped package. Nothing is written unless it passes bioimageio.core's test."""
    output = Path(output)
    if not find_spec("bioimageio") or not find_spec("bioimageio.core"):
        raise InputError("--bioimageio needs its extra. In the project's folder, run: pip install '.[bioimageio]'")
    if output.suffix.lower() != ".zip":
        raise InputError(f"A BioImage.IO package is a zip file. Name it {output.with_suffix('.zip').name}.")
    refuse_existing(output, overwrite)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        difference = export_whole_sampler(source, folder / "weights.onnx", optics, **keywords)
        package = _package(folder)
        with atomic(output) as partial:
            partial.write_bytes(package.read_bytes())
    return difference


def _package(folder: Path) -> Path:
    from bioimageio.core import test_model
    from bioimageio.spec import save_bioimageio_package

    built_in = built_into(Model(folder / "weights.onnx"))
    assert built_in
    spec, frame = built_in.model, simulated_frame(built_in.optics, built_in.shape or TEST_SHAPE, 500, built_in.camera)
    options = {"uncertainty": spec.predicts == "clean", "upscale": spec.upscale, "samples": spec.sampling.samples}
    restorer = Restorer(model=folder / "weights.onnx", device="cpu", seed=built_in.seed, **options)
    result, names = restorer.run(frame), restorer.options.layers
    for name, values in {FRAME: frame, **{name: getattr(result, name) for name in names}}.items():
        np.save(folder / f"{name}.npy", values[None, None])

    description = _description(built_in, names, TOLERANCE * float(np.ptp(result.image)))
    outputs = "\n".join(f"- `{name}`: {OUTPUTS[name]}" for name in names)
    page = README.format(
        **{key: description[key] for key in ("name", "description")}, outputs=outputs, version=__version__
    )
    (folder / "README.md").write_text(page, "utf-8")
    (folder / "bioimageio.yaml").write_text(yaml.safe_dump(description, allow_unicode=True), "utf-8")

    package = save_bioimageio_package(folder / "bioimageio.yaml", output_path=folder / "package.zip")
    onnxruntime.set_default_logger_severity(3)  # Or each of the test's sessions warns that an input has a default.
    summary = test_model(package, devices=[DEVICES["cpu"].provider])
    if summary.status != "passed":  # Wrong outputs are reported as "valid-format".
        causes = "; ".join(" ".join(error.msg.split()) for error in summary.errors)
        raise InputError(f"The package fails bioimageio.core's test, so it was not written: {causes}")
    return package


def _description(built_in: BuiltIn, outputs: Sequence[str], tolerance: float) -> dict[str, Any]:
    scope, upscale = built_in.optics, built_in.model.upscale
    unit, pixel = ({"unit": "micrometer"}, scope.pixel_um) if isinstance(scope, Microscope) else ({}, 1.0)

    def tensor(name: str, text: str, sizes: Any, scale: float) -> dict[str, Any]:
        space = [
            {"type": "space", "id": axis, "size": n, "scale": scale, **unit}
            for axis, n in zip("yx", sizes, strict=True)
        ]
        return {
            "id": name,
            "description": text,
            "axes": [{"type": "batch", "size": 1}, {"type": "channel", "channel_names": [name]}, *space],
            "data": {"type": "float32"},
            "test_tensor": {"source": f"{name}.npy"},
        }

    sizes = built_in.shape or [{"min": SMALLEST_SIDE, "step": 1} for _ in "yx"]
    as_frame = [{"tensor_id": FRAME, "axis_id": axis} for axis in "yx"]
    return {
        "type": "model",
        "format_version": "0.5.6",
        "name": "piddpm restoration",
        "description": f"Deblurs and denoises fluorescence micrographs ({built_in.optics_in_words}).",
        "documentation": "README.md",
        "tags": ["deconvolution", "denoising", "fluorescence-light-microscopy", "2d", "onnx"],
        "inputs": [tensor(FRAME, "One raw plane, in the camera's counts.", sizes, pixel)],
        "outputs": [tensor(name, OUTPUTS[name], as_frame, pixel / upscale) for name in outputs],
        "weights": {"onnx": {"source": "weights.onnx", "opset_version": OPSET}},
        "config": {"bioimageio": {"reproducibility_tolerance": [{"absolute_tolerance": tolerance}]}},
    }
