"""The validation sets on which models and settings are chosen: python benchmarks/validation.py [SET...]

No object in them is trained on, and none is in the benchmark suites.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np
import tifffile
from accelerated import accelerated_richardson_lucy
from scipy import ndimage
from suites import Case, data, print_header, print_row, sample

from piddpm_runtime import Camera, Microscope, psf, restore
from piddpm_runtime.methods.classical import richardson_lucy
from piddpm_runtime.optics.kernels import stack_psf
from piddpm_runtime.options import PRESETS
from piddpm_runtime.physics.base import Operator
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.physics.stack_blur import StackBlur, ring_transfer
from piddpm_runtime.specimens import specimen, unit_peak
from piddpm_runtime.specimens.volumes import volume

SIDE = 160
CAMERA = Camera(gain=2, offset=100, read_noise=1.5)
PLANE_SCOPES = [
    Microscope(1.45, 560, 0.045),
    Microscope(0.8, 480, 0.11),
    Microscope(1.15, 520, 0.1),
    Microscope(1.35, 580, 0.05, modality="confocal"),
]
STACK_SCOPES = [Microscope(1.15, 540, 0.085, 0.27), Microscope(1.35, 560, 0.065, 0.17, modality="confocal")]


def planes(softness: float = 0) -> Iterator[Case]:
    """Real objects, a little out of focus."""
    held_out = [tifffile.imread(file) for file in sorted((data() / "train" / "2d").glob("*.tif"))[1::8]]
    others = [
        _binned(sample("actin_exposure_12"), 3),
        _binned(sample("er_no_metadata"), 3),
        _binned(sample("storm_microtubules_ref"), 4),
        _binned(sample("storm_mito_ref"), 8),
        _binned(sample("confocal_repeat_a") / 2 + sample("confocal_repeat_b") / 2, 3),
        sample("tirf_timelapse").mean(axis=0),
    ]
    for number, picture in enumerate([*held_out, *others]):
        y, x = ((n - SIDE) // 2 for n in picture.shape)
        crop, rng = picture[y : y + SIDE, x : x + SIDE].astype(np.float32), np.random.default_rng(number)
        crop = ndimage.gaussian_filter(crop, softness)
        field = unit_peak((crop - np.quantile(crop, 0.005)).clip(min=0)) + 0.03
        for scope in PLANE_SCOPES[number % 2 :: 2]:
            true = replace(scope, aberrations=((4, rng.uniform(0, 0.25)),))
            blur = Blur(psf(true), field.shape)
            for group, photons in {"dim": 25, "medium": 250, "bright": 2500}.items():
                yield _case(f"{number} {scope.na}", group, photons * field, scope, blur, blur, rng)


def soft() -> Iterator[Case]:
    """The same with little fine detail, where sharpening too much does most harm."""
    return planes(softness=1.2)


def misstated() -> Iterator[Case]:
    """Fine structures in haze, through aberrated optics whose NA is up to 12% off. RL has only the stated PSF."""
    scope = Microscope(1.3, 520, 0.06)
    kinds = ("filaments", "network", "filaments", "rings")
    for number, (error, kind) in enumerate(product((0.92, 1, 1.06, 1.12), kinds)):
        rng = np.random.default_rng((41, number))
        true = replace(scope, na=scope.na * error, aberrations=[(n, rng.normal(0, 0.12)) for n in (4, 5, 7, 11)])
        field = unit_peak(ndimage.gaussian_filter(_binned(specimen(768, rng, kind), 2), 0.65))
        field += rng.uniform(0, 0.4) * ndimage.gaussian_filter(field, 8) + 0.02
        blurs = (Blur(psf(each), field.shape) for each in (true, scope))
        yield _case(kind, f"NA x {error}", 8000 * field, scope, *blurs, rng, fit=True)


def stacks() -> Iterator[Case]:
    for number, (kind, softness) in enumerate(product(("filaments", "vesicles", "nuclei"), (0, 0.8))):
        rng = np.random.default_rng((43, number))
        field = volume((28, 80, 80), 3, rng, kind)
        field[:2] = field[-2:] = 0  # Richardson-Lucy is told that nothing lies beyond the stack.
        field = ndimage.gaussian_filter(field, softness)
        for scope in STACK_SCOPES:
            blur = StackBlur(ring_transfer(stack_psf(scope, len(field))), len(field), beyond=0)
            unit = field / blur(field).max()
            for light, photons in {"dim": 60, "bright": 2000}.items():
                group, name = f"{scope.modality}, {light}", f"{kind} {softness}"
                yield _case(name, group, photons * (unit + 0.02), scope, blur, blur, rng, fit=True)


def _binned(image: np.ndarray, factor: int) -> np.ndarray:
    side = len(image) // factor
    return image[: side * factor, : side * factor].reshape(side, factor, side, factor).mean(axis=(1, 3))


def _case(
    name: str,
    group: str,
    photons: np.ndarray,
    scope: Microscope,
    blur: Operator,
    rl_blur: Operator,
    rng: np.random.Generator,
    fit: bool = False,
) -> Case:
    image = CAMERA.expose(blur(photons.astype(np.float32)), rng).round()
    case, best = Case(name, group, image, CAMERA.counts(photons), scope, fit), -np.inf
    for iterate, most in ((richardson_lucy, 12), (accelerated_richardson_lucy, 300)):
        worse = 0
        for estimate in islice(iterate(image - CAMERA.offset, rl_blur), most):
            found = case.psnr(estimate + CAMERA.offset)
            best, worse = max(best, found), (worse + 1) * (found < best)
            if worse > 12:
                break
    return replace(case, best_rl_db=best)


if __name__ == "__main__":
    print_header("Set", "Group", *(f"{preset}: dB over best RL, and worst" for preset in PRESETS))
    for cases in (planes, soft, misstated, stacks):
        if cases.__name__ in (sys.argv[1:] or [cases.__name__]):
            groups: dict[str, list] = {}
            for case in cases():
                results = (restore(case.image, case.scope, preset=preset) for preset in PRESETS)
                groups.setdefault(case.group, []).append([case.psnr(result) - case.best_rl_db for result in results])
            for group, rows in groups.items():
                print_row(cases.__name__, group, *(f"{each.mean():.2f}, {each.min():.2f}" for each in np.array(rows).T))
