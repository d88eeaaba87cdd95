"""Today's pixels on tiny seeded inputs, so that no change alters them unnoticed.

After a change that is meant to alter them, raise `PIXELS_REVISION` and run `python tests/test_pinned.py`.
"""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pytest

from piddpm_export import export_whole_sampler
from piddpm_runtime import Microscope, Restorer, lightfield, psf, simulate
from piddpm_runtime.specimens import specimen

PINS = Path(__file__).with_name("pinned.npz")
RELEASED = Path(__file__).with_name("released") / "0.2.0"
ROUNDING = 2e-4  # Of each layer's range. It allows for another CPU's order of sums.

PLANE = Microscope(na=1.4, emission_nm=520, pixel_um=0.065)
WIDEFIELD = replace(PLANE, z_step_um=0.25)
CONFOCAL = replace(WIDEFIELD, modality="confocal")
LIGHT_FIELD = lightfield.Optics(20, 0.4, 1, 600, 70, 1750, 10), lightfield.Voxels(-10, 10, 10)


def inputs():
    rng = np.random.default_rng(14)
    plane = simulate(specimen(48, rng, "filaments")[:42], PLANE, 400, background=5)[0]
    flawed = plane.copy()
    flawed[:6, :9], flawed[30, 20] = np.nan, 5000
    volume = np.zeros((9, 26, 30))
    volume[2::2] = specimen(64, rng, "filaments")[:52, :60].reshape(2, 26, 2, 30).swapaxes(1, 2).reshape(4, 26, 30)
    stacks = {scope.modality: simulate(volume, scope, 5000, background=5)[0] for scope in (WIDEFIELD, CONFOCAL)}
    gapped = stacks["widefield"].copy()
    gapped[-1], gapped[4, :8, :8] = 0, np.nan
    project = lightfield.projector(*LIGHT_FIELD, lenslets=(8, 9))
    frame = 100 + rng.poisson(np.maximum(project(5 + 9000 * (rng.random(project.volume_shape) > 0.99)), 0))
    return {"plane": plane, "flawed": flawed, **stacks, "gapped": gapped, "frame": frame.astype(np.float32)}


def restored(given, name, optics, **options):
    found = Restorer(optics, device="cpu", **options).run(given[name])
    return [layer for layer in (found.image, found.std, found.spread) if layer is not None]


def graph(given, name, file=None):
    with TemporaryDirectory() as scratch:
        if not file:
            export_whole_sampler("standard", file := Path(scratch, "whole.onnx"), PLANE)
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return session.run(None, {"frame": given[name][None, None]})


def volume(given, **options):
    calibration = lightfield.Calibration.load(RELEASED / "calibration.npz")
    if "method" not in options:
        options["dictionary"] = lightfield.Dictionary.load(RELEASED / "dictionary.npz")
    return [lightfield.Reconstructor(calibration, LIGHT_FIELD[1], **options)(given["frame"])]


def case(name, optics, **options):
    return partial(restored, name=name, optics=optics, **options)


LOPSIDED = psf(replace(PLANE, aberrations={7: 0.4}), size=21)
CASES = {
    **{preset: case("plane", PLANE, preset=preset, uncertainty=True) for preset in ("live", "standard", "best")},
    "standard-2x": case("flawed", PLANE, upscale=2, uncertainty=True),
    "standard-blind": case("plane", None),
    "standard-3d": case("widefield", WIDEFIELD, uncertainty=True),
    "best-3d": case("confocal", CONFOCAL, preset="best", uncertainty=True),
    "draws": case("plane", LOPSIDED, steps=4, samples=2, regulariser="tv", regulariser_weight=0.005),
    "draws-3d": case("confocal", CONFOCAL, steps=3, samples=2),
    "gaps-3d": case("gapped", WIDEFIELD),
    **{method: case("flawed", PLANE, method=method) for method in ("richardson-lucy", "wiener")},
    **{f"{method}-3d": case("gapped", WIDEFIELD, method=method) for method in ("richardson-lucy", "wiener")},
    "one-graph": partial(graph, name="flawed"),
    "light-field": partial(volume, method="richardson-lucy"),
    # The rest use files that release 0.2.0 wrote.
    "dilfm": volume,
    "released-plane": case("plane", PLANE, model=RELEASED / "plane.onnx", uncertainty=True),
    "released-noise": case("plane", PLANE, model=RELEASED / "noise.onnx", steps=5),
    "released-fine": case("plane", PLANE, model=RELEASED / "fine.onnx", upscale=2),
    "released-stack": case("confocal", CONFOCAL, model=RELEASED / "stack.onnx", uncertainty=True),
    "released-whole": case("plane", None, model=RELEASED / "whole.onnx", upscale=2),
    "released-graph": partial(graph, name="plane", file=RELEASED / "whole.onnx"),
}


@pytest.fixture(scope="module")
def pins():
    with np.load(PINS) as file:
        return dict(file)


@pytest.mark.parametrize("name", CASES)
def test_pixels_are_as_pinned(name, pins, tmp_path, monkeypatch):
    monkeypatch.setenv("PIDDPM_CACHE", str(tmp_path))
    for found, pinned in zip(CASES[name](pins), pins[f"result {name}"], strict=True):
        assert np.isfinite(pinned).mean() > 0.9
        np.testing.assert_allclose(found, pinned, rtol=0, atol=ROUNDING * (np.nanmax(pinned) - np.nanmin(pinned)))


if __name__ == "__main__":
    with TemporaryDirectory() as cache:
        os.environ["PIDDPM_CACHE"] = cache
        made = inputs()
        np.savez_compressed(PINS, **made, **{f"result {name}": np.stack(run(made)) for name, run in CASES.items()})
