"""Every feature through every interface, beside a peer in the same run: python benchmarks/speed.py [PART...]

The part `jobs` opens napari, so without a display put `xvfb-run -a` first.
"""

import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import tifffile
from recipes import trained
from suites import print_header, print_row, run_parts
from timing import COMMAND, FLAGS, SCOPE, compare, comparison_header, plane, red_lionfish, seconds

from piddpm_runtime import Microscope, Restorer, psf, restore, simulate
from piddpm_runtime.methods.conditioning.base import Observation
from piddpm_runtime.options import PRESETS
from piddpm_runtime.specimens.volumes import volume

STACK_SCOPE = Microscope(1.2, 520, 0.08, z_step_um=0.25)
OURS = {f"`{preset}`": {"preset": preset} for preset in PRESETS} | {"Our RL-30": {"method": "richardson-lucy"}}
PEER_SCRIPT = """
import sys, tifffile
from RedLionfishDeconv import doRLDeconvolutionFromNpArrays as deconvolve
image, kernel = (tifffile.imread(name)[None] for name in sys.argv[1:3])
tifffile.imwrite(sys.argv[3], deconvolve(image, kernel, niter=30, method="cpu"))
"""
FILLING_BATCHES, TIMED_BATCHES = 150, 400  # The first ones fill the device with objects and PSFs.

