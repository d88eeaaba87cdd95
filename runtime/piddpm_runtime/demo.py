"""A simulated micrograph, restored, with a picture of before and after."""

from pathlib import Path

import numpy as np

from piddpm_runtime.batch.outputs.clashes import claim
from piddpm_runtime.batch.outputs.formats import save_picture
from piddpm_runtime.batch.request import Request
from piddpm_runtime.batch.restoring import restore_file
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.physics.simulation import simulate
from piddpm_runtime.pictures import side_by_side
from piddpm_runtime.specimens import specimen

SCOPE = Microscope(na=1.4, emission_nm=520, pixel_um=0.045)
SIZE, PHOTONS, SEED = 384, 400, 6
PICTURE, INPUT, TRUTH, RESULT = "before-after.png", "input.ome.tif", "truth.ome.tif", "restored.ome.tif"
REPORT = "restored.html"


def demo(folder: Path, overwrite: bool = False) -> tuple[float, float]:
    """Write the demo's files into a folder, which may hold an earlier demo. Returns the PSNR before and after."""
    claim([folder / name for name in (PICTURE, INPUT, TRUTH, RESULT, REPORT)], [], overwrite or _holds_demo(folder))
    rng = np.random.default_rng(SEED)
    sharp = specimen(SIZE, rng, "filaments") + 0.8 * specimen(SIZE, rng, "rings")
    image, truth = simulate(sharp, SCOPE, PHOTONS, background=5)
    channel = Channel(instrument="widefield", optics={"na": SCOPE.na, "emission_nm": SCOPE.emission_nm})
    for name, pixels in {INPUT: image, TRUTH: truth}.items():
        ome_tiff.write(
            folder / name, [Scene(pixels, "YX", (channel,), pixel_um=SCOPE.pixel_um, record={"command": "demo"})]
        )
    restore_file(folder / INPUT, folder / RESULT, Request(report=True, overwrite=True))
    with open_image(folder / RESULT) as scenes:
        restored = whole(scenes[0])
    save_picture(folder / PICTURE, side_by_side({"Input": image, "Restored": restored, "Truth": truth}))
    return psnr(image, truth), psnr(restored, truth)


def _holds_demo(folder: Path) -> bool:
    if not (folder / INPUT).exists():
        return False
    with open_image(folder / INPUT) as scenes:
        return scenes[0].record == {"command": "demo"}
