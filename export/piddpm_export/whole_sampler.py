"""Writing the one graph from raw frame to result, and checking the file against `Restorer`."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from piddpm_export.one_graph import one_graph
from piddpm_runtime import Camera, Microscope, Restorer
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic, refuse_existing
from piddpm_runtime.methods.conditioning import conditioning_from
from piddpm_runtime.methods.graph import FRAME, SMALLEST_SIDE, BuiltIn, built_into
from piddpm_runtime.models.session import Model, load_model
from piddpm_runtime.optics.kernels import PsfSource, kernel_for
from piddpm_runtime.options import Options
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.specimens import specimen

TOLERANCE = 1e-3  # Of the result's range.
LARGEST_SIDE = 8192
CHECKED_SHAPES = [(64, 96), (75, 53)]  # For a graph that takes any size.
CHOICES = ("steps", "samples", "seed", "guidance", "regulariser", "regulariser_weight", "gain", "offset", "read_noise")


def export_whole_sampler(
    source: str | Path,
    output: str | Path,
    optics: Microscope | ArrayLike,
    *,
    shape: tuple[int, int] | None = None,
    overwrite: bool = False,
    **choices: Any,
) -> float:
    """Write a checkpoint, a model file or a shipped model as one ONNX graph for these optics.

    `optics` and the `CHOICES` are as for `Restorer`. `shape` fixes a frame's height and width. Returns the largest
    difference from `Restorer`, as a share of the result's range. Nothing is written unless it is within `TOLERANCE`.
    """
    output = Path(output)
    refuse_existing(output, overwrite)
    if unknown := set(choices) - set(CHOICES):
        raise InputError(f"{min(unknown)} cannot be built into a whole sampler. Give any of {', '.join(CHOICES)}.")
    if shape and not (len(shape) == 2 and SMALLEST_SIDE <= min(shape) <= max(shape) <= LARGEST_SIDE):
        raise InputError(f"A shape is a height and a width, each from {SMALLEST_SIDE} to {LARGEST_SIDE} pixels.")
    if optics is None or getattr(optics, "z_step_um", None) or np.ndim(np.squeeze(optics)) > 2:  # type: ignore[arg-type]
        raise InputError("A whole sampler restores single planes of known optics. Give no z step, and no 3D PSF.")
    Options(**choices)  # Refuses values that cannot be right, before the slow part.

    with TemporaryDirectory() as scratch:
        network = _network(source, Path(scratch))
        restorer = _reference(network, optics, choices)
        options, spec = restorer.options, load_model(network).spec
        assert restorer.optics is not None
        spec = replace(spec, sampling=options.sampling(spec))
        built_in = BuiltIn(spec, restorer.optics, options.camera, options.seed, shape)
        contents = one_graph(options, built_in).SerializeToString()
        with atomic(output) as partial:
            partial.write_bytes(contents)
            difference = _largest_difference(Model(partial, options.cores), restorer)
            if not difference <= TOLERANCE:
                raise InputError(f"The graph differs from Restorer by {difference:.2g}, so {output} was not written.")
    return difference


def simulated_frame(optics: PsfSource, shape: tuple[int, int], photons: float, known: dict[str, float]) -> np.ndarray:
    """Float32 counts of generated filaments. `known` is what is known of the camera."""
    rng = np.random.default_rng(0)
    light = np.pad(specimen(128, rng, "filaments"), [(0, n) for n in shape], "symmetric")[: shape[0], : shape[1]]
    blurred = Blur(kernel_for(optics), shape)(light.astype(np.float32))
    return Camera(**known).expose(photons * (blurred + 0.02), rng)


def _network(source: str | Path, scratch: Path) -> str | Path:
    """The model file, which is made first if `source` is a checkpoint."""
    network = source
    if Path(source).suffix == ".ckpt":
        from piddpm_export.onnx_file import export

        export(source, network := scratch / "network.onnx")
    if built_into(model := load_model(network)):
        raise InputError(f"{source} is a whole sampler already. Give the checkpoint or model that it was made from.")
    if conditioning_from(model.spec.conditioning).axes != "YX":
        raise InputError(f"{source} is a model for z-stacks, and a whole sampler restores single planes.")
    return network


def _reference(network: str | Path, optics: Any, choices: dict[str, Any]) -> Restorer:
    """The `Restorer` that the graph is to equal, with every layer that the model can give."""
    model = load_model(network)
    layers = {"upscale": model.spec.upscale, "uncertainty": model.spec.predicts == "clean"}
    return Restorer(optics, model=network, device="cpu", **layers, **choices)


def _largest_difference(model: Model, restorer: Restorer) -> float:
    """On a dim frame, and on a bright one with a hot pixel and a saturated patch."""
    built_in, names, differences = built_into(model), list(restorer.options.layers), []
    assert built_in
    for photons, shape in zip((30, 3000), CHECKED_SHAPES, strict=True):
        frame = simulated_frame(built_in.optics, built_in.shape or shape, photons, built_in.camera)
        if photons > 1000:
            frame[-2:, -3:] = frame.max() + 0.1 * np.ptp(frame)
            frame[2, 1] = frame[-1, -1] - 0.1 * np.ptp(frame)
        expected = restorer.run(frame)
        for name, found in zip(names, model.run(names, {FRAME: frame[None, None]}), strict=True):
            differences.append(np.abs(found[0, 0] - getattr(expected, name)).max() / np.ptp(expected.image))
    return float(np.max(differences))
