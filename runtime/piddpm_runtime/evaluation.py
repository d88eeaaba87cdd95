"""Scoring images against their truths, without torch."""

import csv
from pathlib import Path

import numpy as np
from scipy import ndimage

from piddpm_runtime.arrays import finite
from piddpm_runtime.batch.inputs import images_in
from piddpm_runtime.batch.outputs.quantising import in_counts
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import atomic, image_name
from piddpm_runtime.io.readers import open_image

SCALE_WEIGHTS = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333])  # Wang, Simoncelli and Bovik (2003).
MS_SSIM_SIDE = 176  # Five scales of an 11-pixel window.
COLUMNS = {"psnr": "PSNR (dB)", "ms_ssim": "MS-SSIM", "nrmse": "NRMSE"}

Scores = dict[str, float]


def nrmse(image: np.ndarray, truth: np.ndarray) -> float:
    """The RMS error over the truth's range."""
    return float(np.sqrt(np.mean(np.subtract(image, truth, dtype=float) ** 2)) / np.ptp(truth))


def psnr(image: np.ndarray, truth: np.ndarray) -> float:
    """The peak signal-to-noise ratio in dB, whose peak is the truth's range."""
    with np.errstate(divide="ignore"):
        return float(-20 * np.log10(nrmse(image, truth)))


def ms_ssim(image: np.ndarray, truth: np.ndarray) -> float:
    """Five-scale structural similarity over the truth's range, averaged over planes. NaN if they are too small."""
    if min(truth.shape[-2:]) < MS_SSIM_SIDE:
        return float("nan")
    # The luminance term would be blinded by a camera's offset.
    x, y = ((a.reshape(-1, *a.shape[-2:]).astype(float) - truth.min()) / np.ptp(truth) for a in (image, truth))
    terms = []
    for scale in range(len(SCALE_WEIGHTS)):
        mean_x, mean_y = _local_mean(x), _local_mean(y)
        spread = _local_mean(x * x + y * y) - mean_x**2 - mean_y**2
        similarity = (2 * (_local_mean(x * y) - mean_x * mean_y) + 0.03**2) / (spread + 0.03**2)
        if scale == len(SCALE_WEIGHTS) - 1:
            similarity *= (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
        terms.append(similarity.mean(axis=(1, 2)).clip(min=0))
        x, y = _halved(x), _halved(y)
    return float(np.prod(np.array(terms) ** SCALE_WEIGHTS[:, None], axis=0).mean())


def score(image: np.ndarray, truth: np.ndarray, *, fit: bool = False) -> Scores:
    """With `fit`, the image first gets the scale and offset that bring it nearest to the truth."""
    if image.shape != truth.shape:
        raise InputError(f"The image has the shape {image.shape}, but its truth has {truth.shape}.")
    image, truth = finite(image), finite(truth)
    if not np.ptp(truth):
        raise InputError("The truth is flat, so it has no range to score against.")
    if fit:
        centred = image - image.mean(dtype=float).astype(np.float64)
        image = truth.mean(dtype=float) + centred * np.vdot(centred, truth) / (np.vdot(centred, centred) or 1)
    return {"psnr": psnr(image, truth), "ms_ssim": ms_ssim(image, truth), "nrmse": nrmse(image, truth)}


def evaluate(restored: Path, truth: Path, *, fit: bool = False) -> dict[str, Scores]:
    """The scores of a file, or of each file in a folder against the truth of the same name."""
    images, truths = _by_name(restored), _by_name(truth)
    if len(images) == 1 and truth in truths.values():
        truths = dict.fromkeys(images, truth)
    rows = {}
    for name, file in images.items():
        with open_image(file) as found:
            if (found[0].record or {}).get("layer", "image") != "image" and len(images) > 1:
                continue  # An uncertainty or a draw beside its result.
            if name not in truths:
                raise InputError(f"{file} has no truth of the same name in {truth}.")
            with open_image(truths[name]) as wanted:
                if len(found) != len(wanted):
                    raise InputError(f"{file} has {len(found)} scenes, but its truth has {len(wanted)}.")
                for number, pair in enumerate(zip(found, wanted, strict=True)):
                    try:
                        rows[f"{name} #{number}" if len(found) > 1 else name] = score(*map(in_counts, pair), fit=fit)
                    except InputError as error:
                        raise InputError(f"{file}: {error}") from error
    return rows


def table(rows: dict[str, Scores]) -> str:
    """One line an image, and their mean."""
    lines = list(rows.items())
    if len(rows) > 1:
        lines.append(("mean", {key: float(np.mean([row[key] for row in rows.values()])) for key in COLUMNS}))
    width = max(len(name) for name, _ in lines)
    text = [" " * width + "".join(f"{title:>11}" for title in COLUMNS.values())]
    text += [f"{name:{width}}{row['psnr']:11.2f}{row['ms_ssim']:11.4f}{row['nrmse']:11.4f}" for name, row in lines]
    if any(np.isnan(row["ms_ssim"]) for row in rows.values()):
        text.append(f"MS-SSIM needs {MS_SSIM_SIDE} pixels a side.")
    return "\n".join(text)


def write_csv(path: Path, rows: dict[str, Scores]) -> None:
    """One row an image."""
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, ["name", *COLUMNS])
        writer.writeheader()
        for name, row in rows.items():
            # A spreadsheet would run a name that starts like a formula.
            writer.writerow({"name": f"'{name}" if name[:1] in "=+-@\t\r" else name, **row})


def _by_name(path: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file, folder in images_in(path):
        name = (folder / image_name(file)).as_posix()
        if files.setdefault(name, file) != file:
            raise InputError(f"{file} and {files[name]} have the same name. Keep one of them.")
    return files


def _local_mean(planes: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(planes, 1.5, radius=5, axes=(1, 2))[:, 5:-5, 5:-5]


def _halved(planes: np.ndarray) -> np.ndarray:
    count, height, width = planes.shape
    return planes[:, : height // 2 * 2, : width // 2 * 2].reshape(count, height // 2, 2, -1, 2).mean(axis=(2, 4))
