"""A calibration from the files that a user names."""

from pathlib import Path

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.lightfield.calibrating import from_means, with_frames
from piddpm_runtime.lightfield.calibration import Calibration
from piddpm_runtime.lightfield.optics import Optics
from piddpm_runtime.lightfield.reading import Frames


def calibration_from(
    optics: Optics,
    frames: Frames | None,
    *,
    white: Path | None = None,
    dark: Path | None = None,
    offset: float | None = None,
    channel: int | None = None,
    calibration: Path | None = None,
) -> tuple[Calibration, np.ndarray]:
    """The calibration that these files give, and the image to show its grid on. Every frame of them counts."""
    if offset is not None and not abs(offset) < 1e30:
        raise InputError(f"The offset must be a number of counts, not {offset}.")
    if calibration and (white or dark or offset is not None):
        raise InputError("--calibration takes the place of --white, --dark and --offset. Give it or them.")
    for path in filter(None, (white, dark)):
        if frames and len(frames.files) > 1 and path.resolve() in map(Path.resolve, frames.files):
            raise InputError(f"{path} lies among the frames, and would be taken as one. Move it out of their folder.")
    stored = Calibration.load(calibration, optics) if calibration else None
    lit, unlit = (Frames(path, channel).means(optics) if path else None for path in (white, dark))
    sample = frames.means(optics) if frames else None
    if (shown := lit or sample) is None:
        raise InputError("Give FRAMES or --white to find the lenslets in.")
    made = with_frames(stored, sample) if stored and sample else from_means(optics, sample, lit, unlit or offset)
    return made, np.nan_to_num(shown.lit, nan=np.nanmin(shown.lit))
