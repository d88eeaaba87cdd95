"""Where physics helps, at an equal training budget: python benchmarks/ablation.py [FOLDER]

Each arm is the shipped recipe cut to 1000 steps, trained into FOLDER (default runs/ablation) unless it is there.
Scores are on validation images, never on the reference suites, because they choose the shipped recipe.
"""

import sys
from pathlib import Path

import numpy as np
from recipes import trained
from suites import data, print_header, print_row

from piddpm.data.datamodule import VALIDATION, Micrographs
from piddpm.modules import DDPM
from piddpm_runtime import restore
from piddpm_runtime.evaluation import psnr

SEEDS = (0, 1)
GUIDANCES = (0, 1, 8)
ARMS = {
    "none": ("--model.nu=0", "--model.wiener_levels=[]"),
    "loss": ("--model.wiener_levels=[]",),
    "input": ("--model.nu=0",),
    "input+loss": (),
}

if __name__ == "__main__":
    folder, images = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/ablation"), data() / "train" / "2d"
    budget = (
        "--trainer.max_steps=1000",
        "--data.batch_size=16",
        "--model.learning_rate=0.002",
        "--model.compiled=false",
    )
    examples = Micrographs(images=str(images)).examples(DDPM(predicts="clean").spec, VALIDATION)
    validation = [
        [part[0].numpy() for part in parts]
        for batch in examples
        for parts in zip(batch.image, batch.observation.operator.psf, batch.truth, strict=True)
    ]

    print_header("Physics in training", *(f"Guidance {guidance}" for guidance in GUIDANCES))
    for arm, changes in ARMS.items():
        gains = []
        for seed in SEEDS:
            seeds = f"--seed_everything={seed}", f"--data.seed={seed}"
            model = trained(
                folder / f"{arm}-{seed}", "--config=standard-base", f"--data.images={images}", *budget, *seeds, *changes
            )
            gains.append(
                [
                    np.mean(
                        [
                            psnr(restore(x, k, model=model, guidance=g, threads=1), y) - psnr(x, y)
                            for x, k, y in validation
                        ]
                    )
                    for g in GUIDANCES
                ]
            )
        print_row(arm, *(", ".join(f"{gain:.2f}" for gain in column) for column in np.transpose(gains)))
