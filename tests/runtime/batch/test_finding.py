import errno
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import watchfiles

links = pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")


@pytest.fixture
def restore(piddpm, optics_flags, rng):
    """Returns what was printed, and the results."""
    for name in ("in/a.tif", "in/day/b.tif", "elsewhere/c.tif"):
        Path(name).parent.mkdir()
        tifffile.imwrite(name, rng.poisson(80, (32, 32)).astype(np.uint16))

    def run():
        done = piddpm("restore", "in", "-o", "out", "--method=wiener", *optics_flags)
        return done, sorted(path.relative_to("out").as_posix() for path in Path("out").rglob("*.tif"))

    return run


@pytest.fixture
def locked(monkeypatch):
    """The folder `day` cannot be listed. Permissions would not stop an administrator."""
    iterdir = Path.iterdir

    def guarded(folder):
        if folder.name == "day":
            raise PermissionError(errno.EACCES, "Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)


@links
def test_linked_folders_are_searched_once_and_results_are_not(restore):
    targets = {"linked": "../elsewhere", "twice": "../elsewhere", "alias": "day", "day/loop": "..", "up": ".."}
    for name, target in (targets | {"z.tif": "a.tif", "results": "../out/day"}).items():
        Path("in", name).symlink_to(target)
    Path("elsewhere/back").symlink_to("../in")
    Path("out/day").mkdir(parents=True)
    for _ in range(2):
        done, results = restore()
        assert (done.status, results) == (0, ["a.ome.tif", "day/b.ome.tif", "linked/c.ome.tif"])
        assert "in/up was not followed" in done.out


@links
def test_a_link_that_leads_nowhere_is_an_error_and_the_rest_are_restored(restore):
    for name, target in {"share": "/unmounted", "d.tif": "gone.tif", "notes.txt": "gone", "self": "self"}.items():
        Path("in", name).symlink_to(target)
    done, results = restore()
    assert (done.status, len(results)) == (1, 2)
    assert [name in done.err for name in ("in/share", "in/d.tif", "in/self", "notes")] == [True, True, True, False]


def test_an_unreadable_folder_is_an_error_in_every_command(restore, locked, piddpm, refused, monkeypatch):
    done, results = restore()
    assert (done.status, results) == (1, ["a.ome.tif"])
    assert done.err == f"piddpm: Cannot read {Path('in/day')}: Permission denied.\n"
    assert "Permission denied" in refused("evaluate", "in", "--truth", "in")
    assert "Permission denied" in refused("simulate", "in", "-o", "made", "--photons", 9)

    def interrupted_after_one_listing(*_, **__):
        yield set()
        raise KeyboardInterrupt

    monkeypatch.setattr(watchfiles, "watch", interrupted_after_one_listing)
    done = piddpm("watch", "in", "-o", "watched", "--settle", 0.01)
    assert done.status == 1 and done.out.count("Permission denied") == 1


def test_images_without_a_reader_are_named_in_one_line_and_notes_are_not(restore):
    unknown = ["treated.oir", "slide.vsi", "cells.ims", "photo.JPG", "data.h5", "scan.xyz", "IM0001"]
    for name in (*unknown, "notes.txt", "optics.yaml", "table.csv", ".hidden.oir", "Thumbs.db"):
        Path("in/day", name).write_bytes(bytes(90))
    done, results = restore()
    (line,) = (line for line in done.out.splitlines() if "Left out" in line)
    assert (done.status, done.err, len(results)) == (0, "", 2)
    assert line.count("day") == len(unknown) and all(name in line for name in unknown)


def test_many_of_them_are_counted_and_each_format_is_shown(restore):
    for name in (*(f"{number}.oir" for number in range(300)), "zebra.vsi"):
        Path("in", name).touch()
    (line,) = (line for line in restore()[0].out.splitlines() if ".oir" in line)
    assert "zebra.vsi" in line and "300 .oir" in line and len(line) < 400


def test_a_folder_of_nothing_else_is_refused_with_their_names(refused):
    Path("in").mkdir()
    Path("in/treated.oir").touch()
    assert "treated.oir" in refused("restore", "in", "-o", "out")
