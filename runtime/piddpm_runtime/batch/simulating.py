"""Writing PSFs and simulated images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from piddpm_runtime import __version__
from piddpm_runtime.errors import InputError
from piddpm_runtime.estimation.beads import Beads, average_beads
from piddpm_runtime.io.axes import labelled, whole
from piddpm_runtime.io.optics import stated_optics, with_flags
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.optics.camera import CAMERA_FIELDS, Camera
from piddpm_runtime.optics.given import Given
from piddpm_runtime.optics.psf import psf
from piddpm_runtime.optics.stated import StatedOptics
from piddpm_runtime.physics.simulation import simulate

DEFAULT_DEPTH_OF_FIELDS = 4  # How far a 3D PSF reaches on each side of the focus.


def write_psf(path: Path, given: Given, size: int | None = None, slices: int | None = None) -> tuple[int, ...]:
    """Write the computed PSF, in 3D if there is a z step. Returns its shape."""
    optics = _only_channel(Scene(np.zeros((1, 1)), "YX", (Channel(),)), given)
    scope = optics.microscope()
    if scope.z_step_um and slices is None:
        slices = 2 * int(np.ceil(DEFAULT_DEPTH_OF_FIELDS * scope.depth_of_field_um / scope.z_step_um)) + 1
    kernel = psf(scope, size=size, slices=slices)
    _write_kernel(path, kernel, optics)
    return kernel.shape


def write_bead_psf(path: Path, stack: Path, given: Given) -> tuple[Beads, StatedOptics]:
    """Write the average of the beads in a file."""
    with open_image(stack) as scenes:
        if len(scenes) > 1 or scenes[0].axes[:-2] not in ("", "Z", "Q"):
            raise InputError(f"{stack} must hold one plane or one z-stack, of a single channel.")
        optics, pixels = _only_channel(scenes[0], given), whole(scenes[0])
    beads = average_beads(pixels)
    _write_kernel(path, beads.psf, optics)
    return beads, optics


def write_simulation(
    source: Path,
    path: Path,
    given: Given,
    photons: float,
    *,
    background: float = 0,
    seed: int = 0,
    axes: str | None = None,
) -> list[str]:
    """Write what a microscope would record of each scene and channel of a sharp image. Returns notes for the user."""
    results, seeds = [], np.random.default_rng(abs(seed))
    camera = Camera(**{name: given[name][0] for name in CAMERA_FIELDS if name in given})
    with open_image(source) as scenes:
        for scene in (labelled(scene, axes, "z_step_um" in given) for scene in scenes):
            channels, images = stated_optics(scene, given), []
            order = [axis for axis in "CTZYX" if axis in scene.axes]
            sharp = whole(scene).transpose([scene.axes.index(axis) for axis in order])
            for optics, objects in zip(channels, sharp if "C" in order else [sharp], strict=True):
                stack = "Z" in order and "z_step_um" in optics.values
                stated = optics.psf_source(3 if stack else 2)
                stated = stated if stack or isinstance(stated, np.ndarray) else replace(stated, z_step_um=None)
                own_seed = int(seeds.integers(2**32))
                images.append(
                    simulate(objects, stated, photons, background=background, camera=camera, seed=own_seed)[0]
                )
            pixels = np.reshape(images, sharp.shape).transpose([order.index(axis) for axis in scene.axes])
            results.append(with_optics(replace(scene, pixels=pixels), channels, "simulate"))
    ome_tiff.write(path, results)
    return list(dict.fromkeys(note for scene in results for note in scene.notes))


def with_optics(scene: Scene, channels: list[StatedOptics], command: str) -> Scene:
    """The scene with its channels' optics written in, so that `restore` finds them."""
    return replace(
        scene,
        channels=tuple(map(with_flags, scene.channels, channels)),
        pixel_um=channels[0].values.get("pixel_um"),
        z_step_um=channels[0].values.get("z_step_um") if "Z" in scene.axes else None,
        record={"version": __version__, "command": command, "channels": [{"optics": c.record()} for c in channels]},
    )


def _only_channel(scene: Scene, given: Given) -> StatedOptics:
    if "psf" in given:
        raise InputError("`piddpm psf` makes a PSF, so it takes no --psf. To average beads, give --beads.")
    return stated_optics(scene, given)[0]


def _write_kernel(path: Path, kernel: np.ndarray, optics: StatedOptics) -> None:
    ome_tiff.write(path, [with_optics(Scene(kernel, "ZYX"[-kernel.ndim :], (Channel(),)), [optics], "psf")])
