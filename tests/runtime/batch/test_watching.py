import hashlib
import logging
import os
import shutil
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

from piddpm_runtime import InputError, Microscope, restore, watch
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.io.writers import ome_tiff

SETTLE = 0.05
QUICK = {"na": 1.4, "emission_nm": 520, "pixel_um": 0.065, "method": "wiener", "threads": 2, "settle": SETTLE}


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


def record(path):
    with open_image(Path(path)) as (scene,):
        return scene.record


def edit(path, old, new):
    """Change a value in a result's record to another of the same length."""
    contents = Path(path).read_bytes()
    assert contents.count(old.encode()) and len(old) == len(new)
    Path(path).write_bytes(contents.replace(old.encode(), new.encode()))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "piddpm")
    Path("in").mkdir()


@pytest.fixture
def lines(caplog):
    """What has been logged so far at a level."""
    return lambda level: [text for name, at, text in caplog.record_tuples if (name, at) == ("piddpm", level)]


@pytest.fixture
def hashing(monkeypatch):
    """Has the `names` of the images that were read through for a digest. `before` is called ahead of each."""
    seen, file_digest = SimpleNamespace(names=[], before=lambda: None), hashlib.file_digest

    def watched(file, kind):
        if file.name.endswith(".tif"):
            seen.names.append(Path(file.name).name)
            seen.before()
        return file_digest(file, kind)

    monkeypatch.setattr(hashlib, "file_digest", watched)
    return seen


@contextmanager
def watching(folder="in", output="out", **keywords):
    seen, stop = SimpleNamespace(done=[], skipped=[], stale=[], errors=[]), Event()
    outcomes = watch(folder, output, stop=stop, **QUICK | keywords)

    def run():
        for outcome in outcomes:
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


def test_an_outcome_says_what_became_of_its_file_and_the_event_ends_the_watch():
    tifffile.imwrite("in/a.tif", frames())
    for skipped in (False, True):
        stop = Event()
        outcomes = watch(Path("in"), "out", stop=stop, **QUICK)
        outcome = next(outcomes)
        assert (outcome.source, outcome.result) == (Path("in/a.tif").resolve(), Path("out/a.ome.tif").resolve())
        assert (outcome.error, outcome.skipped, outcome.stale) == (None, skipped, None)
        assert any("assumed" in note for note in outcome.notes) != skipped
        stop.set()
        assert list(outcomes) == []
    assert is_result_of("out/a.ome.tif", frames())


def test_a_file_in_hand_is_dropped_when_the_watch_is_stopped(network):
    tifffile.imwrite("in/a.tif", frames(6))
    stop = Event()
    network.before = lambda number: stop.set()
    assert list(watch("in", "out", stop=stop, **QUICK | {"method": "pi-ddpm", "axes": "TYX", "threads": 1})) == []
    assert network.runs == 1 and not listing()


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--na 1 --emission 460,520 --pixel-size 0.1", {"NA": 1, "emission_nm": [460, 520], "pixel_size": 0.1}),
        ("--optics scope.yaml --na 1.2 --gain 2", {"optics": "scope.yaml", "na": 1.2, "gain": 2, "offset": None}),
        ("--guidance 1 --seed 3 --preset live", {"guidance": 1, "seed": np.int64(3), "preset": "live"}),
        ("--channels 1 --dtype uint16 --report", {"channels": 1, "dtype": "uint16", "report": True}),
        ("--channels 1,0 --model mine.onnx", {"channels": [1, 0], "model": "mine.onnx"}),
    ],
)
def test_keywords_ask_for_what_the_same_flags_do(piddpm, released, flags, keywords):
    tifffile.imwrite("in/a.tif", frames(2))
    shutil.copy(released / "plane.onnx", "mine.onnx")
    Path("scope.yaml").write_text("na: 1.4\nemission: 520\npixel-size: 0.065\n")
    assert piddpm("restore", "in", "-o", "out", "--axes", "CYX", *flags.split()).status == 0
    assert next(watch("in", "out", settle=SETTLE, axes="CYX", **keywords)).skipped
    assert not next(watch("in", "out", settle=SETTLE, axes="CYX", depth=1, **keywords)).skipped


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"presett": "live"}, "no keyword 'presett'. Did you mean preset?"),
        ({"emision": 520}, "Did you mean emission?"),
        ({"scheduler": "there"}, "no keyword 'scheduler'"),
        ({"emission": 520, "emission_nm": 600}, "second time"),
        ({"emission": 0.52}, "nanometres"),
        ({"optics": Microscope(1.4, 520, 0.065)}, "optics must be a path"),
        ({"steps": "many"}, "steps must be a whole number"),
        ({"overwrite": "no"}, "True or False"),
        ({"dtype": "uint8"}, "float32 or uint16"),
        ({"channels": "0,2"}, "count from 0"),
        ({"channels": []}, "count from 0"),
        ({"axes": "QYX"}, "does not fit"),
        ({"device": "gpu"}, "not known"),
        ({"model": "none.onnx"}, "does not exist"),
        ({"settle": "2"}, "above 0"),
        ({"stop": True}, "threading.Event"),
    ],
)
def test_a_bad_keyword_is_refused_at_the_call(keywords, cause):
    with pytest.raises(InputError) as caught:
        watch("in", "out", **keywords)
    assert cause in str(caught.value) and "\n" not in str(caught.value) and not Path("out").exists()


