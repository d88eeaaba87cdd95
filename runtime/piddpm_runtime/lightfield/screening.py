"""A camera's frame without the pixels that are not data, and an account of those."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from piddpm_runtime.arrays import single
from piddpm_runtime.lightfield.calibration import Calibration
from piddpm_runtime.lightfield.defects import find_defects
from piddpm_runtime.lightfield.missing import abrupt, gaps_of
from piddpm_runtime.notes import Remark


@dataclass(frozen=True)
class Omissions:
    """What was left out of some frames: how many of them are blank, and how many pixels of the others."""

    blank: int = 0
    missing: int = 0
    saturated: int = 0
    defects: int = 0  # Besides those that the calibration knows.

    def __add__(self, other: "Omissions") -> "Omissions":
        return Omissions(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def notes(self) -> list[str]:
        """A line for each kind that occurs."""
        notes = (
            f"{self.blank:,} frame(s) are blank, so their volumes are zero.",
            Remark(
                f"{self.missing:,} pixel(s) hold no measurement (padding, blanked patches or NaN), and were left out."
            ),
            f"{self.saturated:,} pixel(s) are saturated, so what lit them may come out too dim. Use less light.",
            Remark(f"{self.defects:,} hot pixel(s) or pixels of cosmic rays were removed from single frames."),
        )
        return [note for note, count in zip(notes, astuple(self), strict=True) if count]


class RectifiedFrame(NamedTuple):
    """A frame with whole lenslets, and what is known of each of its pixels."""

    counts: np.ndarray  # They estimate `weights` · Hx.
    weights: np.ndarray  # The calibration's, and 0 where nothing was measured.
    saturated: np.ndarray  # A mask of the counts that are only a lower bound.
    omitted: Omissions
    pixels: np.ndarray  # The camera's frame, with NaN for all that was left out. The noise is measured in it.


def screen(frame: np.ndarray, calibration: Calibration) -> RectifiedFrame:
    """Rectify a camera's frame, and give no weight to its gaps and defects."""
    calibration.check(frame)
    frame, nothing = single(frame), np.zeros_like(calibration.weights)
    gaps = gaps_of(frame, calibration.grid.pitch)
    if gaps.missing.all():
        return RectifiedFrame(nothing, nothing, nothing > 0, Omissions(blank=1), np.full_like(frame, np.nan))
    known = np.zeros_like(gaps.missing) if calibration.defects is None else calibration.defects
    # Saturated pixels stay in: a lone one is a defect, and the others show that their neighbours are not.
    frame = np.where(gaps.missing | known, np.float32("nan"), frame)
    defects = find_defects(calibration.above_dark(frame), calibration.grid)
    frame[defects] = np.nan
    saturated = gaps.saturated & ~np.isnan(frame)
    frame[abrupt(frame, saturated)] = np.nan
    counts = calibration.rectify(frame)
    lost = np.isnan(counts)
    return RectifiedFrame(
        np.where(lost, nothing, counts),
        np.where(lost, nothing, calibration.weights),
        calibration.touched(saturated) & ~lost & (calibration.weights > 0),
        Omissions(0, *(int(np.count_nonzero(mask)) for mask in (gaps.missing, saturated, defects))),
        frame,
    )
