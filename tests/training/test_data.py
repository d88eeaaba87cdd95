from collections import Counter
from itertools import islice

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from piddpm.data.crops import Crop, cropped
from piddpm.data.datamodule import TEST, VALIDATION, Micrographs
from piddpm.data.microscopes import Conditions
from piddpm.data.stream import Rotation
from piddpm.modules import DDPM
from piddpm_runtime import Microscope, psf
from piddpm_runtime.methods.conditioning.stack import ESTIMATES

TINY = {"predicts": "clean", "widths": [4], "down_blocks": [0], "up_blocks": []}
SPECS = {
    "planes": DDPM(**TINY, wiener_levels=[0.3, 0.03]).spec,
    "2x": DDPM(**TINY, wiener_levels=[0.3, 0.03], upscale=2).spec,
    "stacks": DDPM(**TINY, slices=5, solver_iterations=4).spec,
}
SMALL_PSFS = {"confocal": 1, "cutoff": (0.3, 0.5), "z_step": (0.6, 1), "pinhole_au": (0.5, 1)}


def data(conditions=None, **settings):
    return Micrographs(
        conditions=Conditions(**SMALL_PSFS | (conditions or {})), **{"patch": 16, "batch_size": 2} | settings
    )


@pytest.fixture
def cheap(tmp_path, scope, rng):
    """Settings whose objects and PSFs take no time to make."""
    tifffile.imwrite(tmp_path / "psf.tif", psf(scope, size=9))
    (tmp_path / "sharp").mkdir()
    tifffile.imwrite(tmp_path / "sharp" / "a.tif", rng.random((200, 200), np.float32))
    return {"images": str(tmp_path / "sharp"), "psf": str(tmp_path / "psf.tif"), "generated": 0, "augment": False}


def contents(examples, count):
    return [(batch.truth, dict(batch.channels), batch.observation.features) for batch in islice(examples, count)]


@pytest.mark.parametrize("kind", ["planes", "stacks"])
def test_a_batch_follows_from_the_seed_and_its_number_whatever_came_before_and_whoever_made_it(kind):
    spec = SPECS[kind]
    alone = contents(data().examples(spec), 4)
    torch.testing.assert_close(contents(data(workers=2).examples(spec, first=1), 3), alone[1:], rtol=0, atol=0)
    other = contents(data(seed=1).examples(spec), 2)
    assert len({image.sum().item() for _, channels, _ in alone + other for image in channels["image"]}) == 12


def test_a_batch_is_the_same_after_objects_have_been_replaced(cheap):
    settings = data(batch_size=48, **cheap)
    late = contents(islice(settings.examples(SPECS["planes"], first=5000), 5, None), 1)
    torch.testing.assert_close(contents(settings.examples(SPECS["planes"], first=5005), 1), late, rtol=0, atol=0)


@given(st.integers(1, 6), st.integers(1, 5), st.integers(1, 12), st.integers(0, 50))
def test_things_in_use_together_never_share_a_slot(size, reuse, uses, start):
    rotation, rng = Rotation(size, reuse), np.random.default_rng(0)
    chosen = {number for _ in range(60) for number in rotation.choose(range(start, start + uses), rng)}
    assert len({number % rotation.slots(uses) for number in chosen}) == len(chosen) >= size


@pytest.mark.parametrize("workers", [0, 2])
def test_each_object_and_psf_is_made_once_even_over_several_passes(workers, cheap):
    stream, fields, psfs = data(batch_size=20, **cheap).stream(SPECS["planes"]), Counter(), Counter()
    for first in (0, 40):
        for delivery in stream.loader(lambda first=first: [range(n, n + 20) for n in (first, first + 20)], workers):
            stream.receive(delivery)
            fields.update(delivery.supplies.fields.keys())
            psfs.update(delivery.supplies.psfs.keys())
    assert set(fields.values()) == set(psfs.values()) == {1}
    assert len(psfs) < len(fields) < 80


def test_crops_lie_all_eight_ways(rng):
    plane = torch.arange(12.0).reshape(3, 4)
    crops = cropped(plane.expand(200, 1, 3, 4), [Crop.random((3, 4), 3, rng) for _ in range(200)], 3)
    windows = [way for window in (plane[:, :3], plane[:, 1:]) for way in (window, window.T)]
    expected = {tuple(window.rot90(turns).flatten().tolist()) for window in windows for turns in range(4)}
    assert set(map(tuple, crops.flatten(1).tolist())) == expected


