import shutil
import tracemalloc

import mrcfile
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from piddpm.data.datamodule import TRAIN, VALIDATION, Micrographs
from piddpm.data.folders import Folder
from piddpm.data.images import open_planes
from piddpm.data.pairs import Pairs
from piddpm.modules import DDPM
from piddpm_runtime import InputError, psf, simulate
from piddpm_runtime.io.axes import whole
from piddpm_runtime.io.readers import open_image
from piddpm_runtime.specimens import specimen

SPEC = DDPM(predicts="clean", widths=[4], down_blocks=[0], up_blocks=[]).spec


def all_planes(file, patch=1):
    with open_planes(file, patch) as planes:
        return [plane.read() for plane in planes]


def first_batch(split=TRAIN, **settings):
    settings = {"patch": 32, "batch_size": 4, "validation_images": 4, "generated": 0, "augment": False} | settings
    return next(Micrographs(**settings).examples(SPEC, split))


def write_store(path, pixels):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("0", data=pixels)
    axes = [{"name": name, "type": "space"} for name in "yx"]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [{"path": "0"}]}]


def test_validation_files_are_kept_from_training(tmp_path, scope):
    stripes = np.tile(np.float32([0, 1]), (70, 35))
    for number in range(10):
        tifffile.imwrite(tmp_path / f"{number}.tif", stripes if number in (1, 9) else np.zeros_like(stripes))
    training, validation = (
        first_batch(split, images=str(tmp_path), microscope=scope, batch_size=40).truth.flatten(1)
        for split in (TRAIN, VALIDATION)
    )
    assert (training.amax(1) == training.amin(1)).all() and (validation.amax(1) > 1.2 * validation.amin(1)).all()


def test_each_plane_of_each_scene_and_channel_is_an_image_but_for_transmitted_light(tmp_path, rng):
    first, second = rng.integers(0, 999, (2, 3, 40, 50), np.uint16), rng.integers(0, 999, (36, 36), np.uint16)
    lamp = {"IlluminationType": ["Epifluorescence", "Transmitted", "Epifluorescence"]}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(first, photometric="minisblack", metadata={"axes": "TCYX", "Channel": lamp})
        file.write(second[:8, :8])
        file.write(second)
    np.testing.assert_equal(all_planes(tmp_path / "a.ome.tif", 32), [*first[:, ::2].reshape(4, 40, 50), second])

    tifffile.imwrite(tmp_path / "b.ome.tif", second, metadata={"Channel": {"IlluminationType": "Transmitted"}})
    assert Folder(str(tmp_path)).files() == [tmp_path / "a.ome.tif"]
    (tmp_path / "a.ome.tif").unlink()
    with pytest.raises(InputError, match="only transmitted light"):
        Micrographs(images=str(tmp_path))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_colour_becomes_grey(tmp_path, rng, name):
    pixels = rng.integers(0, 255, (20, 30, 4), np.uint8)
    Image.fromarray(pixels).save(tmp_path / name)
    np.testing.assert_allclose(all_planes(tmp_path / name), [pixels[..., :3].mean(axis=-1)], rtol=1e-6)


def test_files_of_other_formats_are_named(tmp_path, caplog):
    Image.linear_gradient("L").save(tmp_path / "a.jpg")
    (tmp_path / "b.ims").write_bytes(b"?")
    assert Folder(str(tmp_path)).files() == [tmp_path / "a.jpg"]
    assert "b.ims" in caplog.text and "a.jpg" not in caplog.text


def test_an_image_that_lies_in_several_files_counts_once(tmp_path, rng):
    pixels = rng.integers(0, 999, (2, 20, 30), np.uint16)
    places = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1"><UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(2)
    )
    for t, plane in enumerate(pixels):
        description = f"""<?xml version="1.0"?>
        <OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{t}"><Image ID="Image:0">
        <Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="30" SizeY="20" SizeZ="1" SizeC="1" SizeT="2">
        <Channel ID="Channel:0"/>{places}</Pixels></Image></OME>"""
        tifffile.imwrite(tmp_path / f"{t}.ome.tif", plane, description=description, metadata=None, ome=False)
    (file,) = Folder(str(tmp_path)).files()
    np.testing.assert_equal(all_planes(file), pixels)


def test_a_zarr_store_trains_as_a_tiff_of_the_same_pixels_does(tmp_path, scope, rng):
    pixels = specimen(80, rng, "rings")
    write_store(tmp_path / "stores" / "deep" / "a.ome.zarr", pixels)
    (tmp_path / "files").mkdir()
    tifffile.imwrite(tmp_path / "files" / "a.tif", pixels)
    stored, plain = (first_batch(images=str(tmp_path / name), microscope=scope).truth for name in ("stores", "files"))
    assert stored.equal(plain) and plain.std(dim=(2, 3)).max() > 1


@pytest.mark.parametrize(
    "name",
    [
        "czi/CellDivision_T3_Z5_CH2_X240_Y170.czi",
        "nd2/example-multichannel.nd2",
        "lif/PR2729_frameOrderCombinedScanTypes.lif",
        "deltavision/toxo.dv",
    ],
)
def test_a_microscopes_own_file_trains(data, tmp_path, scope, name):
    file = tmp_path / shutil.copy(data / "formats" / name, tmp_path)
    with open_image(file) as scenes:
        expected = [
            plane
            for scene in scenes
            for index, plane in zip(
                np.ndindex(scene.pixels.shape[:-2]), whole(scene).reshape(-1, *scene.pixels.shape[-2:]), strict=True
            )
            if scene.channels[index[scene.axes.index("C")]].instrument != "transmitted light"
        ]
    np.testing.assert_equal(all_planes(file), expected)
    assert first_batch(images=str(tmp_path), microscope=scope, patch=16).truth.std(dim=(2, 3)).max() > 0


