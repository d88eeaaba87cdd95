"""Light-field quality: python benchmarks/lightfield_quality.py [PART...]

`real` needs PIDDPM_DATA and Linux. The other parts use the cached default dictionaries, and train them if they must.
"""

import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
from accelerated import accelerated_richardson_lucy
from lightfield_peer import Pyolaf
from scipy import ndimage
from skimage.metrics import structural_similarity
from suites import data, fitted, print_header, print_row, run_parts
from timing import COMMAND

from piddpm_runtime.evaluation import psnr
from piddpm_runtime.lightfield import (
    Calibration,
    Dictionary,
    Optics,
    Projector,
    Reconstructor,
    Voxels,
    find_cells,
    objects,
    projector,
    summarize,
    traces,
    train,
)
from piddpm_runtime.lightfield.dilfm import DiLFM
from piddpm_runtime.lightfield.estimate import first_estimate
from piddpm_runtime.lightfield.grid import aligned_grid
from piddpm_runtime.lightfield.screening import screen
from piddpm_runtime.methods.classical import richardson_lucy
from piddpm_runtime.physics.base import Operator
from piddpm_runtime.physics.light_field import cropped
from piddpm_runtime.specimens.volumes import volume

OPTICS, VOXELS = Optics(60, 1.2, 1.35, 593, 100, 2500, 100 / 15), Voxels(-15, 15, 1.5)
LENSLETS, FOCUS = 20, 10
PEAK = 4000  # Counts.
NOISE_DB = (15.9, 23.5, 33.2)  # The paper's lowest, middle and highest PSNR of a frame.
SEED = 777  # Training draws from other streams.
RL = "RL at its best iteration"
COLUMNS = ("PSNR", "over RL", "SSIM", "1 − SSIM over RL's")


def rectified(optics: Optics, lenslets: int) -> Calibration:
    shape = (lenslets * optics.views,) * 2
    return Calibration(optics, shape, aligned_grid(shape, optics), np.zeros((), np.float32))


def exposed(make: Callable, count: int, psnr_db: float, project: Projector) -> tuple[list[np.ndarray], np.ndarray]:
    """Truths and their frames. Every noise level gets the same objects."""
    truths, frames = [], []
    for number in range(count):
        rng = np.random.default_rng([SEED, number])
        truth = make(project.volume_shape, VOXELS.aspect(OPTICS), rng)
        truths.append(truth * (PEAK / project(truth).max()))
        frames.append(objects.noisy(np.maximum(project(truths[-1]), 0), psnr_db, rng))
    return truths, np.stack(frames)


def best_of(estimates: Iterator[np.ndarray], truth: np.ndarray) -> np.ndarray:
    """The estimate nearest to the truth among the first 150. The search ends once five in a row gain under 0.01 dB."""
    best, highest, last_gain = truth, -np.inf, 0
    for number, estimate in enumerate(islice(estimates, 150)):
        if (found := psnr(estimate, truth)) > highest + 0.01:
            last_gain = number
        if found > highest:
            best, highest = estimate.copy(), found
        if number >= last_gain + 5:
            break
    return best


def best_rl(frame: np.ndarray, project: Operator, truth: np.ndarray, crop: Callable = np.asarray) -> np.ndarray:
    """Plain or accelerated, whichever does better."""
    runs = (map(crop, iterate(frame, project)) for iterate in (richardson_lucy, accelerated_richardson_lucy))
    return max((best_of(estimates, truth) for estimates in runs), key=partial(psnr, truth=truth))


def best_rl_with_margin(frame: np.ndarray, ours: Reconstructor, truth: np.ndarray) -> np.ndarray:
    """As the command runs it: like DiLFM, it is not told that nothing lies outside the field."""
    counts, physics = ours.counts_and_physics([screen(frame, ours.calibration)])
    return best_rl(counts, physics.projection, truth, lambda volumes: cropped(volumes[0], ours.voxels.per_lenslet))


def dilfm_stages(frame: np.ndarray, ours: Reconstructor, dictionaries: list[Dictionary]) -> list[np.ndarray]:
    """The first estimate, and what each dictionary makes of it."""
    counts, physics = ours.counts_and_physics([screen(frame, ours.calibration)])
    first = first_estimate(counts, physics.projection, ours.iterations)
    stages = [first, *(DiLFM(each).refined(first, counts, physics.projection) for each in dictionaries)]
    return [cropped(stage[0], ours.voxels.per_lenslet) for stage in stages]


