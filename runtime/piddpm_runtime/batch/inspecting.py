"""What a file says about itself, what it leaves out, and whether its image agrees."""

from pathlib import Path
from typing import Any

from piddpm_runtime.batch.preparing import sweep_channel
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.optics import resolve_optics
from piddpm_runtime.estimation.survey import Survey
from piddpm_runtime.io.axes import labelled
from piddpm_runtime.io.optics import stated_optics
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.optics.given import Given, flag_for
from piddpm_runtime.optics.stated import StatedOptics
from piddpm_runtime.parallel import usable_cores
from piddpm_runtime.run import Run

SHARED = ("pixel_um", "z_step_um", "na", "immersion_index", "sample_index")
EACH_CHANNEL = ("emission_nm", "excitation_nm", "pinhole_au", "modality")


def inspect(path: Path, given: Given | None = None, axes: str | None = None) -> dict[str, Any]:
    """The first scene's description. "scenes" lists those of all. What is unknown is None."""
    with open_image(path) as scenes:
        found = [_describe(scene, given or {}, axes) for scene in scenes]
    return {"file": str(path), **found[0], "scenes": found}


def _describe(scene: Scene, given: Given, axes: str | None) -> dict[str, Any]:
    notes = []
    try:
        scene = labelled(scene, axes, "z_step_um" in given)
    except InputError as error:
        if axes:
            raise
        notes.append(str(error))
    notes += scene.notes
    channels = stated_optics(scene, given)
    fluorescent = {index: optics for index, optics in enumerate(channels) if optics.instrument != "transmitted light"}
    undersampled = None
    for index, optics in fluorescent.items():
        try:
            if not optics.missing and "psf" not in given:
                undersampled = _note_sampling(optics) or bool(undersampled)
            resolve_optics(optics, Survey.of(sweep_channel(scene, index, Run(usable_cores())), optics.camera))
        except InputError as error:
            optics.notes.append(str(error))
        notes += [f"channel {index}: {note}" if len(channels) > 1 else note for note in optics.notes]
    return {
        "name": scene.name,
        "axes": scene.axes,
        "shape": list(scene.pixels.shape),
        "dtype": scene.pixels.dtype.name,
        "time_step_s": scene.time_step_s,
        **{name: next((c.values[name] for c in channels if name in c.values), None) for name in SHARED},
        "channel_names": [channel.name for channel in scene.channels],
        "instrument": [channel.instrument for channel in scene.channels],
        **{name: [optics.values.get(name) for optics in channels] for name in EACH_CHANNEL},
        "missing": list(dict.fromkeys(flag_for(name) for optics in fluorescent.values() for name in optics.missing)),
        "undersampled": undersampled,
        "notes": notes,
        "record": scene.record,
    }


def _note_sampling(optics: StatedOptics) -> bool:
    scope = optics.microscope()
    nyquist_um = scope.pixel_um / (2 * scope.cutoff)
    if scope.pixel_um > nyquist_um:
        optics.notes.append(
            f"Undersampled: pixels of {scope.pixel_um:.3g} µm, where Nyquist asks for {nyquist_um:.3g} µm."
        )
    return scope.pixel_um > nyquist_um
