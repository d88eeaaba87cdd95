"""Frame after frame through one `Restorer`: python benchmarks/live.py. It needs Linux."""

import os
import time
from pathlib import Path

import numpy as np
from suites import print_header, print_row
from timing import SCOPE, plane, red_lionfish, seconds

from piddpm_runtime import Restorer

FRAMES = 5000


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def frames() -> None:
    """Each frame is a different part of a large image, and is measured afresh."""
    source, restorer = plane(1024, 1024).astype(np.uint16), Restorer(SCOPE, preset="live")
    peer, times, memory = seconds(red_lionfish(source[:512, :512], SCOPE), 9), np.zeros(FRAMES), {}
    for number, (y, x) in enumerate(np.random.default_rng(0).integers(512, size=(FRAMES, 2))):
        frame, start = source[y : y + 512, x : x + 512].copy(), time.perf_counter()
        restorer(frame)
        times[number] = time.perf_counter() - start
        if number + 1 in (100, FRAMES):
            memory[f"MB after {number + 1}"] = resident_mb()
    median, worst = np.percentile(times, [50, 99])
    print_header("Median (ms)", "99th percentile (ms)", "RedLionfish (ms)", "Times as fast", *memory)
    print_row(1000 * median, 1000 * worst, 1000 * peer, peer / median, *memory.values())


if __name__ == "__main__":
    frames()
