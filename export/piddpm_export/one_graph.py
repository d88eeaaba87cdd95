"""Recording what `Restorer` does to a frame, from its survey to its result, as one ONNX graph."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer

from piddpm_export.tracing import Graph, Traced, traced
from piddpm_runtime import __version__
from piddpm_runtime.diffusion.contract import INPUTS, Network
from piddpm_runtime.engine.methods import Layers
from piddpm_runtime.engine.methods.planes import Diffusion
from piddpm_runtime.engine.plan import Plan
from piddpm_runtime.engine.survey import Survey
from piddpm_runtime.engine.sweep import Piece, Sweep
from piddpm_runtime.errors import InputError
from piddpm_runtime.inference.whole_sampler import CONTEXT, CONTEXT_VALUES, FRAME, NO_CONTEXT, BuiltIn
from piddpm_runtime.optics.binning import repeated
from piddpm_runtime.optics.calibration import Calibration
from piddpm_runtime.options import Options
from piddpm_runtime.tiling import Region, Tile

MOST_PASSES = 400  # Each is a copy of the network's nodes, and onnxruntime is slow to load a larger graph.


class _Recorded(Diffusion):
    """The runtime's method, with the network's own nodes in place of a session."""

    nodes: onnx.GraphProto
    origin: list[Traced]  # Of the frame, on the result's grid.

    def __call__(self, counts: np.ndarray, window: Region, threads: int) -> Layers:
        starts = [origin + side.start for origin, side in zip(self.origin, window, strict=True)]
        moved = (slice(start, start + (side.stop - side.start)) for start, side in zip(starts, window, strict=True))
        return super().__call__(counts, tuple(moved), threads)

    def network(self, threads: int) -> Network:
        graph = self.origin[0].graph

        def call(*inputs: Any) -> Any:
            names = {name: traced(value, graph).name for name, value in zip(INPUTS, inputs, strict=True)}
            return tuple(Traced(graph, name, np.float32, inputs[0].lengths) for name in graph.call(self.nodes, names))

        return call


def one_graph(options: Options, built_in: BuiltIn) -> onnx.ModelProto:
    """`options.model` is the network's file, and `options.layers` are the outputs."""
    graph = Graph()
    given = Traced(graph, FRAME, np.float32, (1, 1, None, None))
    # Even a fixed size stays symbolic: onnxruntime then works out the matrices as it loads, and the file stays small.
    frame: Any = given.reshape(given.shape[2:])
    context = dict(zip(CONTEXT_VALUES, Traced(graph, CONTEXT, np.float32, NO_CONTEXT.shape), strict=True))

    # The caller may know of saturation and padding that this frame is too small to show.
    padded, raw = frame == context["padding"], frame
    frame = np.where(padded, np.float32("nan"), np.where(frame > context["saturation"], context["saturation"], frame))
    plan = Plan(_survey(frame, options, context), built_in.optics)
    plan.method = method = _Recorded(plan.survey, plan.method.psf, plan.layout, False)
    method.nodes = _network_nodes(options.user_model().path)
    method.origin = [context[axis].astype(int) * options.upscale for axis in "yx"]

    whole = tuple(slice(0, length) for length in frame.shape)
    tiles = plan.layout.tiles(built_in.shape, options.tile) if built_in.shape else [Tile(whole, whole)]
    if (passes := len(tiles) * method.sampling.steps * method.sampling.samples) > MOST_PASSES:
        raise InputError(
            f"Tiles x steps x samples is {passes}, and one graph holds at most {MOST_PASSES}. "
            "Give fewer --steps or --samples" + ", or leave out --shape" * (len(tiles) > 1) + "."
        )
    sides: dict[int, Traced] = {}  # Tiles of one shape share their matrices and filters.

    def restore(tile: Tile) -> Layers:
        if not built_in.shape:
            return plan.restore(frame, tile, 1)[0]
        shape = [sides.setdefault(n := side.stop - side.start, traced(n, graph)) for side in tile.window]
        return plan.restore(frame[tile.window].reshape(shape), tile, 1)[0]

    rows = [list(map(restore, row)) for _, row in groupby(tiles, lambda tile: tile.core[0].start)]
    layers: dict[str, Any] = {
        name: np.concat([np.concat([part[name] for part in row], 1) for row in rows]) for name in options.layers
    }
    padded, raw = (repeated(each) if options.upscale > 1 else each for each in (padded, raw))
    layers = {name: np.where(padded, raw if name in options.objects else 0, layer) for name, layer in layers.items()}

    shape: Any = built_in.shape or ("height", "width")
    fine = [n * options.upscale if built_in.shape or options.upscale == 1 else f"fine_{n}" for n in shape]
    model = graph.model(
        {FRAME: (1, 1, *shape), CONTEXT: NO_CONTEXT.shape},
        {name: (layer[None, None].name, (1, 1, *fine)) for name, layer in layers.items()},
        {CONTEXT: NO_CONTEXT},
    )
    model.producer_name, model.producer_version = "piddpm", __version__
    model.doc_string = (
        f"Restores a fluorescence micrograph ({built_in.optics_in_words}). Give `{FRAME}` in the camera's own counts. "
        f"The outputs are in the same counts. `{CONTEXT}` is optional."
    )
    onnx.helper.set_model_props(model, built_in.to_metadata())
    return model


@dataclass
class _GivenSurvey(Survey):
    """The frame's own, unless the caller gives one."""

    context: dict[str, Traced] = field(default_factory=dict)

    def band_step(self, cutoff: float) -> Any:
        given = self.context["band_step"].astype(int)
        return np.where(np.isnan(self.context["floor"]), super().band_step(cutoff), given)


def _survey(frame: Any, options: Options, context: dict[str, Traced]) -> Survey:
    sweep = Sweep.of_piece(frame[None], Piece(range(1), tuple(slice(0, length) for length in frame.shape)))
    measured, alone = vars(Survey.of(sweep, options).calibration), np.isnan(context["floor"])
    calibration = Calibration(**{name: np.where(alone, value, context[name]) for name, value in measured.items()})
    return _GivenSurvey(sweep, options, calibration, context=context)


def _network_nodes(file: Path) -> onnx.GraphProto:
    # This also replaces the operators on sequences, which GPU providers lack.
    return onnxscript.optimizer.optimize(onnx.load_from_string(file.read_bytes())).graph
