import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tifffile
from PIL import Image

from piddpm_runtime import restore
from piddpm_runtime.io.writers import ome_tiff


@pytest.fixture
def folder(tmp_path, rng):
    for name in ("a.tif", "zelle µ 1.TIF", "day 2/a.tif"):
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / "in" / name, rng.poisson(80, (40, 40)).astype(np.uint16))
    (tmp_path / "in" / "notes.txt").write_text("not an image")
    (tmp_path / "in" / "._a.tif").write_bytes(b"a Mac's resource fork")
    return tmp_path / "in"


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def assert_restored(result, source):
    np.testing.assert_allclose(tifffile.imread(result), restore(tifffile.imread(source)), rtol=1e-5)


def test_a_bad_file_is_listed_at_the_end_and_the_rest_are_done(piddpm, folder, tmp_path):
    (folder / "b.tif").write_bytes((folder / "a.tif").read_bytes()[:900])
    done = piddpm("restore", folder, "-o", "out")
    assert done.status == 1
    assert "1 of 4" in done.err and "b.tif" in done.err
    assert listing(tmp_path / "out") == ["a.ome.tif", "day 2/a.ome.tif", "zelle µ 1.ome.tif"]
    for name in ("a.tif", "day 2/a.tif", "zelle µ 1.TIF"):
        assert_restored(f"out/{name[:-4]}.ome.tif", folder / name)


def test_a_rerun_skips_what_is_finished_and_refuses_anything_else(piddpm, refused, folder, rng):
    piddpm("restore", folder, "-o", folder / "restored")
    again = piddpm("restore", folder, "-o", folder / "restored", "--threads", 1)
    assert (again.status, again.out.count("finished before")) == (0, 3)
    one = ("restore", folder / "a.tif", "-o", folder / "restored")
    assert "already exists" in refused(*one, "--method", "wiener")
    assert piddpm(*one, "--uncertainty").status == 0 and (folder / "restored" / "a.std.ome.tif").exists()
    tifffile.imwrite(folder / "a.tif", rng.poisson(80, (40, 40)).astype(np.uint16))
    assert "already exists" in refused(*one)
    assert "finished before" not in piddpm(*one, "--overwrite").out
    assert_restored(folder / "restored" / "a.ome.tif", folder / "a.tif")


def test_inputs_of_one_name_get_separate_results(piddpm, folder, tmp_path):
    Image.fromarray(tifffile.imread(folder / "zelle µ 1.TIF")).save(folder / "A.png")
    piddpm("restore", folder / "a.tif", folder / "A.png", folder / "day 2" / "a.tif", "-o", "out")
    assert listing(tmp_path / "out") == ["A_png.ome.tif", "day 2_a.tif.ome.tif", "in_a.tif.ome.tif"]
    for name, source in {"A_png": "zelle µ 1.TIF", "day 2_a.tif": "day 2/a.tif", "in_a.tif": "a.tif"}.items():
        assert_restored(f"out/{name}.ome.tif", folder / source)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tif -o out", "does not exist"),
        ("in/notes.txt -o out", "format is not known"),
        ("in/._a.tif -o out", "Cannot read"),
        ("in/a.tif -o in/a.tif --overwrite", "replace an input"),
        ("in -o in", "holds the inputs"),
        ("in -o out.tif", "Give a folder"),
        ("in/a.tif -o out.png", "must end in"),
        ("in/a.tif -o in/notes.txt", "is a file"),
        ("in -o out --emission 0.52", "nanometres"),
        ("in/a.tif -o out --na 1.4 --immersion-index 1 --emission 520 --pixel-size 0.1", "impossible"),
        ("in -o out --na 1.4 --immersion-index 1 --emission 520 --pixel-size 0.1", "impossible"),
        ("in/a.tif -o out --emission 500,600", "2 values"),
        ("in/a.tif -o out --channels 1", "counts from 0"),
        ("in -o out --model in/notes.txt", "not a readable ONNX"),
        ("in -o out --psf none.tif", "no such file"),
        ("in -o out --steps many", "invalid int"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(refused, folder, arguments, cause):
    assert cause in refused("restore", *arguments.split())


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
@pytest.mark.parametrize("output", ["out/deep/result.tif", "result.zarr"])
def test_a_fault_in_a_late_frame_leaves_nothing(refused, rng, network, output, dtype):
    network.fail_at(9, RuntimeError("Failed to allocate memory"))
    tifffile.imwrite("in.tif", rng.random((10, 20, 20), np.float32))
    flags = "--axes=TYX", "--uncertainty", "--threads=1", "--dtype", dtype
    assert "not enough memory" in refused("restore", "in.tif", "-o", output, *flags)
    assert network.runs == 9


def test_a_full_disk_leaves_the_earlier_result_whole(piddpm, refused, folder):
    resource = pytest.importorskip("resource")
    piddpm("restore", folder / "a.tif", "-o", "out")
    usual, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, most))  # The result's pixels alone take 6400 bytes.
    try:
        line = refused("restore", folder / "a.tif", "-o", "out", "--overwrite", "--method", "wiener")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (usual, most))
    assert "could not be written" in line and "File too large" in line


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_leaves_no_result(piddpm, tmp_path, rng, name):
    tifffile.imwrite("in.tif", rng.poisson(80, (4, 200, 200)).astype(np.uint16))
    arguments = ["restore", "in.tif", "-o", "out", "--axes", "TYX"]
    restore_default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [sys.executable, "-m", "piddpm", *arguments, "--steps", "100"], preexec_fn=restore_default
    ) as run:
        while not list(tmp_path.glob("out/.*")) and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(getattr(signal, name))
    assert run.returncode != 0
    assert not list(tmp_path.glob("out/*.tif" if name == "SIGKILL" else "out/*"))
    piddpm(*arguments)
    assert listing(tmp_path / "out") == ["in.ome.tif"]


def test_an_image_in_several_files_is_restored_once(piddpm, tmp_path, rng):
    (tmp_path / "in").mkdir()
    names = {
        "t0.ome.tif": "urn:uuid:00000000-0000-0000-0000-000000000000",
        "t1.ome.tif": "urn:uuid:00000000-0000-0000-0000-000000000001",
    }
    parts = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1"><UUID FileName="{name}">{uuid}</UUID></TiffData>'
        for t, (name, uuid) in enumerate(names.items())
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="20" SizeY="20" SizeZ="1" SizeC="1" SizeT="2"'
    series = rng.poisson(80, (2, 20, 20)).astype(np.uint16)
    for (name, uuid), plane in zip(names.items(), series, strict=True):
        image = f'<Image ID="Image:0"><Pixels ID="Pixels:0" {sizes}><Channel ID="Channel:0:0"/>{parts}</Pixels></Image>'
        xml = f'<?xml version="1.0"?><OME xmlns="{ome_tiff.SCHEMA}" UUID="{uuid}">{image}</OME>'
        tifffile.imwrite(f"in/{name}", plane, description=xml, metadata=None, ome=False)
    assert piddpm("restore", "in", "-o", "out").status == 0
    assert listing(tmp_path / "out") == ["t0.ome.tif"]
    np.testing.assert_allclose(tifffile.imread("out/t0.ome.tif"), restore(series), rtol=1e-5)
