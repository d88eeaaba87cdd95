"""One self-contained HTML page about a result."""

import base64
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.io.files import atomic
from piddpm_runtime.pictures import grey
from piddpm_runtime.trust.checks import Checks
from piddpm_runtime.trust.resolution import FREQUENCIES, THRESHOLD

PAGE = Path(__file__).with_name("report.html")
MOST_PIXELS = 2**22  # Shown of each channel. Slices are skipped evenly to stay under it.
RESIDUAL_RANGE = 4  # σ.
DIVERGING = np.stack(
    [np.interp(np.arange(256), [0, 127.5, 255], stops) for stops in ([33, 247, 178], [102, 247, 24], [172, 247, 43])], 1
)
NAMES = {
    "na": "NA",
    "emission_nm": "emission (nm)",
    "excitation_nm": "excitation (nm)",
    "pixel_um": "pixel (µm)",
    "z_step_um": "z step (µm)",
    "pinhole_au": "pinhole (AU)",
    "depth_um": "depth (µm)",
    "cutoff": "cutoff (cycles per pixel)",
}


@dataclass(frozen=True)
class Section:
    """One channel of one scene. `record` is that channel's part of the result's record."""

    title: str
    checks: Checks
    record: dict[str, Any]
    labels: list[str]  # For each plane that was checked.
    whole_shape: tuple[int, ...]
    stack: bool


def write_report(path: Path, title: str, method: str, fingerprint: str, sections: list[Section]) -> None:
    """Write the page, whole or not at all."""
    data = {"title": title, "frequencies": FREQUENCIES.tolist(), "threshold": THRESHOLD, "range": RESIDUAL_RANGE}
    # The page's script puts all text in as text. With no "<" in it, none can end the script's element either.
    text = json.dumps(data | {"sections": [_section(section, method) for section in sections]}).replace("<", "\\u003c")
    page = PAGE.read_text(encoding="utf-8").replace("FINGERPRINT", fingerprint).replace("REPORT_DATA", text)
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def methods_paragraph(method: str, record: dict[str, Any], stack: bool) -> str:
    """Sentences for a paper, from what was really done."""
    optics, settings = {name: item["value"] for name, item in record["optics"].items()}, record["settings"]
    if method == "pi-ddpm":
        drawn = f"the mean of {settings['samples']} draw(s) of {settings['steps']} steps, seed {settings['seed']}"
        model = f"{settings['model']}, SHA-256 {settings['model_sha256'][:12]}"
        how = f"a diffusion model ({model}), taking {'the posterior mean' if settings['steps'] == 1 else drawn}"
    else:
        how = (
            f"{settings['iterations']} iterations of Richardson-Lucy" if "iterations" in settings else "a Wiener filter"
        )
    if "psf" in optics:
        source = "was measured"
    elif "cutoff" in optics:
        source = f"was estimated from the image (cutoff {optics['cutoff']:.2f} cycles per pixel)"
    else:
        names = [
            "na",
            "emission_nm",
            "pixel_um",
            *(["z_step_um"] if stack else []),
            *(["pinhole_au"] if optics.get("modality") == "confocal" else []),
        ]
        values = ", ".join(f"{NAMES[name]} {optics[name]:.4g}" for name in names if name in optics)
        source = f"was computed with a vectorial model of a {optics.get('modality', 'widefield')} microscope: {values}"
        if "band_factor" in record:
            source += f", with the cutoff raised by {record['band_factor'] - 1:.0%} to match the image's spectrum"
    unit = "Intensities were not rescaled."
    if "brightness_factor" in record:
        unit = (
            "Intensities are in counts for each depth of field, which scales the signal above the background by "
            f"{record['brightness_factor']:.3g}."
        )
    return (
        f"Images were restored in {'3D' if stack else '2D'} with piddpm {__version__}, using {how}. "
        f"The point spread function {source}. {unit}"
    )


def _section(section: Section, method: str) -> dict[str, Any]:
    checks = section.checks
    arrays = {"before": checks.image, "after": checks.layers["image"], "residual": checks.residual}
    if (unsure := checks.layers.get("std", checks.layers.get("spread"))) is not None:
        arrays["std"] = unsure
    step = -(-arrays["after"].size // MOST_PIXELS)
    arrays = {name: array.reshape(-1, *array.shape[-2:])[::step] for name, array in arrays.items()}
    limits = {name: np.quantile(arrays[name], [0.001, 0.999]).tolist() for name in ("before", "after")}
    limits["residual"] = [-RESIDUAL_RANGE, RESIDUAL_RANGE]
    if not section.stack:  # A stack's result lacks its haze, so there each has its own scale.
        limits["before"] = limits["after"]
    if "std" in arrays:
        limits["std"] = [0, float(np.quantile(arrays["std"], 0.999))]
    return {
        "title": section.title,
        "line": str(checks),
        "ok": checks.fits and not checks.outside_training,
        "shape": checks.image.shape[-2:],
        "wholeShape": section.whole_shape[-2:],
        "pixelUm": checks.pixel_um,
        "cutoff": checks.cutoff,
        "labels": section.labels[::step],
        "limits": limits,
        "pictures": {
            name: [_png(plane, limits[name], name == "residual") for plane in array] for name, array in arrays.items()
        },
        "curves": {name: curve.tolist() for name, curve in checks.curves.items()},
        "optics": [
            [
                NAMES.get(name, name.replace("_", " ")),
                f"{value:.4g}" if isinstance(value := item["value"], float) else value,
                item["source"],
            ]
            for name, item in section.record["optics"].items()
        ],
        "notes": [note for note in section.record["notes"] if note != str(checks)],
        "methods": methods_paragraph(method, section.record, section.stack),
    }


def _png(plane: np.ndarray, limits: list[float], diverging: bool) -> str:
    picture, buffer = grey(plane, *limits), io.BytesIO()
    if diverging:
        picture.putpalette(DIVERGING.astype(np.uint8).tobytes())
    picture.save(buffer, "png", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
