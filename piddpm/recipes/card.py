"""The model card's tables. Each lies between two comments that name it, and has a row for each model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from piddpm.networks.weights import load_network
from piddpm.recipes.validation import Validation
from piddpm_export.onnx_file import History, history_of
from piddpm_runtime.errors import InputError
from piddpm_runtime.methods.conditioning import conditioning_from

COLUMNS = {
    "training": ("Parameters", "Views", "Stages, with their steps", "Steps in all"),
    "validation": ("PSNR (dB)", "Gain (dB)", "MS-SSIM", "NRMSE", "Examples", "Images"),
    "ranges": ("Cutoff (cycles per pixel)", "Photons", "NA", "Emission (nm)", "z step", "Confocal", "As stated"),
}
EMPTY_CARD = "\n".join(f"<!-- {table} -->\n<!-- end of {table} -->\n" for table in COLUMNS)

Figures: TypeAlias = Mapping[str, Sequence[str]]  # One model's cells in each table.


def figures_of(file: Path, validation: Validation, images_digest: str) -> Figures:
    """What the card says of a model file."""
    (network, spec), history, scores = load_network(file), history_of(file), validation["scores"]
    parameters, ranges = sum(weight.numel() for weight in network.parameters()), spec.trained_for
    stacks = "Z" in conditioning_from(spec.conditioning).axes
    return {
        "training": (f"{parameters:,}", str(network.views), *_stages(history)),
        "validation": (
            *(f"{scores[name]:.2f}" for name in ("psnr", "gain_db")),
            *(f"{scores[name]:.4f}" for name in ("ms_ssim", "nrmse")),
            str(validation["examples"]),
            f"`{images_digest[:8]}`",
        ),
        "ranges": (
            *(_span(ranges.get(name)) for name in ("cutoff", "photons", "na", "emission_nm")),
            _span(ranges.get("z_step") if stacks else None),
            *(f"{ranges[name]:.0%}" if name in ranges else "" for name in ("confocal", "aligned")),
        ),
    }


def rewritten(card: str, figures: Mapping[str, Figures]) -> str:
    """The card with these models' rows replaced. Other rows, and all other text, stay."""
    for table, columns in COLUMNS.items():
        opening, closing = f"<!-- {table} -->\n", f"<!-- end of {table} -->"
        before, _, rest = card.partition(opening)
        old, found, after = rest.partition(closing)
        if not found:
            raise InputError(f"The model card lacks the comments {opening.strip()} and {closing}. Put them back.")
        rows = {match[1]: match[0] for match in re.finditer(r"(?m)^\| `(.+?)` \|.*", old)}
        rows |= {model: _row([f"`{model}`", *cells[table]]) for model, cells in figures.items()}
        lines = [_row(["Model", *columns]), "|---" * (1 + len(columns)) + "|", *(rows[model] for model in sorted(rows))]
        card = before + opening + "\n" + "\n".join(lines) + "\n\n" + closing + after
    return card


def _stages(history: History) -> tuple[str, str]:
    if not history:
        return "Not recorded", ""
    stages = "; ".join(f"`{stage['stage']}` {stage['steps']:,}" for stage in history)
    return stages, f"{sum(stage['steps'] for stage in history):,}"


def _span(ends: Sequence[float] | None) -> str:
    return f"{ends[0]:,g} to {ends[1]:,g}" if ends else ""


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
