"""The same job through each interface, and a watch that is killed: python benchmarks/interfaces.py [PART...]

The part `jobs` opens napari, so without a display put `xvfb-run -a` first.
"""

import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import tifffile
from suites import print_header, print_row, run_parts
from timing import COMMAND, FLAGS, SCOPE, plane, seconds

from piddpm_runtime import Restorer
from piddpm_runtime.integrations.micromanager import LiveRestorer

SIDES = {512: 7, 2048: 2}  # With the repeats, of which the fastest counts.


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("Timed out.")
        time.sleep(0.002)


@contextmanager
def watching(folder: Path, *flags: str) -> Iterator[subprocess.Popen]:
    """Ends with SIGKILL."""
    (folder / "in").mkdir(exist_ok=True)
    command = [*COMMAND, "watch", folder / "in", "-o", folder / "out", *FLAGS, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def command_line(image: np.ndarray, folder: Path, repeats: int) -> float:
    tifffile.imwrite(folder / "a.tif", image)
    commands = ([*COMMAND, "restore", folder / "a.tif", "-o", folder / str(run), *FLAGS] for run in count())
    return seconds(lambda: subprocess.run(next(commands), check=True, stdout=subprocess.DEVNULL), 2)


def watch_folder(image: np.ndarray, folder: Path, repeats: int) -> float:
    """The time between results while files wait, which leaves out the settling."""
    with watching(folder, "--settle=0.1"):
        for number in range(repeats + 2):
            tifffile.imwrite(folder / "in" / f"{number}.tif", image)
        times = []
        for wanted in (2, repeats + 2):
            until(lambda wanted=wanted: len(list(folder.glob("out/*.tif"))) >= wanted)
            times.append(time.perf_counter())
    return (times[1] - times[0]) / repeats


def handler(image: np.ndarray, folder: Path, repeats: int) -> float:
    live = LiveRestorer(SCOPE, preset="standard", threads=Restorer().options.cores)
    return seconds(lambda: (live.frameReady(image), live.wait()), repeats)


def napari_widget(image: np.ndarray, folder: Path, repeats: int) -> float:
    """From the click until the layer is there."""
    import napari
    from qtpy.QtCore import QEventLoop

    viewer = napari.Viewer()
    widget = viewer.window.add_plugin_dock_widget("piddpm")[1]
    widget.uncertainty.setChecked(False)
    viewer.add_image(image, scale=(0.065, 0.065), metadata={"na": 1.4, "emission_nm": 520})
    loop, times = QEventLoop(), []
    viewer.layers.events.inserted.connect(lambda event: loop.quit())
    for _ in range(repeats):
        viewer.screenshot(flash=False)  # Drawing the last result is no part of the next.
        times.append(seconds(lambda: (widget.run_button.click(), loop.exec()), 1))
    viewer.close()
    return min(times)


def jobs() -> None:
    images = {side: plane(side, side).astype(np.uint16) for side in SIDES}
    python = {side: seconds(partial(Restorer(SCOPE), images[side]), repeats) for side, repeats in SIDES.items()}
    print_header("Interface", *(title for side in SIDES for title in (f"{side} x {side}, seconds", "Ratio")))
    print_row("`Restorer`", *(cell for side in SIDES for cell in (f"{python[side]:.3f}", 1.0)))
    titles = "`piddpm restore`, with start-up", "`piddpm watch`", "`LiveRestorer`", "napari"
    for title, interface in zip(titles, (command_line, watch_folder, handler, napari_widget), strict=True):
        cells = []
        for side, repeats in SIDES.items():
            with tempfile.TemporaryDirectory() as folder:
                taken = interface(images[side], Path(folder), repeats)
            cells += [f"{taken:.3f}", taken / python[side]]
        print_row(title, *cells)


def hand_over() -> None:
    """What the acquisition's thread spends on a frame, while the handler is busy and skipping."""
    print_header("Frame", "Median ms", "99th percentile ms", "A plain copy, ms")
    for side in SIDES:
        image, live, times = plane(side, side).astype(np.uint16), LiveRestorer(SCOPE), []
        for _ in range(300):
            times.append(1000 * seconds(partial(live.frameReady, image), 1))
            time.sleep(0.01)
        live.cancel()
        live.wait()
        print_row(f"{side} x {side}", *np.percentile(times, [50, 99]), 1000 * seconds(image.copy))


def kill() -> None:
    """200 files come in, every tenth in two halves. The watcher is killed at the 100th result and started again."""
    frames = plane(1280, 2560).reshape(10, 128, 20, 128).swapaxes(1, 2).reshape(200, 128, 128).astype(np.uint16)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def drop(numbers: range) -> None:
            for number in numbers:
                tifffile.imwrite(path := folder / "in" / f"{number}.tif", frames[number])
                if number % 10 == 0:
                    contents = path.read_bytes()
                    path.write_bytes(contents[: len(contents) // 2])
                    time.sleep(0.1)
                    path.write_bytes(contents)

        def results() -> dict[Path, int]:
            return {path: path.stat().st_mtime_ns for path in folder.glob("out/*.tif")}

        with watching(folder):
            drop(range(150))
            until(lambda: len(results()) >= 100)
        before = results()
        drop(range(150, 175))
        with watching(folder):
            drop(range(175, 200))
            until(lambda: len(results()) >= 200)
        restorer = Restorer(SCOPE)
        right = sum(
            np.allclose(tifffile.imread(folder / "out" / f"{number}.ome.tif"), restorer(frame), rtol=1e-5)
            for number, frame in enumerate(frames)
        )
        again, others = len(before.items() - results().items()), len(list(folder.glob("out/*"))) - 200
    print_header("Done at the kill", "Right results", "Done twice", "Other files left")
    print_row(len(before), f"{right} of 200", again, others)
    if (right, again, others) != (200, 0, 0):
        raise SystemExit(1)


if __name__ == "__main__":
    logging.getLogger("piddpm").setLevel(logging.ERROR)
    run_parts([jobs, hand_over, kill], sys.argv[1:])