run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def against_peers(job: str, image: np.ndarray, scope: Microscope, peers: dict) -> None:
    """A row of seconds, each with how many times as fast as the fastest peer that is."""
    repeats = int(np.clip(2**23 // image.size, 1, 12))
    name, theirs = min(((name, seconds(peer, repeats)) for name, peer in peers.items()), key=lambda pair: pair[1])
    cells = []
    for options in OURS.values():
        slow = options.get("preset") == "best"
        if slow and image.size > 2**23:
            cells.append("")
            continue
        ours = seconds(partial(restore, image, scope, **options), 1 + repeats // 4 if slow else repeats)
        cells.append(f"{ours:.3g} ({theirs / ours:.1f}x)")
    print_row(job, f"{name} {theirs:.3g}", *cells)


def planes() -> None:
    from skimage.restoration import richardson_lucy

    print_header("Seconds", "Fastest peer", *OURS)
    shapes = [(128, 128), (256, 256), (502, 502), (512, 512), (1024, 1024), (1999, 2503), (4096, 4096), (8192, 8192)]
    for shape in shapes:
        image = plane(*shape)
        peers = {"RedLionfish": red_lionfish(image, SCOPE)}
        if image.size < 2**20:
            peers["scikit-image"] = partial(richardson_lucy, image, psf(SCOPE, size=33), 30)
        against_peers("{} x {}".format(*shape), image, SCOPE, peers)
    series = plane(40 * 256, 256).reshape(40, 256, 256)
    each = [red_lionfish(frame, SCOPE) for frame in series]
    against_peers("40 frames of 256 x 256", series, SCOPE, {"RedLionfish": lambda: [peer() for peer in each]})


def stack(slices: int, height: int, width: int) -> np.ndarray:
    small = simulate(volume((slices, 128, 128), 3, np.random.default_rng(0)), STACK_SCOPE, 5000, background=5)[0]
    return np.pad(small, [(0, 0), (0, height - 128), (0, width - 128)], "symmetric")


def stacks() -> None:
    print_header("Seconds", "Fastest peer", *OURS)
    for shape in ((16, 128, 128), (45, 301, 203), (32, 512, 512)):
        image = stack(*shape)
        against_peers(
            "{} x {} x {}".format(*shape), image, STACK_SCOPE, {"RedLionfish": red_lionfish(image, STACK_SCOPE)}
        )


def extras() -> None:
    """What each option costs."""
    comparison_header()
    image, deep = plane(1024, 1024), stack(16, 256, 256)
    plain = seconds(partial(restore, image, SCOPE))
    for title, optics, options in (
        ("uncertainty", SCOPE, {"uncertainty": True}),
        ("no optics", None, {}),
        ("`--upscale 2`", SCOPE, {"upscale": 2}),
        ("a draw of 20 steps", SCOPE, {"steps": 20}),
        ("Wiener's filter", SCOPE, {"method": "wiener"}),
    ):
        repeats = 1 if "steps" in options else 3
        compare(
            f"1024 x 1024 with {title}", seconds(partial(restore, image, optics, **options), repeats), "plain", plain
        )
    unsure, plain = (seconds(partial(restore, deep, STACK_SCOPE, uncertainty=wanted), 3) for wanted in (True, False))
    compare("16 x 256 x 256 with uncertainty", unsure, "plain", plain)


def command_line() -> None:
    comparison_header()
    start = seconds(partial(run, [sys.executable, "-c", ""]))
    compare("`piddpm --help`", seconds(partial(run, [*COMMAND, "--help"])), "Python's start", start)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def command(source: Path, *flags: str) -> None:
            run([*COMMAND, "restore", source, "-o", tempfile.mkdtemp(dir=folder), *FLAGS, *flags])

        tifffile.imwrite(kernel := folder / "psf.tif", psf(SCOPE, size=33))
        for side in (512, 2048):
            tifffile.imwrite(source := folder / "one.tif", plane(side, side).astype(np.uint16))
            plain = seconds(partial(command, source), 3)
            script = seconds(partial(run, [sys.executable, "-c", PEER_SCRIPT, source, kernel, folder / "out.tif"]), 2)
            compare(f"{side} x {side}, file to file, with start-up", plain, "A RedLionfish script", script)
            compare("The same with `--report`", seconds(partial(command, source, "--report"), 2), "plain", plain)

        frames, restorer = plane(200 * 256, 256).reshape(200, 256, 256).astype(np.uint16), Restorer(SCOPE)
        (many := folder / "many").mkdir()
        for number, frame in enumerate(frames):
            tifffile.imwrite(many / f"{number}.tif", frame)
        python = seconds(lambda: list(map(restorer, frames)), 1)
        compare("200 files of 256 x 256", seconds(partial(command, many), 1), "`Restorer`, frame by frame", python)


def training() -> None:
    """The CPU time of each part of a step, for a batch of 24 in a long run. Workers can share all of the first part."""
    import torch

    from piddpm.data.datamodule import Micrographs
    from piddpm.modules import PIDDPM

    def network_step(module: PIDDPM, seen: Observation) -> None:
        module.network(seen.image, seen.features, torch.zeros(24), seen.optics)[0].sum().backward()

    torch.set_num_threads(1)
    print_header("Milliseconds", "Objects and PSFs", "Blur, noise and conditioning", "The network")
    for title, settings in (("Planes", {"wiener_levels": [1] * 4}), ("Stacks", {"slices": 5, "nu": 0})):
        module = PIDDPM(predicts="clean", **settings)
        stream, supplying, assembling = Micrographs(batch_size=24).stream(module.spec), [], []
        deliveries = iter(stream.loader(lambda: (range(start, start + 24) for start in count(0, 24)), workers=0))
        for _ in range(FILLING_BATCHES + TIMED_BATCHES):
            start, delivery = time.process_time(), next(deliveries)
            delivered, example = time.process_time(), stream.receive(delivery)
            supplying.append(delivered - start)
            assembling.append(time.process_time() - delivered)
        step = partial(network_step, module, example.observation)
        network = min(timeit.repeat(step, timer=time.process_time, number=1))
        print_row(
            title,
            *(f"{1e3 * np.mean(part[FILLING_BATCHES:]):.0f}" for part in (supplying, assembling)),
            f"{1e3 * network:.0f}",
        )


def paper_size() -> None:
    """The weights do not affect the time, so the large network is trained for one step."""
    comparison_header()
    image = plane(64, 64)
    with tempfile.TemporaryDirectory() as folder:
        brief = ["--trainer.max_steps=1", "--data.batch_size=1", "--data.patch=32", "--data.workers=0"]
        large = Restorer(
            SCOPE, model=trained(Path(folder), "--config=pi_ddpm", "--config=paper_size", *brief), samples=1
        )
        compare(
            "64 x 64",
            seconds(partial(restore, image, SCOPE)),
            "29M parameters, 200 steps",
            seconds(partial(large, image), 1),
        )


if __name__ == "__main__":
    import interfaces
    import lightfield_speed
    import live
    import one_graph

    others = [live.frames, interfaces.jobs, interfaces.hand_over, one_graph.graphs]
    others += [lightfield_speed.projection, lightfield_speed.pursuit]
    run_parts([planes, stacks, extras, command_line, *others, training, paper_size], sys.argv[1:])