@pytest.mark.parametrize("events", ["sent", "silent", "broken"])
def test_old_and_new_files_are_restored_past_a_bad_one_and_results_are_not_inputs(monkeypatch, lines, events):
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
    assert not lines(logging.INFO) + lines(logging.WARNING)
    assert listing("in/restored") == ["old.ome.tif", "tag µ/new.ome.tif"]
    assert is_result_of("in/restored/tag µ/new.ome.tif", frames(seed=1))
    assert len(seen.errors) == 1 and "bad.tif" in seen.errors[0]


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
def test_a_valid_file_waits_for_the_writer_that_has_it_open(lines):
    tifffile.imwrite("in/a.tif", frames())
    with Path("in/a.tif").open("r+b") as file, watching() as seen:
        until(lambda: lines(logging.INFO))
        assert "open for writing" in lines(logging.INFO)[0] and not listing()
        file.close()
        until(lambda: seen.done)
    assert is_result_of("out/a.ome.tif", frames())


def test_a_preallocated_file_waits_and_ends_right(lines):
    series = frames(3)
    tifffile.imwrite("in/a.tif", series * np.uint16([1, 0, 0])[:, None, None], photometric="minisblack")
    with watching(axes="TYX") as seen:
        until(lambda: lines(logging.INFO))
        assert "zeros" in lines(logging.INFO)[0]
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


def test_a_page_that_lands_between_opening_and_fingerprint_is_not_lost(hashing):
    series = frames(3)
    hashing.before = lambda: len(hashing.names) == 1 and append(series[2])
    append(series[0])
    append(series[1])
    watch_until(1, axes="TYX")
    assert is_result_of("out/a.ome.tif", series)


def test_a_zarr_store_ends_right_when_its_chunks_come_late(lines):
    series, group = frames(2), zarr.open_group("in/a.zarr", mode="w", zarr_format=2)
    array = group.create_array("0", shape=series.shape, chunks=(1, 32, 32), dtype="u2")
    group.attrs["multiscales"] = [{"axes": ["t", "y", "x"], "datasets": [{"path": "0"}]}]
    array[0] = series[0]
    with watching() as seen:
        until(lambda: lines(logging.INFO))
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
        watch_until(1, method="pi-ddpm", uncertainty=True)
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


@pytest.fixture
def watched_by_0_2(released):
    """Puts an image in `in`, and the result of that release's watch in `out`. Returns the result's bytes.

    The record's digests of the folder and of the file's times are set to those that it would have written here.
    """

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    shutil.copy(released / "images" / "a.tif", "in")
    shutil.copytree(released / "watched", "out")
    old, status = record("out/a.ome.tif")["watched"], Path("in/a.tif").stat()
    times = digest(f"[({status.st_size}, {status.st_mtime_ns}, {status.st_ctime_ns})]")
    edit("out/a.ome.tif", old["state"], digest(f"[State(size={status.st_size}, digest='{times}')]"))
    edit("out/a.ome.tif", old["folder"], digest(ascii(str(Path("in").resolve()))))
    return Path("out/a.ome.tif").read_bytes()


@pytest.mark.parametrize("since", ["untouched", "touched", "moved"])
def test_a_result_of_0_2_is_stale_until_it_is_asked_for_again(watched_by_0_2, hashing, since):
    folder = Path("in").rename("moved") if since == "moved" else "in"
    if since == "touched":
        os.utime("in/a.tif", (5, 5))
    tifffile.imwrite(f"{folder}/new.tif", frames(seed=1))
    seen = watch_until(2, folder, axes="TYX")
    assert (seen.stale, seen.done, seen.errors) == (["a.tif"], ["new.tif"], [])
    assert ("a.tif" in hashing.names) == (since != "untouched")
    assert Path("out/a.ome.tif").read_bytes() == watched_by_0_2
    assert watch_until(2, folder, axes="TYX", overwrite=True).done == ["a.tif"]
    assert listing() == ["a.ome.tif", "new.ome.tif"] and record("out/a.ome.tif")["watched"]["format"] == 2
    assert is_result_of("out/a.ome.tif", tifffile.imread(f"{folder}/a.tif"))


