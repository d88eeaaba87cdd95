import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import watchfiles
import zarr
from PIL import Image

from piddpm_runtime import Microscope, restore
from piddpm_runtime.batch import fingerprints, restoring
from piddpm_runtime.batch.fingerprints import Fingerprint
from piddpm_runtime.batch.outputs.records import record_of
from piddpm_runtime.batch.request import Request
from piddpm_runtime.batch.watching import Watcher
from piddpm_runtime.batch.watching.writers import digest, state_of
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.options import Options

SETTLE = 0.05
GIVEN = {"na": (1.4,), "emission_nm": (520,), "pixel_um": (0.065,)}
QUICK = Options(method="wiener", threads=2)


def frames(*shape, seed=0):
    return np.random.default_rng(seed).poisson(80, (*shape, 32, 32)).astype(np.uint16)


def is_result_of(path, image, method="wiener"):
    if not Path(path).exists():
        return False
    found, wanted = tifffile.imread(path), restore(image, Microscope(1.4, 520, 0.065), method=method)
    return found.shape == wanted.shape and np.allclose(found, wanted, atol=1e-3)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def listing(folder="out"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@contextmanager
def watching(folder="in", output="out", options=QUICK, **asked):
    seen, stop = SimpleNamespace(done=[], skipped=[], stale=[], errors=[], lines=[]), Event()
    watcher = Watcher(Path(folder), Path(output), Request(options, GIVEN, **asked), SETTLE, seen.lines.append)

    def run():
        for outcome in watcher.run(stop):
            if outcome.error:
                seen.errors.append(outcome.error)
            elif outcome.stale:
                seen.stale.append(outcome.source.name)
            else:
                (seen.skipped if outcome.skipped else seen.done).append(outcome.source.name)

    thread = Thread(target=run)
    thread.start()
    try:
        yield seen
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()


def watch_until(count, *arguments, **keywords):
    with watching(*arguments, **keywords) as seen:
        until(lambda: len(seen.done + seen.skipped + seen.stale + seen.errors) >= count)
    return seen


@pytest.mark.parametrize("events", ["sent", "silent", "broken"])
def test_old_and_new_files_are_restored_past_a_bad_one_and_results_are_not_inputs(monkeypatch, events):
    def no_events(*_, stop_event, **__):
        while events == "silent" and not stop_event.wait(0.02):
            yield set()
        raise OSError("too many watches")

    if events != "sent":
        monkeypatch.setattr(watchfiles, "watch", no_events)
    tifffile.imwrite("in/old.tif", frames())
    Path("in/bad.tif").write_bytes(b"II*\0 and nothing more")
    with watching(output="in/restored") as seen:
        until(lambda: seen.done)
        Path("in/tag µ").mkdir()
        for name in (".hidden.tif", "new.tif.part"):
            tifffile.imwrite(f"in/tag µ/{name}", frames(seed=1))
        Path("in/tag µ/new.tif.part").rename("in/tag µ/new.tif")
        until(lambda: len(seen.done) == 2)
        time.sleep(4 * SETTLE)
    assert listing("in/restored") == ["old.ome.tif", "tag µ/new.ome.tif"]
    assert is_result_of("in/restored/tag µ/new.ome.tif", frames(seed=1))
    assert len(seen.errors) == 1 and "bad.tif" in seen.errors[0] and not seen.lines


def test_a_file_that_pauses_half_written_gets_no_result_until_it_is_whole():
    tifffile.imwrite("whole.tif", frames())
    contents = Path("whole.tif").read_bytes()
    Path("in/a.tif").write_bytes(contents[:1000])
    with watching() as seen:
        until(lambda: seen.errors)
        assert not listing()
        Path("in/a.tif").write_bytes(contents)
        until(lambda: seen.done)
    assert is_result_of("out/a.ome.tif", frames())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_a_valid_file_waits_for_the_writer_that_has_it_open():
    tifffile.imwrite("in/a.tif", frames())
    with Path("in/a.tif").open("r+b") as file, watching() as seen:
        until(lambda: seen.lines)
        assert "open for writing" in seen.lines[0] and not listing()
        file.close()
        until(lambda: seen.done)


def test_a_preallocated_file_waits_and_ends_right():
    series = frames(3)
    tifffile.imwrite("in/a.tif", series * np.uint16([1, 0, 0])[:, None, None], photometric="minisblack")
    with watching(axes="TYX") as seen:
        until(lambda: seen.lines)
        assert "zeros" in seen.lines[0]
        until(lambda: seen.done)  # An image may truly end in zeros.
        with Path("in/a.tif").open("r+b") as file, tifffile.TiffFile("in/a.tif") as tiff:
            file.seek(tiff.series[0].dataoffset)
            file.write(series.tobytes())
        until(lambda: len(seen.done) == 2)
    assert listing() == ["a.ome.tif"] and is_result_of("out/a.ome.tif", series)


def append(page):
    tifffile.imwrite("in/a.tif", page, append=True, metadata=None)


def test_a_file_that_grows_after_its_result_ends_right_across_a_restart():
    series = frames(5)
    append(series[0])
    with watching(axes="TYX") as seen:
        until(lambda: seen.done)
        append(series[1])
        until(lambda: len(seen.done) == 2)
    append(series[2])
    watch_until(1, axes="TYX")
    assert listing() == ["a.ome.tif"] and is_result_of("out/a.ome.tif", series[:3])


def test_a_page_that_lands_between_opening_and_fingerprint_is_not_lost(monkeypatch):
    series, fingerprint = frames(3), Request.fingerprint
    late = [series[2]]

    def append_first(self, sources):
        if sources and late:
            append(late.pop())
        return fingerprint(self, sources)

    monkeypatch.setattr(Request, "fingerprint", append_first)
    append(series[0])
    append(series[1])
    watch_until(1, axes="TYX")
    assert is_result_of("out/a.ome.tif", series)


def test_a_zarr_store_ends_right_when_its_chunks_come_late():
    series, group = frames(2), zarr.open_group("in/a.zarr", mode="w", zarr_format=2)
    array = group.create_array("0", shape=series.shape, chunks=(1, 32, 32), dtype="u2")
    group.attrs["multiscales"] = [{"axes": ["t", "y", "x"], "datasets": [{"path": "0"}]}]
    array[0] = series[0]
    with watching() as seen:
        until(lambda: seen.lines)
        array[1] = series[1]
        until(lambda: seen.done and is_result_of("out/a.ome.tif", series))
    assert listing() == ["a.ome.tif"]


def test_a_set_of_files_has_one_result_that_follows_every_member():
    uuids = {f"t{t}.ome.tif": f"urn:uuid:00000000-0000-0000-0000-00000000000{t}" for t in range(2)}
    parts = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1"><UUID FileName="{name}">{uuid}</UUID></TiffData>'
        for t, (name, uuid) in enumerate(uuids.items())
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="32" SizeY="32" SizeZ="1" SizeC="1" SizeT="2"'

    def write(name, plane):
        image = f'<Image ID="Image:0"><Pixels ID="Pixels:0" {sizes}>{parts}</Pixels></Image>'
        xml = f'<?xml version="1.0"?><OME xmlns="{ome_tiff.SCHEMA}" UUID="{uuids[name]}">{image}</OME>'
        tifffile.imwrite(f"in/{name}", plane, description=xml, metadata=None, ome=False)

    series = frames(3)
    write("t0.ome.tif", series[0])
    with watching() as seen:
        until(lambda: seen.errors)
        write("t1.ome.tif", series[1])
        until(lambda: seen.done)
        write("t1.ome.tif", series[2])
        until(lambda: len(seen.done) == 2)
    assert listing() == ["t0.ome.tif", "t0_earlier1.ome.tif"]
    assert is_result_of("out/t0.ome.tif", series[::2]) and is_result_of("out/t0_earlier1.ome.tif", series[:2])


def test_inputs_of_one_stem_keep_their_own_results_through_restarts_and_overwrite():
    tifffile.imwrite("in/a.tif", frames())
    Image.fromarray(frames(seed=1)).save("in/a.png")
    Path("other").mkdir()
    tifffile.imwrite("other/a.tif", frames(seed=2))
    watch_until(2)
    watch_until(1, "other", overwrite=True)
    assert len(watch_until(2, overwrite=True).skipped) == 2
    assert listing() == ["a.ome.tif", "a_tif.ome.tif", "a_tif_2.ome.tif"]
    for name, seed in zip(listing(), (1, 0, 2), strict=True):
        assert is_result_of(f"out/{name}", frames(seed=seed))


def test_another_image_under_an_old_name_does_not_cost_the_old_result():
    for seed in range(2):
        tifffile.imwrite("in/snap.tif", frames(seed=seed))
        watch_until(1, options=Options(uncertainty=True))
    assert listing() == ["snap.ome.tif", "snap.std.ome.tif", "snap_earlier1.ome.tif", "snap_earlier1.std.ome.tif"]
    assert is_result_of("out/snap.ome.tif", frames(seed=1), "pi-ddpm")
    assert is_result_of("out/snap_earlier1.ome.tif", frames(), "pi-ddpm")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("differing", [np.s_[:, 4:], np.s_[2], np.s_[1, 20, 7]], ids=["border", "frame", "pixel"])
def test_an_image_that_begins_like_the_last_one_is_still_another(differing, overwrite):
    first, second = frames(3), frames(3)
    second[differing] += 9
    for series in (first, second):
        tifffile.imwrite("in/a.tif", series, photometric="minisblack")
        watch_until(1, axes="TYX", overwrite=overwrite)
    assert is_result_of("out/a.ome.tif", second) and is_result_of("out/a_earlier1.ome.tif", first)


def test_a_moved_folder_keeps_its_results_and_a_lookalike_gets_its_own():
    first, second = frames(), frames()
    second[1:] += 9
    tifffile.imwrite("in/a.tif", first)
    watch_until(1)
    Path("in").rename("moved")
    assert watch_until(1, "moved").skipped == ["a.tif"]
    Path("other").mkdir()
    tifffile.imwrite("other/a.tif", second)
    watch_until(1, "other")
    assert is_result_of("out/a.ome.tif", first) and is_result_of("out/a_tif.ome.tif", second)


def as_0_2_watched(monkeypatch):
    """Restores in/a.tif with the record of format 1. The digest of the options is one that 0.2.0 wrote."""
    folder, state = digest(str(Path("in").resolve())), digest([state_of(Path("in/a.tif"))])
    watched = {"folder": folder, "options": "d7b292c0e8b30b77", "state": state, "beginning": "0f" * 8, "format": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Fingerprint, "record", lambda self, used: {"fingerprint": self.request_in_0_2})
        request = Request(QUICK, GIVEN, "TYX")
        restoring.restore_file(Path("in/a.tif"), Path("out/a.ome.tif"), request, origin={"watched": watched})
    return Path("out/a.ome.tif").read_bytes()


@pytest.mark.parametrize("since", ["untouched", "touched", "moved"])
def test_a_result_of_format_1_is_stale_until_it_is_asked_for_again(monkeypatch, since):
    append(frames())
    before, folder = as_0_2_watched(monkeypatch), "in"
    if since == "touched":
        os.utime("in/a.tif", (5, 5))
    if since == "moved":
        folder = Path("in").rename("moved")
    tifffile.imwrite(f"{folder}/new.tif", frames(seed=1))
    seen = watch_until(2, folder, axes="TYX")
    assert (seen.stale, seen.done, seen.errors) == (["a.tif"], ["new.tif"], [])
    assert Path("out/a.ome.tif").read_bytes() == before
    assert watch_until(2, folder, axes="TYX", overwrite=True).done == ["a.tif"]
    assert listing() == ["a.ome.tif", "new.ome.tif"] and record_of(Path("out/a.ome.tif"))["watched"]["format"] == 2


def test_a_result_of_format_1_is_kept_when_its_input_changes(monkeypatch):
    append(frames())
    before = as_0_2_watched(monkeypatch)
    append(frames(seed=1))
    assert watch_until(1, axes="TYX").done == ["a.tif"]
    assert Path("out/a_earlier1.ome.tif").read_bytes() == before


def test_the_watcher_names_a_result_of_other_weights_as_stale(monkeypatch):
    tifffile.imwrite("in/a.tif", frames())
    watch_until(1, options=Options())
    monkeypatch.setattr(fingerprints, "_shipped_digest", lambda path: "retrained")
    assert watch_until(1, options=Options()).stale == ["a.tif"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_links_are_followed_once_and_what_is_left_out_is_named_once():
    for name in ("elsewhere", "in/day"):
        Path(name).mkdir()
    for name, target in {"linked": "../elsewhere", "again": "day", "day/loop": "..", "lost": "../gone"}.items():
        Path("in", name).symlink_to(target)
    for name in ("a.oir", "notes.txt"):
        Path("in", name).write_text("-")
    with watching() as seen:
        until(lambda: len(seen.lines) == 2)
        for seed, name in enumerate(("elsewhere/a.tif", "in/day/b.tif")):
            tifffile.imwrite(name, frames(seed=seed))
        Path("in/b.vsi").write_text("-")
        until(lambda: len(seen.done) == 2 and len(seen.lines) == 3)
    assert listing() == ["day/b.ome.tif", "linked/a.ome.tif"]
    said = " ".join(seen.lines)
    assert [said.count(name) for name in ("in/lost", "a.oir", "b.vsi", "notes.txt")] == [1, 1, 1, 0]


@pytest.mark.parametrize("owner", ["user", "restore", "other options", "user's report"])
def test_only_the_watchers_own_result_is_replaced(piddpm, optics_flags, owner):
    series = frames(2)
    append(series[0])
    if owner == "restore":
        piddpm("restore", "in", "-o", "out", "--method", "wiener", "--axes", "TYX", *optics_flags)
    else:
        watch_until(1, axes="TYX", dtype="uint16" if owner == "other options" else "float32")
    if "user" in owner:
        Path("out/a.ome.tif" if owner == "user" else "out/a.html").write_text("mine")
    before = {name: Path("out", name).read_bytes() for name in listing()}
    append(series[1])
    assert "--overwrite" in watch_until(1, axes="TYX", report=owner == "user's report").errors[0]
    assert {name: Path("out", name).read_bytes() for name in listing()} == before
    watch_until(1, axes="TYX", overwrite=True)
    assert is_result_of("out/a.ome.tif", series)


def test_a_restart_reads_no_finished_input_again_and_redoes_a_lost_result(monkeypatch):
    for seed in range(2):
        tifffile.imwrite(f"in/{seed}.tif", frames(seed=seed))
    watch_until(2)
    Path("out/1.ome.tif").unlink()
    read, fingerprint = [], Request.fingerprint
    monkeypatch.setattr(Request, "fingerprint", lambda self, files: read.extend(files) or fingerprint(self, files))
    seen = watch_until(2)
    assert (seen.skipped, seen.done, [path.name for path in read]) == (["0.tif"], ["1.tif"], ["1.tif"])


def test_any_failure_is_survived_and_tried_again(monkeypatch):
    faults, prepare = [OSError("the disk is full"), ZeroDivisionError()], restoring.prepare

    def failing(*arguments):
        if faults:
            raise faults.pop()
        return prepare(*arguments)

    monkeypatch.setattr(restoring, "prepare", failing)
    tifffile.imwrite("in/a.tif", frames())
    seen = watch_until(3)
    assert (len(seen.errors), seen.done) == (2, ["a.tif"])


def test_a_kill_and_a_restart_give_each_result_once(optics_flags):
    command = [sys.executable, "-m", "piddpm", "watch", "in", "-o", "out", "--settle=0.05", *optics_flags]
    images = frames(24)
    for number, image in enumerate(images[:20]):
        tifffile.imwrite(f"in/{number}.tif", image)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as first:
        try:
            until(lambda: len(list(Path("out").glob("*.tif"))) >= 5)
        finally:
            first.kill()
    finished = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.tif")}
    for number, image in enumerate(images[20:], start=20):
        tifffile.imwrite(f"in/{number}.tif", image)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as second:
        try:
            until(lambda: len(list(Path("out").glob("*.tif"))) == 24)
        finally:
            second.terminate()
        printed = second.stdout.read()
    assert os.name == "nt" or (second.returncode, printed.splitlines()[-1]) == (0, "Stopped.")
    assert len(listing()) == 24
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert all(is_result_of(f"out/{number}.ome.tif", image, "pi-ddpm") for number, image in enumerate(images))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing -o out", "does not exist"),
        ("in -o in", "holds the inputs"),
        ("in -o out.tif", "Give a folder"),
        ("in -o out --settle 0", "above 0"),
        ("in -o out --settle nan", "above 0"),
        ("in -o out --emission 0.52", "nanometres"),
        ("in -o out --psf none.tif", "no such file"),
    ],
)
def test_what_would_fail_for_every_file_is_refused_at_once(refused, arguments, cause):
    assert cause in refused("watch", *arguments.split())