def test_a_large_file_is_not_read_whole(tmp_path, rng):
    tifffile.memmap(tmp_path / "a.tif", shape=(2, 6000, 6000), dtype=np.uint16).flush()
    folder = Folder(str(tmp_path))
    tracemalloc.start()
    folder.check(tmp_path / "a.tif", 64)
    plane = folder.draw(tmp_path / "a.tif", 64, 192, rng)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert plane.shape == (1024, 1024) and peak_bytes < 6000**2


def test_a_bad_file_is_named_in_one_line_even_by_a_worker(tmp_path, scope):
    tifffile.imwrite(tmp_path / "a.tif", np.full((40, 40), np.nan, np.float32))
    with pytest.raises(InputError, match=r"^\S*a.tif has pixels that are NaN or infinite.$"):
        first_batch(images=str(tmp_path), microscope=scope, workers=1)
    with pytest.raises(InputError, match="NaN"):
        Micrographs(images=str(tmp_path), patch=32).check()


def test_photographs_in_imagenets_layout_become_grey_objects(tmp_path, scope, rng):
    for synset, mode, size in (("n01", "RGB", (500, 375)), ("n02", "L", (40, 60)), ("n03", "CMYK", (300, 300))):
        (tmp_path / synset).mkdir()
        Image.linear_gradient("L").resize(size).convert(mode).save(tmp_path / synset / f"{synset}_1.JPEG")
    folder = Folder(str(tmp_path), "imagenet")
    assert len(folder.files()) == 3
    for plane in (folder.draw(file, 64, 192, rng) for file in folder.files()):
        assert min(plane.shape) == 256
        assert plane[-1].mean() - plane[0].mean() == pytest.approx(255, abs=12)
    for truth in first_batch(folders=[folder], microscope=scope).truth[:, 0]:
        assert sorted(truth.std(dim=axis).max() > 0.01 * truth.mean() for axis in (0, 1)) == [False, True]


def test_only_the_ground_truth_is_taken_from_biosrs_tree(tmp_path, rng):
    truths = [
        "CCPs/Cell_001/SIM_gt.mrc",
        "ER/Cell_001/GTSIM/GTSIM_level_01.mrc",
        "F-actin_Nonlinear/Cell_002/SIM_gt_a.mrc",
    ]
    pixels = rng.integers(0, 4000, (1, 90, 90)).astype(np.uint16)
    for name in [*truths, "CCPs/Cell_001/RawSIMData_gt.mrc", "CCPs/Cell_001/RawSIMData_level_01.mrc"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        mrcfile.write(tmp_path / name, pixels)
        with (tmp_path / name).open("r+b") as file:  # Priism's header has neither the identifier nor the stamp.
            file.seek(208)
            file.write(bytes(8))
    folder = Folder(str(tmp_path), "biosr")
    assert folder.files() == [tmp_path / name for name in truths]
    np.testing.assert_allclose(folder.draw(folder.files()[0], 64, 192, rng), pixels[0, ::-1], atol=40)


@pytest.fixture
def pairs(tmp_path, scope, rng):
    for folder in ("in", "ref"):
        (tmp_path / folder).mkdir()
    for name in "ab":
        image, truth = simulate(specimen(96, rng, "rings"), scope, 500)
        tifffile.imwrite(tmp_path / "in" / f"{name}.ome.tif", image)
        tifffile.imwrite(tmp_path / "ref" / f"{name}.tif", 7 * truth - 300)
    return Pairs(str(tmp_path / "in"), str(tmp_path / "ref"))


def test_a_reference_in_any_format_is_brought_to_its_inputs_counts(pairs, scope, tmp_path):
    reference = tifffile.imread(tmp_path / "ref" / "a.tif")
    (tmp_path / "ref" / "a.tif").unlink()
    write_store(tmp_path / "ref" / "a.ome.zarr", reference)
    write_store(tmp_path / "psf.zarr", psf(scope))
    batch = first_batch(pairs=pairs, psf=str(tmp_path / "psf.zarr"), patch=96)
    np.testing.assert_array_equal(batch.image[0, 0], tifffile.imread(tmp_path / "in" / "a.ome.tif"))
    np.testing.assert_allclose(batch.truth[0, 0], (reference + 300) / 7, rtol=0.02)
    assert batch.observation.operator.psf.max() == pytest.approx(psf(scope).max(), rel=0.03)
    assert batch.noise.gain[0].item() == pytest.approx(1, abs=0.3)


def test_pairs_too_large_to_keep_are_cropped_from_their_files(pairs, scope, tmp_path):
    for name in ("in/a.ome.tif", "ref/a.tif"):
        tifffile.imwrite(tmp_path / name, np.pad(tifffile.imread(tmp_path / name), [(0, 0), (0, 4200)], "symmetric"))
    batch = first_batch(pairs=pairs, microscope=scope)
    expected = batch.observation.operator(batch.truth)
    misfit = (batch.image - expected) ** 2 / batch.noise.variance(expected - batch.noise.floor)
    assert misfit[..., 6:-6, 6:-6].mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("c", lambda x: x, "no partner"),
        ("a", lambda x: x[:80], "shape"),
        ("a", lambda x: np.stack([x, x]), "its reference has 2"),
        ("a", lambda x: x[::-1, ::-1], "same field"),
    ],
)
def test_mismatched_pairs_are_named(pairs, scope, tmp_path, name, spoil, cause):
    tifffile.imwrite(tmp_path / "ref" / f"{name}.tif", spoil(tifffile.imread(tmp_path / "ref" / "a.tif")))
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        Micrographs(pairs=pairs, microscope=scope).check()