def test_a_result_of_0_2_is_not_taken_for_one_of_other_options(watched_by_0_2):
    assert "other options" in watch_until(1, axes="TYX", na=1.2).errors[0]
    assert Path("out/a.ome.tif").read_bytes() == watched_by_0_2


def test_a_result_of_0_2_is_kept_when_its_input_changes(watched_by_0_2):
    append(frames(seed=1))
    assert watch_until(1, axes="TYX").done == ["a.tif"]
    assert Path("out/a_earlier1.ome.tif").read_bytes() == watched_by_0_2
    assert is_result_of("out/a.ome.tif", tifffile.imread("in/a.tif"))


def test_a_result_of_other_weights_is_named_as_stale():
    tifffile.imwrite("in/a.tif", frames())
    watch_until(1, method="pi-ddpm")
    edit("out/a.ome.tif", record("out/a.ome.tif")["weights"]["standard"], "0" * 64)
    assert watch_until(1, method="pi-ddpm").stale == ["a.tif"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_links_are_followed_once_and_what_is_left_out_is_named_once(lines):
    for name in ("elsewhere", "in/day"):
        Path(name).mkdir()
    for name, target in {"linked": "../elsewhere", "again": "day", "day/loop": "..", "lost": "../gone"}.items():
        Path("in", name).symlink_to(target)
    for name in ("a.oir", "notes.txt"):
        Path("in", name).write_text("-")
    with watching() as seen:
        until(lambda: len(lines(logging.WARNING)) == 2)
        for seed, name in enumerate(("elsewhere/a.tif", "in/day/b.tif")):
            tifffile.imwrite(name, frames(seed=seed))
        Path("in/b.vsi").write_text("-")
        until(lambda: len(seen.done) == 2 and len(lines(logging.WARNING)) == 3)
    assert listing() == ["day/b.ome.tif", "linked/a.ome.tif"]
    assert is_result_of("out/linked/a.ome.tif", frames()) and is_result_of("out/day/b.ome.tif", frames(seed=1))
    said = " ".join(lines(logging.WARNING))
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


def test_a_restart_reads_no_finished_input_again_and_redoes_a_lost_result(hashing):
    for seed in range(2):
        tifffile.imwrite(f"in/{seed}.tif", frames(seed=seed))
    watch_until(2)
    Path("out/1.ome.tif").unlink()
    hashing.names.clear()
    seen = watch_until(2)
    assert (seen.skipped, seen.done, hashing.names) == (["0.tif"], ["1.tif"], ["1.tif"])
    assert is_result_of("out/1.ome.tif", frames(seed=1))


def test_any_failure_is_survived_and_tried_again(network):
    faults = [OSError("the disk is full"), ZeroDivisionError()]

    def fail(number):
        if faults:
            raise faults.pop()

    network.before = fail
    tifffile.imwrite("in/a.tif", frames())
    seen = watch_until(3, method="pi-ddpm")
    assert "ZeroDivisionError" in seen.errors[0] and "the disk is full" in seen.errors[1] and seen.done == ["a.tif"]
    assert is_result_of("out/a.ome.tif", frames(), "pi-ddpm")


def test_the_command_prints_what_waits_and_what_fails(piddpm, optics_flags, monkeypatch):
    def interrupted_after_a_result(*_, **__):
        while not listing():
            time.sleep(0.01)
            yield set()
        raise KeyboardInterrupt

    monkeypatch.setattr(watchfiles, "watch", interrupted_after_a_result)
    logging.getLogger("piddpm").setLevel(logging.NOTSET)
    tifffile.imwrite("in/a.tif", np.pad(frames(), ((0, 1), (0, 0))))
    Path("in/bad.tif").write_bytes(b"II*\0 and nothing more")
    done = piddpm("watch", "in", "-o", "out", "--settle=0.05", "--method=wiener", *optics_flags)
    _, waits, restored, *_, last = done.out.splitlines()
    assert "It ends in zeros" in waits and restored == f"a.tif -> {Path('out/a.ome.tif').resolve()} (on cpu)"
    assert (done.status, last) == (0, "Stopped. 1 file(s) could not be restored.") and "bad.tif" in done.err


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
        ("in -o out --device gpu", "not known"),
        ("in -o out --psf none.tif", "no such file"),
    ],
)
def test_what_would_fail_for_every_file_is_refused_at_once(refused, arguments, cause):
    assert cause in refused("watch", *arguments.split())
