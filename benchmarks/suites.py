"""The reference data named by PIDDPM_DATA, and scores against it."""

import csv
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

from piddpm_runtime import Microscope
from piddpm_runtime.evaluation import psnr, score


def data() -> Path:
    if "PIDDPM_DATA" not in os.environ:
        raise SystemExit("Set PIDDPM_DATA to the folder that holds benchmark/, samples/ and train/.")
    return Path(os.environ["PIDDPM_DATA"]).absolute()


def sample(name: str) -> np.ndarray:
    return tifffile.imread(data() / "samples" / f"{name}.tif")


@dataclass(frozen=True)
class Case:
    """`best_rl_db` is Richardson-Lucy with the true PSF and offset, stopped at its best iteration for this image."""

    name: str
    group: str
    image: np.ndarray
    truth: np.ndarray
    scope: Microscope | None
    fit: bool = True  # The truth is in other units.
    offset: float = 0
    best_rl_db: float = float("nan")

    def scores(self, result: np.ndarray) -> dict[str, float]:
        return score(self._on_grid(result), self.truth, fit=self.fit)

    def psnr(self, result: np.ndarray) -> float:
        result = self._on_grid(result)
        return psnr(fitted(result, self.truth) if self.fit else result, self.truth)

    def _on_grid(self, result: np.ndarray) -> np.ndarray:
        same = result.shape == self.truth.shape
        return result if same else interpolate(result, self.truth.shape[-1] / result.shape[-1])


def fitted(image: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """With the scale and offset that bring it nearest to the truth."""
    centred = image - image.mean(dtype=float)
    return truth.mean(dtype=float) + centred * np.vdot(centred, truth) / np.vdot(centred, centred)


def interpolate(image: np.ndarray, factor: float) -> np.ndarray:
    return ndimage.zoom(image.astype(np.float32), factor, order=3, mode="reflect", grid_mode=True)


def cases(suite: str) -> list[Case]:
    """The suites 2d, 3d and real have optics. storm is widefield images without any, against STORM."""
    if suite == "storm":
        names = ("storm_microtubules", "storm_mito")
        return [Case(name, name, sample(f"{name}_input"), sample(f"{name}_ref"), None) for name in names]
    with (data() / "benchmark" / "cases.csv").open(newline="") as file:
        return [_case(row) for row in csv.DictReader(file) if row["suite"] == suite]


def _case(row: dict[str, str]) -> Case:
    folder, name = data() / "benchmark" / row["suite"], row["name"]
    fields = ("na", "emission_nm", "excitation_nm", "pixel_um", "z_step_um", "pinhole_au", "immersion_index")
    scope = Microscope(modality=row["modality"], **{field: float(row[field]) for field in fields if row[field]})
    images = tifffile.imread(folder / "input" / f"{name}.ome.tif"), tifffile.imread(folder / "truth" / f"{name}.tif")
    return Case(
        name, row["group"], *images, scope, row["suite"] != "2d", float(row["offset"]), float(row["best_rl_db"])
    )


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def run_parts(parts: Iterable[Callable[[], None]], wanted: list[str]) -> None:
    """Run the parts that are named, or else all."""
    logging.getLogger("piddpm").setLevel(logging.ERROR)
    by_name = {part.__name__: part for part in parts}
    if unknown := set(wanted) - set(by_name):
        raise SystemExit(f"{', '.join(unknown)}: choose among {', '.join(by_name)}.")
    for name in wanted or by_name:
        by_name[name]()
