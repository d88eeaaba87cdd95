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
from piddpm_runtime.model import Model
from piddpm_runtime.optics.defects import hot_pixels
from piddpm_runtime.options import Options
from piddpm_runtime.plan import Plan
from piddpm_runtime.survey import Survey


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


def speed() -> None:
    print_header("Frame", "PSF", "Restorer (ms)", "Any size (ms)", "--shape (ms)", "Difference")
    lopsided = psf(replace(SCOPE, aberrations={7: 0.5}))
    for side, name, optics in [*((n, "round", SCOPE) for n in (128, 512, 1024, 2048)), (512, "lopsided", lopsided)]:
        image, repeats = plane(side, side), max(1024 // side, 1)
        restorer, *graphs = Restorer(optics, threads=1), graph(optics), graph(optics, (side, side))
        times = [f"{cpu_ms(partial(way, image), repeats):.0f}" for way in (restorer, *graphs)]
        worst = max(difference(way(image), restorer(image)) for way in graphs)
        print_row(f"{side} x {side}", name, *times, f"{worst:.0e}")


def agreement() -> None:
    print_header("Suite", "Images", "Largest difference")
    for suite in ("2d", "real"):
        chosen = cases(suite)
        graphs = {scope: graph(scope) for scope in {case.scope for case in chosen}}
        found = [difference(graphs[case.scope](case.image), Restorer(case.scope)(case.image)) for case in chosen]
        print_row(suite, len(chosen), f"{max(found):.0e}")


def survey() -> None:
    """All that a frame costs `Restorer` outside the loop."""

    def prepare(image: np.ndarray) -> None:
        plan, counts = Plan(Survey(image[None], options), SCOPE), image.astype(np.float32)
        plan.defects.clipped(image), hot_pixels(counts, plan.psf, plan.calibration), plan.calibration.reaching(counts)

    options = Options(threads=1)
    print_header("Frame", "Survey, plan and defects (ms)", "Whole frame (ms)")
    for side in (128, 512):
        image = plane(side, side).round().astype(np.uint16)
        whole = cpu_ms(partial(Restorer(SCOPE, threads=1), image), 3)
        print_row(f"{side} x {side}", f"{cpu_ms(partial(prepare, image), 100):.2f}", f"{whole:.0f}")


if __name__ == "__main__":
    run_parts((speed, agreement, survey), sys.argv[1:])
