import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile

from piddpm_runtime.io.readers import is_image, open_image

SUFFIXES = [".tif", ".lsm", ".czi", ".nd2", ".lif", ".dv", ".mrc", ".png", ".zarr"]


def test_images_are_known_by_suffix_in_any_case():
    assert all(is_image(Path("cell" + suffix.upper())) for suffix in [*SUFFIXES, ".ome.tiff", ".ome.zarr"])
    assert not any(is_image(Path(name)) for name in ["notes.txt", "tif", ".ab12.partial", "cell.tif.html"])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("content", [None, b"", b"not an image\n" * 200], ids=["missing", "empty", "text"])
def test_a_file_with_no_image_is_refused(tmp_path, refused, suffix, content):
    path = tmp_path / f"cell{suffix}"
    if content is not None:
        path.write_bytes(content)
    refused(path)


def test_an_unknown_format_lists_the_known_ones(tmp_path, refused):
    (tmp_path / "cell.jpg").write_bytes(b"1")
    refused(tmp_path / "cell.jpg", r"\.czi")


def test_any_name_works_and_nothing_is_left_open_or_behind(tmp_path, counts, load):
    path = tmp_path / "Zelle [1] µ 細胞.OME.TIF"
    tifffile.imwrite(path, image := counts(8, 9), ome=True)
    np.testing.assert_array_equal(load(path)[0][1], image)
    if sys.platform == "linux":
        assert path not in [Path(os.path.realpath(link)) for link in Path("/proc/self/fd").iterdir()]
    path.unlink()  # Windows refuses this while the file is open.
    assert not list(tmp_path.iterdir())


def test_the_callers_own_errors_pass_through_and_a_closed_file_is_not_read(tmp_path, counts):
    tifffile.imwrite(tmp_path / "a.tif", counts(8, 9))
    with pytest.raises(KeyError), open_image(tmp_path / "a.tif") as (scene,):
        raise KeyError
    with pytest.raises(RuntimeError, match="closed"):
        scene.pixels[:, :]


def test_threads_can_share_a_file(tmp_path, counts):
    tifffile.imwrite(tmp_path / "a.tif", stack := counts(40, 32, 32), ome=True, compression="zlib", rowsperstrip=4)
    with open_image(tmp_path / "a.tif") as (scene,), ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda at: scene.pixels[at, :, :], range(40))), stack)


def test_a_tiff_needs_no_other_formats_library(tmp_path, counts):
    tifffile.imwrite(tmp_path / "a.tif", counts(8, 9), ome=True)
    script = (
        "import sys, pathlib; from piddpm_runtime.io.readers import open_image\n"
        "assert 'tifffile' not in sys.modules\n"
        "with open_image(pathlib.Path(sys.argv[1])): pass\n"
        "assert not {'zarr', 'nd2', 'pylibCZIrw', 'liffile', 'mrc', 'ome_types'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.tif"], check=True)


@pytest.mark.parametrize(
    ("library", "source", "result"),
    [("pylibCZIrw", "a.czi", "out.tif"), ("zarr", "a.zarr", "out.tif"), ("zarr", "a.tif", "out.zarr")],
)
def test_a_library_with_no_wheel_costs_only_its_own_format(tmp_path, counts, optics_flags, library, source, result):
    tifffile.imwrite(tmp_path / "a.tif", counts(32, 32))
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE")
    (tmp_path / "a.zarr").mkdir()
    script = f"import sys; sys.modules['{library}'] = None; from piddpm.cli import main; sys.exit(main())"

    def restore(source, result):
        command = [sys.executable, "-c", script, "restore", source, "-o", result, *optics_flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    failed = restore(source, result)
    assert failed.returncode == 1 and "Traceback" not in failed.stderr and not (tmp_path / result).exists()
    assert f"needs {library}" in failed.stderr.splitlines()[-1] and "OME-TIFF" in failed.stderr.splitlines()[-1]
    assert restore("a.tif", "fine.tif").returncode == 0
