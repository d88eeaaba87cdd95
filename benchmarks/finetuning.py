"""What fine-tuning gains on a kind of image that the shipped model never saw: python benchmarks/finetuning.py

The objects are a STORM image of mitochondrial membranes. Its top three quarters train, and the rest is held out.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from recipes import trained
from suites import print_header, print_row, sample

from piddpm_runtime import Microscope, restore, simulate
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.physics.binning import binned

OPTICS = {"na": 1.49, "emission_nm": 670, "pixel_um": 0.06}

if __name__ == "__main__":
    whole = binned(binned(sample("storm_mito_ref").astype(np.float32)))
    parts = [part for row in np.split(whole, 4) for part in np.split(row, 4, axis=1) if part.any()]
    with tempfile.TemporaryDirectory() as name:
        for number, part in enumerate(parts[:-4]):
            tifffile.imwrite(Path(name, f"{number}.tif"), part)
        start = time.perf_counter()
        tuned = trained(Path(name, "run"), "--config=finetune", f"--data.images={name}", f"--data.microscope={OPTICS}")
        print(f"Trained and exported in {time.perf_counter() - start:.0f} s on one core.")

        print_header("Photons", "Input (dB)", "Shipped (dB)", "Fine-tuned (dB)")
        scope = Microscope(**OPTICS)
        for photons in (100, 1000, 10000):
            pairs = [simulate(part, scope, photons, background=photons / 100) for part in parts[-4:]]
            rows = [
                [psnr(x, y) for x in (image, restore(image, scope), restore(image, scope, model=tuned))]
                for image, y in pairs
            ]
            print_row(photons, *np.mean(rows, axis=0))
