import numpy as np
import onnxruntime
import pytest

from piddpm_export.tracing import Graph, Traced
from piddpm_runtime.arrays import counting
from piddpm_runtime.methods.diffusion.guidance import tv_gradient
from piddpm_runtime.physics.binning import binned, interpolated
from piddpm_runtime.physics.blur import Blur

LOPSIDED = np.random.default_rng(1).random((5, 4), np.float32) / 10
ROUND = np.outer([1, 2, 1], [1, 4, 1]).astype(np.float32) / 24


def in_place(x):
    y = x * 2
    y -= x.mean()
    np.maximum(y, 0, out=y)
    np.copyto(y, x, where=x < -1)
    return y


FUNCTIONS = {
    "powers": lambda x: x**3 + abs(x) ** 0.5 + abs(x) ** 1.5 + np.square(x) + np.clip(x, -0.5, 0.5),
    "flips": lambda x: np.flip(x, axis=0) + x[:, ::-1] + x.mT.copy().T,
    "lengths": lambda x: x + counting(x.shape[1]) % 3 // 2 + x.size / 7,
    "masks": lambda x: np.where((x > 0) & ~(x >= 1) | (x != x.min()), x, np.count_nonzero(x <= 0)),
    "sorting": lambda x: np.sort(x, axis=1) + np.argsort(np.sign(x), axis=0, kind="stable"),
    "stacking": lambda x: np.stack([x, np.ones_like(x)], axis=-1).sum(axis=-1) - x.max(axis=0, keepdims=True),
    "in place": in_place,
    "gradient": tv_gradient,
    "grids": lambda x: binned(interpolated(x)),
    "cosines": lambda x: Blur(ROUND, x.shape)(x),
    "lopsided": lambda x: Blur(LOPSIDED, x.shape)(x),
    "adjoint": lambda x: Blur(LOPSIDED, x.shape).adjoint(x),
    "wiener": lambda x: (blur := Blur(LOPSIDED, x.shape)).basis.filter(x, blur.wiener(0.1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_trace_gives_what_numpy_does_at_every_size(name, rng):
    graph = Graph()
    result = FUNCTIONS[name](Traced(graph, "x", np.float32, (None, None)))
    model = graph.model({"x": (None, None)}, {"y": (result.name, (None, None))})
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for shape in [(2, 3), (16, 7), (9, 1500)]:
        x = rng.standard_normal(shape, np.float32)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], FUNCTIONS[name](x), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("function", [lambda x: bool(x.max() > 0), lambda x: range(x.shape[0]), np.asarray, np.median])
def test_what_cannot_be_traced_is_an_error_and_not_a_wrong_graph(function):
    with pytest.raises((TypeError, NotImplementedError)):
        function(Traced(Graph(), "x", np.float32, (None, None)))
