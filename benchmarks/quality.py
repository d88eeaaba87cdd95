"""The shipped models against the reference data: python benchmarks/quality.py [PART...]"""

import sys
from dataclasses import replace
from itertools import combinations, product

import numpy as np
from suites import cases, interpolate, print_header, print_row, run_parts, sample

from piddpm_runtime import Camera, Microscope, Restorer, psf, restore
from piddpm_runtime.evaluation import psnr, score
from piddpm_runtime.options import PRESETS
from piddpm_runtime.physics.binning import binned
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.specimens import specimen
from piddpm_runtime.trust.resolution import FREQUENCIES, ring_products


def suites() -> None:
    print_header("Suite", "Preset", "dB over the input", "dB over best RL", "Worst over best RL", "Flux error (%)")
    for suite, preset in product(("2d", "real", "3d"), PRESETS):
        rows = []
        for case in cases(suite):
            found, before = Restorer(case.scope, preset=preset).run(case.image), case.image.mean()
            result, (record,) = found.image, found.record["channels"]
            factor, level = record.get("brightness_factor", 1), record.get("background", 0)
            flux = 100 * abs(level + (result.mean(dtype=float) - level) / factor - before) / (before - case.offset)
            rows.append((case.psnr(result) - case.psnr(case.image), case.psnr(result) - case.best_rl_db, flux))
        means = np.mean(rows, axis=0)
        print_row(suite, preset, means[0], means[1], np.min(rows, axis=0)[1], means[2])


def blind() -> None:
    rows = np.array(
        [
            [case.psnr(x) for x in (case.image, restore(case.image), restore(case.image, case.scope))]
            for case in cases("2d")
        ]
    )
    print_header("2d without optics", "dB lost", "dB over the input", "Worst over the input")
    print_row("", np.mean(rows[:, 2] - rows[:, 1]), np.mean(rows[:, 1] - rows[:, 0]), np.min(rows[:, 1] - rows[:, 0]))


def upscale() -> None:
    print_header("Data", "Restored, then interpolated (dB)", "--upscale 2 (dB)")
    (case,) = (case for case in cases("real") if case.image.shape != case.truth.shape)
    print_row(case.name, *(case.psnr(restore(case.image, case.scope, upscale=factor)) for factor in (1, 2)))
    rows = []
    for seed in range(24):
        rng = np.random.default_rng((77, seed))
        scope = Microscope(1.2, 520, rng.uniform(0.13, 0.22))  # 1.2 to 2 times Nyquist's pixel.
        truth = [200, 2000][seed % 2] * (specimen(256, rng) + 0.03)
        image = Camera(offset=0).expose(
            binned(Blur(psf(replace(scope, pixel_um=scope.pixel_um / 2)), truth.shape)(truth)), rng
        )
        rows.append([psnr(x, truth) for x in (interpolate(restore(image, scope), 2), restore(image, scope, upscale=2))])
    print_row("24 undersampled simulations", *np.mean(rows, axis=0))


def exposures() -> None:
    """One real field at three exposures. Sharpness is the share of the brightest's power in the band's upper half."""
    scope, images = Microscope(1.3, 525, 0.0626), [sample(f"actin_exposure_{level}") for level in ("01", "04", "12")]
    print_header("Method", "1 against 4 (dB, r)", "1 against 12", "4 against 12", "Sharpness (%)")
    for method in ("richardson-lucy", "pi-ddpm"):
        results = [restore(image, scope, method=method) for image in images]
        power = ring_products(results[-1], results[-1]) * FREQUENCIES
        agreement = [
            f"{score(dim, bright, fit=True)['psnr']:.2f}, {np.corrcoef(dim.ravel(), bright.ravel())[0, 1]:.3f}"
            for dim, bright in combinations(results, 2)
        ]
        print_row(method, *agreement, 100 * power[scope.cutoff / 2 < FREQUENCIES].sum() / power.sum())


if __name__ == "__main__":
    run_parts([suites, blind, upscale, exposures], sys.argv[1:])