def anti_aliased(frame: np.ndarray, project: Projector, smooth: Callable) -> Iterator[np.ndarray]:
    """RL with pyolaf's filter after each iteration. It runs on our projector, so that its PSF is exact too."""
    frame, sensitivity = np.maximum(frame, 0), project.adjoint(np.ones_like(frame))
    estimate = project.adjoint(frame) / sensitivity
    while True:
        estimate = smooth(estimate * project.adjoint(frame / np.maximum(project(estimate), 1e-3)) / sensitivity)
        yield estimate


def scores(result: np.ndarray, truth: np.ndarray) -> list[float]:
    """PSNR and SSIM over the whole truth's range, for the volume and then for its focal plane."""
    span = float(truth.max())
    similar = [structural_similarity(*planes, data_range=span) for planes in zip(result, truth, strict=True)]
    errors = np.mean((result - truth) ** 2, axis=(1, 2), dtype=float) / span**2
    return [-10 * np.log10(errors.mean()), np.mean(similar), -10 * np.log10(errors[FOCUS]), similar[FOCUS]]


def print_scores(title: str, found: dict[str, list], names: list[str]) -> None:
    baseline = np.mean(found[RL], axis=0)
    for name in names:
        cells = []
        for (db, ssim), (rl_db, rl_ssim) in zip(
            np.mean(found[name], axis=0).reshape(2, 2), baseline.reshape(2, 2), strict=True
        ):
            cells += [db, f"{db - rl_db:+.2f}", f"{ssim:.3f}", (1 - ssim) / (1 - rl_ssim)]
        print_row(title, name, *cells)


def simulated() -> None:
    """Each volume has objects in its focal plane, or that plane's scores would say nothing."""
    project = projector(OPTICS, VOXELS, (LENSLETS, LENSLETS))
    ours = Reconstructor(rectified(OPTICS, LENSLETS), VOXELS)
    brief = Reconstructor(ours.calibration, VOXELS, iterations=3)
    clean, smooth = train(OPTICS, VOXELS, noise=False), Pyolaf(OPTICS, VOXELS, LENSLETS).anti_aliasing()

    def in_focus(make: Callable, *arguments: object) -> np.ndarray:
        while (truth := make(*arguments))[FOCUS].max() < 0.3:
            pass
        return truth

    groups: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for make in (objects.beads, objects.nuclei):
        for psnr_db in NOISE_DB:
            truths, frames = exposed(partial(in_focus, make), 4, psnr_db, project)
            for truth, frame, short in zip(truths, frames, brief(frames), strict=True):
                first, without_noise, usual = dilfm_stages(frame, ours, [clean, ours.dictionary])
                results = {
                    "Empty volume": np.zeros_like(truth),
                    RL: best_rl_with_margin(frame, ours, truth),
                    "The same, told that nothing lies outside": best_rl(frame, project, truth),
                    "Anti-aliased RL at its best": best_of(anti_aliased(frame, project, smooth), truth),
                    "Dictionaries on 3 iterations": short,
                    "First estimate alone": first,
                    "DiLFM, trained without noise": without_noise,
                    "DiLFM": usual,
                }
                for name, result in results.items():
                    found = scores(result, truth)
                    for group in (
                        "All",
                        make.__name__.title(),
                        f"{psnr_db} dB",
                        f"{make.__name__.title()}, {psnr_db} dB",
                    ):
                        groups[group][name].append(found)
    print_header("Cases", "Method", *COLUMNS, *(f"Focal {title}" for title in COLUMNS))
    for group in sorted(groups, key=lambda group: ("," in group, "dB" in group, group)):
        names = list(results) if group == "All" else list(results)[-1 if "," in group else -2 :]
        print_scores(group, groups[group], names)


