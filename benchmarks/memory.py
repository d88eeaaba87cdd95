"""Peak memory and time of the command on large files: python benchmarks/memory.py [PART...]

It needs Linux, and 9 GB in the temporary folder.
"""

import os
import sys
import tempfile
import time
from math import prod
from pathlib import Path

import numpy as np
import tifffile
from suites import print_header, print_row, run_parts
from timing import COMMAND, FLAGS, plane


def measure(shape: tuple[int, ...], dtype: str, *flags: str) -> None:
    pixels = plane(512, 512).astype(dtype)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.tif")
        frames = (np.tile(pixels, [length // 512 for length in shape[-2:]]) for _ in range(prod(shape[:-2])))
        tifffile.imwrite(source, frames, shape=shape, dtype=dtype, bigtiff=True)
        arguments = ["restore", str(source), "-o", f"{folder}/out", *FLAGS]
        start = time.perf_counter()
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        _, status, usage = os.wait4(
            os.posix_spawn(COMMAND[0], [*COMMAND, *arguments, *flags], os.environ, file_actions=quiet), 0
        )
        if status:
            raise SystemExit("piddpm failed.")
        seconds, size = time.perf_counter() - start, source.stat().st_size
    print_row(" x ".join(map(str, shape)) + f", {dtype}", size / 1e9, usage.ru_maxrss * 1024 / 1e9, seconds)


def large_plane() -> None:
    measure((8192, 8192), "uint16")


def large_stack() -> None:
    measure((40, 2048, 2048), "uint16", "--z-step=0.2")


def long_series() -> None:
    for frames in (96, 960):
        measure((frames, 1024, 1024), "float32", "--axes=TYX")


if __name__ == "__main__":
    print_header("Input", "File (GB)", "Peak memory (GB)", "Seconds")
    run_parts([large_plane, large_stack, long_series], sys.argv[1:])
