"""The whole-sampler graph beside `Restorer`, each on one thread: python benchmarks/one_graph.py [PART...]"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from suites import cases, print_header, print_row, run_parts
from timing import SCOPE, plane

from piddpm_export import export_whole_sampler
from piddpm_runtime import Restorer, psf
from piddpm_runtime.models.session import Model


def graph(optics: object, shape: tuple[int, int] | None = None) -> Callable[[np.ndarray], np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        export_whole_sampler("standard", file := Path(folder, "whole.onnx"), optics, shape=shape)
        model = Model(file)
    return lambda image: model.run(["image"], {"frame": image.astype(np.float32)[None, None]})[0][0, 0]


def cpu_ms(action: Callable[[], object], repeats: int) -> float:
    action()
    start = time.process_time()
    for _ in range(repeats):
        action()
    return 1000 * (time.process_time() - start) / repeats


def difference(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / np.ptp(expected))


def graphs() -> None:
    print_header("Frame", "PSF", "Restorer (ms)", "Any size (ms)", "--shape (ms)", "Difference")
    lopsided = psf(replace(SCOPE, aberrations={7: 0.5}))
    for side, name, optics in [*((n, "round", SCOPE) for n in (128, 512, 1024, 2048)), (512, "lopsided", lopsided)]:
        image, repeats = plane(side, side), max(1024 // side, 1)
        restorer, *exported = Restorer(optics, threads=1), graph(optics), graph(optics, (side, side))
        times = [f"{cpu_ms(partial(way, image), repeats):.0f}" for way in (restorer, *exported)]
        worst = max(difference(way(image), restorer(image)) for way in exported)
        print_row(f"{side} x {side}", name, *times, f"{worst:.0e}")


def agreement() -> None:
    print_header("Suite", "Images", "Largest difference")
    for suite in ("2d", "real"):
        chosen = cases(suite)
        exported = {scope: graph(scope) for scope in {case.scope for case in chosen}}
        found = [difference(exported[case.scope](case.image), Restorer(case.scope)(case.image)) for case in chosen]
        print_row(suite, len(chosen), f"{max(found):.0e}")


if __name__ == "__main__":
    run_parts((graphs, agreement), sys.argv[1:])