def other_kinds() -> None:
    """At the middle noise level. These nuclei are twice the size of those in `simulated`."""
    project, ours = projector(OPTICS, VOXELS, (LENSLETS, LENSLETS)), Reconstructor(rectified(OPTICS, LENSLETS), VOXELS)
    print_header("Objects", "PSNR over RL", "1 − SSIM over RL's")
    for kind in ("nuclei", "vesicles", "filaments", "spots", "texture"):
        truths, frames = exposed(partial(volume, kind=kind), 2, NOISE_DB[1], project)
        found = [
            [scores(result, truth)[:2], scores(best_rl_with_margin(frame, ours, truth), truth)[:2]]
            for truth, frame, result in zip(truths, frames, ours(frames), strict=True)
        ]
        (db, ssim), (rl_db, rl_ssim) = np.mean(found, axis=0)
        print_row(kind, f"{db - rl_db:+.2f}", (1 - ssim) / (1 - rl_ssim))


def calcium(dilfm_iterations: tuple[int, ...] = (5, 10, 50)) -> None:
    """100 active and 50 silent nuclei of 6 µm in a haze, over 48 frames with a PSNR of 15.9 dB."""
    optics, voxels, lenslets = Optics(20, 0.5, 1.33, 520, 100, 2100, 100 / 13), Voxels(-32, 32, 4), 20
    project, rng = projector(optics, voxels, (lenslets, lenslets)), np.random.default_rng(SEED)
    shape, aspect, radius = project.volume_shape, voxels.aspect(optics), 3 / voxels.width_um(optics)
    spacing, centres, active, count = np.array([aspect, 1, 1]), [], 100, 48
    while len(centres) < active + 50:
        centre = rng.uniform(radius, (np.array(shape) - 1) * spacing - radius)
        if all(np.linalg.norm(centre - other) > 2.5 * radius for other in centres):
            centres.append(centre)
    spikes = rng.random((count, len(centres))) < 0.03
    spikes[rng.integers(count, size=active), np.arange(active)], spikes[:, active:] = True, False
    decay = np.tril(np.exp(-np.subtract.outer(*[np.arange(count)] * 2) / 3))
    changes, resting = decay @ (spikes * rng.lognormal(0, 0.4, len(centres))), rng.lognormal(0, 0.4, len(centres))
    radii, bleaching = np.full(len(centres), radius), np.linspace(1, 0.8, count)[:, None, None]
    light = np.stack(
        [project(objects.spheres(shape, aspect, centres, radii, resting * (1 + row)) + 0.02) for row in changes]
    )
    frames = objects.noisy(np.maximum(light * bleaching * PEAK / light.max(), 0), NOISE_DB[0], rng)

    def report(title: str, series: np.ndarray) -> None:
        activity = summarize(series)
        smooth = ndimage.gaussian_filter(activity.std, radius / spacing / 2.5)
        peaks = np.argwhere(smooth == ndimage.maximum_filter(smooth, (3, 5, 5)))
        false = np.cumsum((ranked := matches(peaks[np.argsort(-smooth[*peaks.T])])) < 0)
        cells = find_cells(activity.own_std, 2 * radius / spacing)
        found = matches(cells.centres)
        alike = [
            np.corrcoef(trace, changes[:, n])[0, 1]
            for trace, n in zip(traces(series, cells).T, found, strict=True)
            if n >= 0
        ]
        revealed = (np.sum(ranked[false <= allowed] >= 0) for allowed in (1, 5, 10))
        print_row(title, *revealed, np.sum(found >= 0), np.sum(found < 0), np.median(alike) if alike else "none")

    def matches(peaks: np.ndarray) -> np.ndarray:
        """For each peak, the active neuron that it is the first to fall within 4.5 µm of, or −1."""
        distances = np.linalg.norm((peaks * spacing)[:, None] - centres[:active], axis=2)
        nearest = np.where(distances.min(axis=1) <= 1.5 * radius, distances.argmin(axis=1), -1)
        return np.where(np.isin(np.arange(len(peaks)), np.unique(nearest, return_index=True)[1]), nearest, -1)

    print_header(
        "Method", "Neurons at 1 false", "at 5", "at 10", "`summarize` finds", "and false", "Traces' correlation"
    )
    for iterations, series in enumerate(islice(richardson_lucy(frames, project), 40), start=1):
        if iterations in (2, 3, 5, 10, 20, 40):
            report(f"RL, {iterations} iterations", series)
    for iterations in dilfm_iterations:
        ours = Reconstructor(rectified(optics, lenslets), voxels, iterations=iterations)
        report(f"DiLFM, {iterations} iterations", ours(frames))


