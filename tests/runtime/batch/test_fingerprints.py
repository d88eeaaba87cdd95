from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile

from piddpm_runtime.batch import fingerprints
from piddpm_runtime.batch.fingerprints import Fingerprint
from piddpm_runtime.batch.outputs.records import record_of
from piddpm_runtime.batch.request import Request
from piddpm_runtime.models.catalogue import model_path, shipped
from piddpm_runtime.options import Options
from piddpm_runtime.tiles.plan import Plan

GIVEN = {"na": (1.4,), "emission_nm": (520,), "pixel_um": (0.065,)}


@pytest.fixture
def restore(piddpm, optics_flags, rng):
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", rng.poisson(80, (70, 70)).astype(np.uint16))
    return lambda *more, output="out": piddpm("restore", "in", "-o", output, *optics_flags, *more)


@pytest.fixture
def retrain(monkeypatch, tmp_path):
    """Ships another file in place of a model."""

    def ship(name):
        network = onnx.load(model_path(name))
        network.doc_string = "retrained"
        onnx.save(network, tmp_path / f"{name}.onnx")
        monkeypatch.setitem(shipped(), name, tmp_path / f"{name}.onnx")

    return ship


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


@pytest.mark.parametrize("change", ["weights", "revision", "0.2.0"])
def test_a_stale_result_is_named_and_kept_until_it_is_asked_for(restore, retrain, monkeypatch, rng, change):
    with monkeypatch.context() as patch:
        if change == "0.2.0":
            patch.setattr(Fingerprint, "record", lambda self, used: {"fingerprint": self.request_in_0_2})
        restore("--uncertainty", "--report")
    before, fingerprint = Path("out/a.ome.tif").read_bytes(), record_of(Path("out/a.ome.tif"))["fingerprint"]
    if change == "weights":
        retrain("standard")
    if change == "revision":
        monkeypatch.setattr(fingerprints, "PIXELS_REVISION", fingerprints.PIXELS_REVISION + 1)
    tifffile.imwrite("in/b.tif", rng.poisson(80, (40, 40)).astype(np.uint16))

    done = restore()
    assert done.status == 0 and "1 of 2 results are stale" in done.out and "--overwrite" in done.out
    assert Path("out/a.ome.tif").read_bytes() == before and Path("out/b.ome.tif").exists()
    assert restore("--seed", 1).status == 1

    assert restore("--overwrite").out.count("finished before") == 1
    assert record_of(Path("out/a.ome.tif"))["fingerprint"] != fingerprint
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.ome.tif", "b.ome.tif"]
    assert restore().out.count("finished before") == 2


@pytest.mark.parametrize(("flags", "retrained"), [([], "standard-3d"), (["--method=wiener"], "standard")])
def test_weights_that_were_not_used_do_not_matter(restore, retrain, flags, retrained):
    restore(*flags)
    retrain(retrained)
    assert "finished before" in restore(*flags).out


def test_a_users_model_is_not_taken_for_the_shipped_one_of_its_name(restore, retrain):
    Path("mine").mkdir()
    Path("mine/standard.onnx").write_bytes(model_path("standard").read_bytes())
    restore("--model", "mine/standard.onnx")
    retrain("standard")
    assert "finished before" in restore("--model", "mine/standard.onnx").out


@pytest.mark.parametrize("change", ["weights", "revision"])
def test_an_unfinished_store_starts_over_when_its_pixels_would_change(restore, retrain, monkeypatch, change):
    calls, restore_tile = [], Plan.restore

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return restore_tile(*arguments)

    monkeypatch.setattr(Plan, "restore", counted)
    assert restore("--tile=40", "--threads=1", output="out.zarr").status == 130
    if change == "weights":
        retrain("standard")
    else:
        monkeypatch.setattr(fingerprints, "PIXELS_REVISION", fingerprints.PIXELS_REVISION + 1)
    assert restore("--tile=40", "--threads=1", output="out.zarr").status == 0
    assert len(calls) == 4 + 4 and not list(Path().glob(".*.partial"))
