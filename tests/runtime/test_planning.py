"""Arrays, files and the plug-ins are planned alike, and say the same."""

import logging
from dataclasses import replace
from pathlib import Path
from threading import Event

import dask.array as da
import numpy as np
import pytest
import tifffile
from scipy import ndimage

from piddpm_runtime import Microscope, Restorer, psf, restore, simulate
from piddpm_runtime.batch.outputs.records import record_of
from piddpm_runtime.batch.request import Request
from piddpm_runtime.integrations.micromanager import LiveRestorer
from piddpm_runtime.integrations.napari.runs import restore_layer
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.specimens import specimen
from piddpm_runtime.specimens.volumes import volume

SCOPE = Microscope(1.4, 520, 0.065)


def imaged(scope=SCOPE, kind="filaments", photons=3000, side=160):
    rng = np.random.default_rng(0)
    sharp = volume((12, 64, 64), 3, rng, kind) if scope.z_step_um else specimen(side, rng, kind)
    return simulate(sharp, scope, photons, background=5)[0].round().astype(np.uint16)


def warnings(caplog):
    return [record.message for record in caplog.records if record.name == "piddpm" and record.levelno > logging.INFO]


@pytest.mark.parametrize("output", ["out.tif", "out.zarr"])
@pytest.mark.parametrize("scope", [SCOPE, replace(SCOPE, z_step_um=0.2)])
def test_an_array_gets_the_notes_and_record_of_a_file(piddpm, optics_flags, scope, output):
    image = imaged(scope)
    image[..., :6], image[(0,) * (image.ndim - 2) + (30, 30)] = 0, 50000
    tifffile.imwrite("in.tif", image)
    flags = [*optics_flags, "--modality", "widefield", *(["--z-step", 0.2] if scope.z_step_um else [])]
    printed = piddpm("restore", "in.tif", "-o", output, *flags).out.splitlines()[1:]
    found = Restorer(scope).run(image)
    assert found.notes == [line.strip() for line in printed]
    assert found.record["channels"][0]["pixels"]["hot_in_one_plane"] > 0
    stored = record_of(Path(output))
    assert found.record == {name: stored[name] for name in found.record}


def test_every_interface_questions_optics_that_the_image_contradicts(caplog):
    image, wrong = imaged(), replace(SCOPE, pixel_um=0.028)
    (line,) = [note for note in Restorer(wrong).run(image).notes if "finer detail" in note]
    assert warnings(caplog) == [line]
    assert line in Restorer(wrong).run(da.from_array(image)).notes.compute()

    given = {"na": (1.4,), "emission_nm": (520,), "pixel_um": (0.028,)}
    scene = Scene(image, "YX", (Channel(),))
    assert line in restore_layer(scene, Request(given=given), None, 2**30, lambda share: None, Event()).notes

    caplog.clear()
    handler = LiveRestorer(wrong, every_frame=True)
    for frame in (np.full_like(image, 100), image, image):  # The shutter is still closed for the first.
        handler.frameReady(frame)
    handler.wait()
    assert warnings(caplog).count(line) == 1


@pytest.mark.parametrize("kind", ["filaments", "spots", "nuclei", "network"])
@pytest.mark.parametrize("photons", [10, 300, 20000])
@pytest.mark.parametrize("scope", [SCOPE, Microscope(0.3, 610, 0.645), replace(SCOPE, modality="confocal")])
def test_a_good_image_raises_no_alarm(caplog, scope, kind, photons):
    restore(imaged(scope, kind, photons), scope, preset="live")
    assert not warnings(caplog)


def test_a_failed_fit_is_reported_with_the_next_step(caplog):
    restore(imaged(photons=20000), psf(replace(SCOPE, pixel_um=0.03)))
    (line,) = warnings(caplog)
    assert "does not fit" in line and "Check the pixel size" in line


@pytest.mark.parametrize(
    ("scope", "photons", "named", "step"),
    [(SCOPE, 0.1, "photons", "average frames"), (replace(SCOPE, pixel_um=0.008), 300, "cutoff", "bin the image")],
)
def test_an_image_far_outside_training_is_reported_once(caplog, scope, photons, named, step, rng):
    light = ndimage.gaussian_filter(specimen(256, rng, "nuclei"), 12)
    restorer = Restorer(scope)
    for _ in range(2):
        assert any(named in note for note in restorer.run(rng.poisson(photons * light / light.max())).notes)
    (line,) = [line for line in warnings(caplog) if "training" in line]
    assert step in line


@pytest.mark.parametrize(
    ("channel", "flags", "assumed"),
    [
        (Channel(), [], {"modality": "widefield", "immersion_index": 1.0}),
        (Channel(), ["--modality", "confocal"], {"immersion_index": 1.0, "pinhole_au": 1.0}),
        (Channel(instrument="widefield", optics={"immersion_index": 1.333}), [], {}),
    ],
)
def test_what_was_assumed_is_printed_and_recorded(piddpm, tmp_path, channel, flags, assumed):
    scene = Scene(imaged(Microscope(0.75, 520, 0.12)), "YX", (channel,), pixel_um=0.12)
    ome_tiff.write(tmp_path / "in.tif", [scene])
    printed = piddpm("restore", "in.tif", "-o", "out.tif", "--na", 0.75, "--emission", 520, *flags).out
    optics = record_of(Path("out.tif"))["channels"][0]["optics"]
    assert {name: item["value"] for name, item in optics.items() if item["source"] == "assumed"} == assumed
    assert ("the immersion is air" in printed, "modality is widefield" in printed) == (
        bool(assumed),
        "modality" in assumed,
    )


def test_a_multi_immersion_objective_is_not_taken_for_a_dry_one():
    channel = Channel(optics={"na": 0.75, "emission_nm": 520, "likely_immersion_index": 1.333})
    scope = Microscope(0.75, 520, 0.12, z_step_um=0.6, immersion_index=1.333)
    scene = Scene(imaged(scope), "ZYX", (channel,), pixel_um=0.12, z_step_um=0.6)
    found = restore_layer(scene, Request(), None, 2**30, lambda share: None, Event())
    assert "the immersion is water" in " ".join(found.notes)
    np.testing.assert_allclose(found.layers["image"], restore(scene.pixels, scope), rtol=1e-5)


def test_the_cameras_pitch_is_not_taken_for_the_pixel_size_in_silence(caplog):
    restore(imaged(Microscope(0.3, 520, 0.645), "nuclei", 300), Microscope(0.3, 520, 6.45))
    assert "camera's pitch" in warnings(caplog)[0]


def test_a_preview_finds_the_warm_pixels_in_their_places(rng):
    series = np.stack([simulate(np.zeros((200, 200)), SCOPE, 1, background=9, seed=seed)[0] for seed in range(30)])
    series[:, 150, 160] += 18
    scene = Scene(series, "TYX", (Channel(optics={"na": 1.4, "emission_nm": 520}),), pixel_um=0.065)
    view = np.s_[3:4, 140:170, 140:170]
    found = restore_layer(scene, Request(), view, 2**30, lambda share: None, Event())
    np.testing.assert_allclose(found.layers["image"], restore(series, SCOPE)[view], atol=0.05)