def run(name: str, folder: str, depths: str, *flags: str) -> tuple[np.ndarray, float, float]:
    """The command's volume, seconds and peak gigabytes, with the cache in `folder`."""
    source, result = data() / "lightfield" / name, Path(folder, "volume.tif")
    camera = [f"--{kind}={source / kind}.tif" for kind in ("white", "dark") if (source / f"{kind}.tif").exists()]
    arguments = ["lightfield", "reconstruct", str(next(source.glob("lightfield*.tif"))), f"--depths={depths}", *flags]
    arguments += [f"--optics={source / 'optics.yaml'}", *camera, f"--output={result}", "--overwrite"]
    start, quiet = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    environment = os.environ | {"PIDDPM_CACHE": folder}
    _, status, usage = os.wait4(os.posix_spawn(COMMAND[0], [*COMMAND, *arguments], environment, file_actions=quiet), 0)
    if status:
        raise SystemExit("piddpm failed.")
    return tifffile.imread(result), time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def radius_um(image: np.ndarray, spacing: list[float]) -> float:
    """Of the circle or sphere that best fits the voxels above 0.4 of the brightest thousandth."""
    points = np.argwhere(image > 0.4 * np.quantile(image, 0.999)) * spacing
    *centre, rest = np.linalg.lstsq(np.c_[2 * points, np.ones(len(points))], (points**2).sum(axis=1))[0]
    return float(np.sqrt(rest + np.dot(centre, centre)))


def grid_shares(plane: np.ndarray) -> list[float]:
    """The per cent of a plane's power at the lenslets' frequency and its harmonics, and within a tenth of them."""
    power = np.abs(np.fft.fft2(plane - plane.mean())) ** 2
    fy, fx = np.meshgrid(*(np.fft.fftfreq(length, 1 / VOXELS.per_lenslet) for length in plane.shape), indexing="ij")
    distance = np.where(np.hypot(fy, fx) > 0.5, np.hypot(fy - fy.round(), fx - fx.round()), 1)
    return [float(100 * power[distance <= width].sum() / power.sum()) for width in (1e-6, 0.1)]


def real(names: tuple[str, ...] = ("guv", "guv_simulated", "worm")) -> None:
    """Each DiLFM run starts with an empty cache."""
    print_header("Data", "Method", "Seconds", "Peak memory (GB)", "Radius (µm)", "Grid (%)", "Near it (%)", "PSNR")
    for name in names:
        depths = "-26:0:2" if name == "worm" else "-15:15:1.5"
        width = VOXELS.width_um(Optics.load(data() / "lightfield" / name / "optics.yaml"))
        with tempfile.TemporaryDirectory() as folder:
            for method in ("dilfm", "richardson-lucy"):
                result, seconds, memory = run(name, folder, depths, f"--method={method}")
                print_row(name, method, f"{seconds:.0f}", memory, *measures(name, result, width))


def measures(name: str, result: np.ndarray, width: float) -> list[object]:
    if name == "worm":
        return ["", *grid_shares(result[-1]), ""]
    if name == "guv":
        return [radius_um(result[FOCUS], [width, width]), *grid_shares(result[FOCUS]), ""]
    shell, spacing = tifffile.imread(data() / "lightfield" / name / "truth.tif"), [VOXELS.step_um, width, width]
    places = (np.indices(result.shape).T - (np.array(result.shape) - 1) / 2) * spacing / 0.5778 + (len(shell) - 1) / 2
    layers = [places + np.array([shift * VOXELS.step_um / 0.5778, 0, 0]) for shift in (-1 / 3, 0, 1 / 3)]
    truth = np.mean([ndimage.map_coordinates(shell.astype(float), layer.T, order=1) for layer in layers], axis=0)
    return [radius_um(result, spacing), *grid_shares(result[FOCUS]), psnr(fitted(result, truth), truth)]


if __name__ == "__main__":
    run_parts([simulated, other_kinds, calcium, real], sys.argv[1:])
