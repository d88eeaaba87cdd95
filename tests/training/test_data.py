from itertools import islice

import mrcfile
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from piddpm.data.datamodule import TRAIN, VALIDATION, Micrographs
from piddpm.data.folders import Folder
from piddpm.data.microscopes import Conditions
from piddpm.data.pairs import Pairs
from piddpm_runtime import InputError, psf, simulate
from piddpm_runtime.physics.blur import Blur
from piddpm_runtime.specimens import specimen


def first_images(**settings):
    batches = Micrographs(patch=32, batch_size=2, **settings).train_dataloader()
    return torch.cat([batch.image for batch in islice(batches, 4)])


def test_the_stream_depends_on_the_seed_and_not_on_the_workers():
    images = first_images()
    assert torch.equal(images, first_images(workers=2))
    assert len({image.sum().item() for image in torch.cat([images, first_images(seed=1)])}) == 16


def test_an_image_is_its_truth_blurred_with_the_stated_noise(scope):
    examples = Micrographs(
        microscope=scope, conditions=Conditions(aberration_rad=0, width_error=0, photons=(50, 200))
    ).examples(VALIDATION)
    for example in map(examples.__getitem__, range(4)):
        expected = Blur(example.psf, example.image.shape[1:])(example.truth)
        misfit = (example.image - expected) ** 2 / (example.floor_variance + example.gain * (expected - example.floor))
        assert misfit[:, 8:-8, 8:-8].mean() == pytest.approx(1, abs=0.15)


def test_validation_files_are_kept_from_training(tmp_path, rng):
    for number in range(10):
        tifffile.imwrite(tmp_path / f"{number}.tif", rng.random((70, 70)))
    data = Micrographs(images=str(tmp_path))
    training, validation = (set(data.examples(split).objects.folders[0][1]) for split in (TRAIN, VALIDATION))
    assert (len(training), len(validation), training & validation) == (8, 2, set())


def test_photographs_in_imagenets_layout_become_grey_objects(tmp_path, rng):
    for synset, mode, size in (("n01", "RGB", (500, 375)), ("n02", "L", (40, 60)), ("n03", "CMYK", (300, 300))):
        (tmp_path / synset).mkdir()
        Image.linear_gradient("L").resize(size).convert(mode).save(tmp_path / synset / f"{synset}_1.JPEG")
    folder = Folder(str(tmp_path), "imagenet")
    for planes in map(folder.read, folder.files()):
        assert (len(planes), min(planes.shape[1:])) == (1, 256)
        assert planes[0, -1].mean() - planes[0, 0].mean() == pytest.approx(255, abs=12)
    assert first_images(folders=[folder], generated=0).isfinite().all()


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
    np.testing.assert_allclose(folder.read(folder.files()[0]), pixels, atol=40)


@pytest.fixture
def pairs(tmp_path, scope, rng):
    for folder in ("in", "ref"):
        (tmp_path / folder).mkdir()
    for name in "ab":
        image, truth = simulate(specimen(96, rng, "rings"), scope, 500)
        tifffile.imwrite(tmp_path / "in" / f"{name}.ome.tif", image)
        tifffile.imwrite(tmp_path / "ref" / f"{name}.tif", 7 * truth - 300)
    return Pairs(str(tmp_path / "in"), str(tmp_path / "ref"))


def test_a_reference_is_brought_to_its_inputs_counts(pairs, scope, tmp_path):
    tifffile.imwrite(tmp_path / "psf.tif", psf(scope))
    example = Micrographs(pairs=pairs, psf=str(tmp_path / "psf.tif"), patch=96).examples(TRAIN)[0]
    np.testing.assert_allclose(example.truth[0], (tifffile.imread(tmp_path / "ref" / "a.tif") + 300) / 7, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [("c", lambda x: x, "no partner"), ("a", lambda x: x[:80], "shape"), ("a", lambda x: x[::-1, ::-1], "same field")],
)
def test_mismatched_pairs_are_named(pairs, scope, tmp_path, name, spoil, cause):
    tifffile.imwrite(tmp_path / "ref" / f"{name}.tif", spoil(tifffile.imread(tmp_path / "ref" / "a.tif")))
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        Micrographs(pairs=pairs, microscope=scope).check()
