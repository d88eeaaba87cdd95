"""Recording what `Restorer` does to a frame, from its survey to its result, as one ONNX graph."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxscript.optimizer

from piddpm_export.tracing import Graph, Traced, traced
from piddpm_runtime import __version__
from piddpm_runtime.arrays import region_of, shape_of
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.estimation.sweep import Piece, Sweep
from piddpm_runtime.methods.base import Layers, Method
from piddpm_runtime.methods.diffusion.method import Diffusion
from piddpm_runtime.methods.graph import CONTEXT, CONTEXT_VALUES, FRAME, NO_CONTEXT, BuiltIn
from piddpm_runtime.models.catalogue import model_path
from piddpm_runtime.models.spec import INPUTS, Network
from piddpm_runtime.options import Options
from piddpm_runtime.physics.binning import repeated
from piddpm_runtime.physics.noise import PoissonGaussian
from piddpm_runtime.problem import Problem
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.geometry import Tile

MOST_PASSES = 400  # Each is a copy of the network's nodes, and onnxruntime is slow to load a larger graph.


class _Nodes(NamedTuple):
    """A network that copies its own nodes into the graph at each pass, where a session would run them."""

    graph: Graph
    nodes: onnx.GraphProto

    def load(self, threads: int) -> Network:
        return self._call

    def identity(self) -> dict[str, str]:
        return {}

    def _call(self, *inputs: Any) -> Any:
        names = {name: traced(value, self.graph).name for name, value in zip(INPUTS, inputs, strict=True)}
        return tuple(
            Traced(self.graph, name, np.float32, inputs[0].lengths) for name in self.graph.call(self.nodes, names)
        )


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
    assert options.model
    method = Diffusion(_Nodes(graph, _network_nodes(model_path(options.model))), built_in.model, options)
    problem = _problem(frame, context, built_in, method, options)
    plan = replace(problem.plan, origin=(context["y"].astype(int), context["x"].astype(int)))

    whole = region_of(frame.shape)
    tiles = plan.tiles(built_in.shape) if built_in.shape else [Tile(whole, whole)]
    if (passes := len(tiles) * method.sampling.steps * method.sampling.samples) > MOST_PASSES:
        raise InputError(
            f"Tiles x steps x samples is {passes}, and one graph holds at most {MOST_PASSES}. "
            f"Give fewer --steps or --samples{', or leave out --shape' if len(tiles) > 1 else ''}."
        )

    def restore(tile: Tile) -> Layers:
        if not built_in.shape:
            return plan.restore(frame, tile, Run())[0]
        window = tuple(slice(side.start, side.start + traced(side.stop - side.start, graph)) for side in tile.window)
        return plan.restore(frame[tile.window].reshape(shape_of(window)), Tile(tile.core, window), Run())[0]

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


def _problem(frame: Any, context: dict[str, Traced], built_in: BuiltIn, method: Method, options: Options) -> Problem:
    """With the noise and the band that the frame shows, unless the caller gives them."""
    sweep = Sweep.of_piece(frame[None], Piece(range(1), region_of(frame.shape)))
    survey, alone = Survey.of(sweep, built_in.camera), np.isnan(context["floor"])
    noise = {name: np.where(alone, value, context[name]) for name, value in vars(survey.noise).items()}
    problem = Problem.of(replace(survey, noise=PoissonGaussian(**noise)), built_in.optics, method, options)
    if not isinstance(problem.band_step, Traced):  # This model or these optics never widen the band.
        return problem
    return replace(problem, band_step=np.where(alone, problem.band_step, context["band_step"].astype(int)))


def _network_nodes(file: Path) -> onnx.GraphProto:
    # This also replaces the operators on sequences, which GPU providers lack.
    return onnxscript.optimizer.optimize(onnx.load_from_string(file.read_bytes())).graph
