"""The paper's comparison on our data: python benchmarks/comparison.py [FOLDER]

It trains the small recipes into FOLDER (default runs/comparison), unless they are there. All runs on one core.
"""

import sys
import time
from pathlib import Path

import numpy as np
from recipes import trained
from suites import cases, data, print_header, print_row

from piddpm_runtime import restore

SUITES = ("2d", "real", "storm")

if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/comparison")
    methods = {"Input": None, "Richardson-Lucy, 30 iterations": {"method": "richardson-lucy"}}
    for title, name in {"U-Net": "unet", "DDPM": "ddpm", "PI-DDPM": "pi_ddpm"}.items():
        methods[title] = {"model": trained(folder / name, f"--config={name}", f"--data.images={data() / 'train/2d'}")}
    methods["Shipped"] = {}

    print_header("PSNR / MS-SSIM / NRMSE", *SUITES, "Seconds a megapixel")
    for title, options in methods.items():
        cells, seconds, pixels = [], 0.0, 0
        for suite in SUITES:
            rows = []
            for case in cases(suite):
                start = time.process_time()
                result = case.image if options is None else restore(case.image, case.scope, threads=1, **options)
                seconds, pixels = seconds + time.process_time() - start, pixels + case.image.size
                rows.append(list(case.scores(result).values()))
            cells.append("{:.2f} / {:.3f} / {:.4f}".format(*np.mean(rows, axis=0)))
        print_row(title, *cells, 1e6 * seconds / pixels)
