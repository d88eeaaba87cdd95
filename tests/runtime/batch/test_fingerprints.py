import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
import zarr

import piddpm_runtime
from piddpm_runtime.batch.request import Request
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.models.catalogue import model_path
from piddpm_runtime.options import Options

GIVEN = {"na": (1.4,), "emission_nm": (520,), "pixel_um": (0.065,)}


def record(path):
    with open_image(Path(path)) as (scene,):
        return scene.record


@pytest.fixture
def restore(piddpm, optics_flags, released):
    shutil.copytree(released / "images", "in")
    return lambda *more, output="out": piddpm("restore", "in", "-o", output, *optics_flags, *more)


@pytest.fixture(scope="module")
def retrained_package(tmp_path_factory):
    """A folder with a copy of the runtime, which ships another file as the model `standard`."""
    folder, package = tmp_path_factory.mktemp("retrained"), Path(piddpm_runtime.__file__).parent
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("*-3d.onnx", "best.onnx"))
    network = onnx.load(model_path("standard"))
    network.doc_string = "retrained"
    onnx.save(network, folder / model_path("standard").relative_to(package.parent))
    return folder


@pytest.fixture
def restore_retrained(retrained_package, optics_flags):
    """Runs `piddpm restore in` from that copy, once for each string of further arguments."""
    script = "import sys; from piddpm.cli import main; sys.exit(max(main(line.split()) for line in sys.argv[1:]))"
    path = os.pathsep.join([str(retrained_package), *filter(None, sys.path)])

    def run(*arguments):
        commands = [" ".join(["restore in", *optics_flags, more]) for more in arguments]
        subprocess.run([sys.executable, "-c", script, *commands], env=os.environ | {"PYTHONPATH": path}, check=True)

    return run


def test_a_new_option_changes_a_fingerprint_only_when_it_is_chosen():
    @dataclass(frozen=True)
    class Later(Options):
        sharpness: int = 2

    assert Request(Later(seed=1)).fingerprint([]) == Request(Options(seed=1)).fingerprint([])
    assert Request(Later(sharpness=3)).fingerprint([]).request != Request().fingerprint([]).request


def test_each_choice_that_shapes_the_result_has_its_own_fingerprint():
    shaping = [Request(Options(seed=1)), Request(given=GIVEN), Request(axes="TYX"), Request(dtype="uint16")]
    shaping += [Request(channels=(0,)), Request(Options(preset="live")), Request(Options(guidance=0)), Request()]
    assert len({request.fingerprint([]).request for request in shaping}) == len(shaping)
    idle = Request(Options(threads=1, tile=64, uncertainty=True), check=True, report=True, overwrite=True)
    assert idle.fingerprint([]) == Request().fingerprint([])


def test_fingerprints_that_0_2_wrote_are_recognised(tmp_path):
    (source := tmp_path / "a.tif").write_bytes(b"pixels")
    options = Options(preset="best", seed=3, uncertainty=True)
    plain, chosen = Request(), Request(options, GIVEN | {"psf": (source,)}, "ZYX", (0, 2), "uint16")
    written = [
        {"fingerprint": "eeae7514aba39ce2aaa2111369af4410c56c057ba4e3c3ec5f3e7f9de28ee3b1"},
        {"fingerprint": "892b30290cdf6097979f223d32ea59c6be1fe6c783acdb08dcf8ecfa605c9502"},
    ]
    found = [[request.fingerprint([source]).matches(record) for record in written] for request in (plain, chosen)]
    assert found == [[True, False], [False, True]]


def test_a_results_fingerprint_is_of_its_request_revision_and_weights(restore):
    restore()
    found = record("out/a.ome.tif")
    parts = json.dumps({name: found[name] for name in ("request", "revision", "weights")}, sort_keys=True)
    assert found["fingerprint"] == hashlib.sha256(parts.encode()).hexdigest()
    assert found["weights"] == {"standard": hashlib.sha256(model_path("standard").read_bytes()).hexdigest()}


@pytest.mark.parametrize(
    ("change", "cause"), [("weights", "other weights"), ("revision", "another release"), ("0.2.0", "another release")]
)
def test_a_stale_result_is_named_and_kept_until_it_is_asked_for(
    restore, restore_retrained, released, scope, rng, change, cause
):
    if change == "0.2.0":
        shutil.copytree(released / "restored", "out")
    elif change == "weights":
        restore_retrained("-o out --uncertainty --report")
    else:
        restore("--uncertainty", "--report")
        made = record("out/a.ome.tif")
        for path in Path("out").iterdir():
            contents = path.read_bytes().replace(made["fingerprint"].encode(), b"0" * 64)
            revision = f'"revision": {made["revision"]}'
            path.write_bytes(contents.replace(revision.encode(), b'"revision": 0'.ljust(len(revision))))
    before, fingerprint = Path("out/a.ome.tif").read_bytes(), record("out/a.ome.tif")["fingerprint"]
    tifffile.imwrite("in/b.tif", rng.poisson(80, (40, 40)).astype(np.uint16))

    done = restore()
    assert (
        done.status == 0 and "1 of 2 results are stale" in done.out and "--overwrite" in done.out and cause in done.out
    )
    assert Path("out/a.ome.tif").read_bytes() == before and Path("out/b.ome.tif").exists()
    assert restore("--seed", 1).status == 1

    assert restore("--overwrite").out.count("finished before") == 1
    assert record("out/a.ome.tif")["fingerprint"] != fingerprint
    wanted = piddpm_runtime.restore(tifffile.imread("in/a.tif"), scope)
    np.testing.assert_allclose(tifffile.imread("out/a.ome.tif"), wanted, rtol=1e-5)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.ome.tif", "b.ome.tif"]
    assert restore().out.count("finished before") == 2


def test_only_the_shipped_weights_that_were_used_matter(restore, restore_retrained):
    shutil.copy(model_path("standard"), "standard.onnx")  # A user's model, with the name of a shipped one.
    flags = {"live": "--preset=live", "wiener": "--method=wiener", "mine": "--model=standard.onnx", "used": "--seed=0"}
    restore_retrained(*(f"-o {name} {flag}" for name, flag in flags.items()))
    kept = [name for name, flag in flags.items() if "finished before" in restore(flag, output=name).out]
    assert kept == ["live", "wiener", "mine"]


def test_an_unfinished_store_starts_over_when_its_pixels_would_change(restore, restore_retrained, network, rng):
    tifffile.imwrite("in/a.tif", rng.poisson(80, (70, 70)).astype(np.uint16))
    restore("--tile=40", output="whole.zarr")
    network.fail_at(4, KeyboardInterrupt)
    assert restore("--tile=40", "--threads=1", output="out.zarr").status == 130
    (unfinished,) = Path().glob(".*.partial")
    zarr.open(unfinished / "0")[:] = -1  # It would be left in the three finished tiles.
    restore_retrained("-o out.zarr --tile=40")
    np.testing.assert_allclose(zarr.open("out.zarr/0")[:], zarr.open("whole.zarr/0")[:], rtol=1e-5)
    assert not unfinished.exists() and not list(Path().glob(".*.partial"))
