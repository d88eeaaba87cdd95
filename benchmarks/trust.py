"""Whether the uncertainty, the draws and the checks can be believed: python benchmarks/trust.py [PART...]"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
from suites import cases, print_header, print_row, run_parts, sample

from piddpm_runtime import Microscope, Restorer, psf
from piddpm_runtime.estimation.noise import measure_noise
from piddpm_runtime.options import PRESETS
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.trust.resolution import FREQUENCIES, limiting_frequency, ring_correlation, ring_products

Z_90 = 1.645  # A normal variable lies within this many standard deviations 90% of the time.


def coverage() -> None:
    groups = defaultdict(list)
    for suite, preset in [*product(["2d"], PRESETS), ("3d", "standard")]:
        for case in cases(suite):
            found = Restorer(case.scope, preset=preset, uncertainty=True).run(case.image)
            truth = case.truth
            if case.fit:
                slope, intercept = np.polyfit(found.image.ravel().astype(float), truth.ravel(), 1)
                truth = (truth - intercept) / slope
            covered = np.abs(found.image - truth) <= Z_90 * found.std
            groups[f"{suite}, {preset}, {case.group}"].append(
                (covered.mean(), covered[truth >= np.quantile(truth, 0.9)].mean())
            )
    print_header("90% interval", "Covers (%)", "Of the brightest tenth (%)")
    for name, rows in groups.items():
        print_row(name, *100 * np.mean(rows, axis=0))


def draws() -> None:
    """Eight draws of 20 steps. Spectra are compared in rings of tenths of the cutoff, averaged over the cases."""
    groups, spectra = defaultdict(list), defaultdict(list)
    for case in cases("2d"):
        found = Restorer(case.scope, samples=8, save_draws=True).run(case.image)
        calibration, blurred = measure_noise(case.image), Blur(psf(case.scope), case.image.shape)(np.array(found.draws))
        misfits = np.sqrt(
            np.mean(((blurred - case.image) / calibration.sigma(blurred - calibration.floor)) ** 2, axis=(1, 2))
        )
        lost = case.psnr(Restorer(case.scope)(case.image)) - case.psnr(found.image)
        covered = np.mean(np.abs(found.image - case.truth) <= Z_90 * found.spread)
        excess = 10 * np.log10(ring_products(*[np.array(found.draws)] * 2) / ring_products(case.truth, case.truth))
        for name in (case.group, "all"):
            groups[name].append((lost, 100 * covered, misfits.mean(), misfits.max()))
            spectra[name].append(np.interp(np.linspace(0.1, 1, 10) * case.scope.cutoff, FREQUENCIES, excess))
    print_header("2d", "Mean of 8, dB lost", "Spread covers (%)", "Misfit / noise", "Worst draw's", "Worst ring (dB)")
    for name in sorted(groups, key="all".__eq__):
        rings = np.mean(spectra[name], axis=0)
        print_row(name, *np.mean(groups[name], axis=0)[:3], np.max(groups[name], axis=0)[3], max(rings, key=abs))


def repeats() -> None:
    """Two real scans of one field."""
    scope = Microscope(1.45, 525, 0.0518, modality="confocal", pinhole_au=1.2)
    scans = [sample(f"confocal_repeat_{name}").astype(np.float32) for name in "ab"]
    first, second = (Restorer(scope, uncertainty=True).run(scan) for scan in scans)
    within = np.mean(np.abs(first.image - second.image) <= Z_90 * np.hypot(first.std, second.std))
    periods = [
        1000 * scope.pixel_um / limiting_frequency(ring_correlation(*pair))
        for pair in (scans, (first.image, second.image))
    ]
    print_header("Two confocal scans", "Agree within the 90% interval (%)", "Raw (nm)", "Restored (nm)")
    print_row("", 100 * within, *periods)


def wrong_psf() -> None:
    bright = [case for case in cases("2d") if case.group == "bright"]
    print_header("PSF", f"Bright images that fail the check, of {len(bright)}")
    for title, factor in {"Right": 1, "30% too wide": 1.3}.items():
        scopes = [replace(case.scope, pixel_um=case.scope.pixel_um / factor) for case in bright]
        print_row(
            title, sum(not Restorer(scope).check(case.image).fits for scope, case in zip(scopes, bright, strict=True))
        )


if __name__ == "__main__":
    run_parts([coverage, draws, repeats, wrong_psf], sys.argv[1:])