@pytest.mark.parametrize("kind", ["planes", "2x"])
def test_an_image_is_its_truth_blurred_with_the_stated_noise(scope, kind):
    exact = {"aberration_rad": 0, "width_error": 0, "photons": (50, 200)}
    (batch,) = data(exact, microscope=scope, validation_images=4).examples(SPECS[kind], VALIDATION)
    expected = batch.observation.operator(batch.truth)
    misfit = (batch.image - expected) ** 2 / batch.noise.variance(expected - batch.noise.floor)
    np.testing.assert_allclose(misfit[..., 8:-8, 8:-8].mean(dim=(1, 2, 3)), 1, atol=0.2)
    assert batch.before.shape == batch.truth.shape == (4, 1, 192, 192)


def test_a_patch_is_blurred_by_a_lopsided_psf_the_right_way_round_and_its_noise_is_about_as_stated(tmp_path):
    tifffile.imwrite(tmp_path / "coma.tif", psf(Microscope(1.4, 520, 0.065, aberrations={7: 0.8}), size=15))
    settings = data({"photons": (3e3, 1e4)}, psf=str(tmp_path / "coma.tif"), patch=48, batch_size=12, augment=False)
    batch = next(settings.examples(SPECS["planes"]))
    blur, variance = batch.observation.operator, batch.noise.variance(batch.image - batch.noise.floor)
    right, turned = (
        ((batch.image - mean) ** 2 / variance)[..., 8:-8, 8:-8].mean(dim=(1, 2, 3))
        for mean in (blur(batch.truth), blur(batch.truth.flip(2, 3)).flip(2, 3))
    )
    np.testing.assert_allclose(right, 1, atol=0.4)
    assert turned.median() > 2


def test_a_slice_lines_up_with_its_truth_and_its_neighbours():
    bright = {"photons": (3e4, 6e4), "aligned": 1}
    batch = next(data(bright, patch=32, batch_size=6).examples(SPECS["stacks"]))
    assert set(batch.channels) == {"image", *ESTIMATES}
    error = {name: (plane - batch.truth).square().sum() for name, plane in batch.channels.items()}
    assert error["sparse"] < 0.2 * batch.truth.square().sum()
    assert error["sparse"] < min(error["sparse-1"], error["sparse+1"], error["image"])
    assert error["sparse-1"] < error["sparse-2"] and error["sparse+1"] < error["sparse+2"]
    np.testing.assert_allclose(batch.noise.gain.median(), 1, atol=0.3)


def test_validation_images_are_fixed_and_differ_from_the_tests():
    def truths(split, **settings):
        return torch.cat([batch.truth for batch in data(**settings).examples(SPECS["planes"], split)])

    validation = truths(VALIDATION, validation_images=5)
    assert len(validation) == 5
    assert torch.equal(validation[:2], truths(VALIDATION, validation_images=2, seed=3, patch=32))
    assert not torch.equal(validation[:2], truths(TEST, validation_images=2))


class Traffic(TorchDispatchMode):
    """Stands in for a GPU, with tensors on "meta". It notes what runs there and on the host, and what is read back."""

    def __init__(self):
        super().__init__()
        self.on_device, self.on_host, self.read_back = Counter(), set(), Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        if name == "_local_scalar_dense" and args[0].is_meta:
            self.read_back["number"] += 1
            return True if args[0].dtype == torch.bool else 1.0
        if name == "_to_copy" and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            self.read_back["tensor"] += 1
            return torch.from_numpy(np.random.default_rng(0).poisson(50, args[0].shape).astype(np.float32))
        result = function(*args, **kwargs)
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if not tensor.is_meta:
                self.on_host.add(name)
            elif not function.is_view:
                self.on_device[name] += 1
        return result


@pytest.mark.parametrize(
    ("kind", "numbers", "tensors", "operations"), [("planes", 4, 1, 260), ("2x", 8, 1, 400), ("stacks", 1, 2, 430)]
)
def test_the_physics_stays_on_the_device_in_few_operations(kind, numbers, tensors, operations):
    examples = data(batch_size=1).examples(SPECS[kind], device=torch.device("meta"))
    with Traffic() as traffic:
        batch = next(examples)
    assert batch.observation.features.is_meta and batch.truth.is_meta
    # "meta" has no random generator of its own, so a tensor goes to the host for its noise. Stacks are surveyed there.
    assert traffic.on_host <= {"lift_fresh", "detach", "poisson", "randn"}
    assert traffic.read_back["number"] <= numbers and traffic.read_back["tensor"] == tensors
    assert traffic.on_device.total() < operations
