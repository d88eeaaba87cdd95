import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from piddpm.networks.unet import UNet
from piddpm.networks.weights import load_network
from piddpm.training import run
from piddpm_runtime import psf, restore
from piddpm_runtime.estimation.noise import measure_noise
from piddpm_runtime.evaluation import psnr
from piddpm_runtime.methods.conditioning import CONDITIONINGS, conditioning_from
from piddpm_runtime.methods.conditioning.plane import WienerConditioning
from piddpm_runtime.methods.diffusion.loop import draws
from piddpm_runtime.methods.diffusion.sampling_noise import positional_noise
from piddpm_runtime.models.spec import Sampling
from piddpm_runtime.physics.plane import PlanePhysics
from piddpm_runtime.specimens import specimen

QUIET = ["--trainer.logger=false", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
BRIEF = [
    *QUIET,
    "--trainer.max_steps=2",
    "--data.batch_size=2",
    "--data.patch=32",
    "--trainer.limit_val_batches=0",
    "--model.compiled=false",
    "--trainer.precision=32",
    "--data.workers=0",
    "--trainer.default_root_dir=run",
]
TINY = ["--model.widths=[4]", "--model.down_blocks=[1]", "--model.up_blocks=[]", "--model.start_from=null"]
SMALL_PSFS = "--data.conditions={confocal: 1, cutoff: [0.3, 0.5], z_step: [0.6, 1]}"
COMMAND = [sys.executable, "-m", "piddpm"]
RELEASED = Path(__file__).parents[1] / "released" / "0.2.0"


def weights(path):
    return torch.load(path)["state_dict"]


def test_fit_export_and_restore_with_the_onnx_loop_matching_torch(piddpm, tmp_path, filaments, scope, optics_flags):
    logged_out = {k: v for k, v in os.environ.items() if not k.startswith("WANDB")} | {"NETRC": str(tmp_path / "none")}
    done = subprocess.run(
        [*COMMAND, "fit", "--config", "smoke"], env=logged_out, capture_output=True, text=True, check=True
    )
    assert "W&B logs offline" in done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    assert list(folder.glob("pictures/*.png"))
    assert {"train/physics", "val/psnr", "val/ms_ssim"} <= set(
        next(folder.glob("csv/*/metrics.csv")).read_text().split()[0].split(",")
    )

    assert piddpm("export", folder / "last.ckpt", "-o", "model.onnx").status == 0
    image, truth = filaments
    tifffile.imwrite("in.tif", image)
    piddpm("restore", "in.tif", "-o", "out.tif", "--model", "model.onnx", "--steps", 6, "--seed", 3, *optics_flags)
    network, spec = load_network(folder / "last.ckpt")
    physics, window = PlanePhysics(torch.tensor(psf(scope)), measure_noise(image)), (slice(0, 128),) * 2
    observation = conditioning_from(spec.conditioning).observe_planes(torch.tensor(image)[None, None], physics, window)
    noise = partial(positional_noise, 3, window, 1, range(1))
    with torch.no_grad():
        (draw,) = draws(network, spec, Sampling(steps=6), observation, lambda *which: torch.tensor(noise(*which)))
    np.testing.assert_allclose(
        tifffile.imread("out.tif"), observation.counts(draw.clean)[0, 0], atol=1e-4 * np.ptp(truth)
    )
    assert psnr(restore(image, scope, model="model.onnx"), truth) > psnr(image, truth)
    assert (
        piddpm("validate", "--config", folder / "config.yaml", "--ckpt_path", folder / "last.ckpt", *QUIET).status == 0
    )


@pytest.mark.parametrize("configs", ["unet", "ddpm", "pi_ddpm", "standard standard-2x", "standard-3d"])
def test_each_recipe_trains_exports_and_restores(piddpm, optics_flags, rng, configs):
    recipe = [f"--config={name}" for name in configs.split()]
    network = [] if "2x" in configs else TINY  # That one starts from the weights of `standard`.
    assert piddpm("fit", *recipe, *BRIEF, *network, SMALL_PSFS).status == 0
    assert piddpm("export", "run/last.ckpt", "-o", "model.onnx").status == 0
    tifffile.imwrite("in.tif", rng.poisson(np.repeat([80, 240], 12), (5, 24, 24)).astype(np.uint16))
    optics = [*optics_flags, "--z-step=0.2", "--modality=confocal"] if "3d" in configs else ["--axes=TYX"]
    upscale = 1 + ("2x" in configs)
    assert (
        piddpm("restore", "in.tif", "-o", "out.tif", "--model", "model.onnx", "--upscale", upscale, *optics).status == 0
    )
    result = tifffile.imread("out.tif")
    assert result.shape == (5, 24 * upscale, 24 * upscale)
    assert result.mean() == pytest.approx(160, rel=0.1)
    # A new network passes on half of the solver's estimate, and the rest of a stack's light is spread widely.
    step = result[..., -6:].mean() - result[..., :6].mean()
    assert step == pytest.approx(80 if "3d" in configs else 160, rel=0.2)


def test_the_paper_size_has_29_million_parameters(piddpm):
    training = run(
        [
            "fit",
            "--config=pi_ddpm",
            "--config=paper_size",
            *BRIEF,
            "--trainer.max_steps=1",
            "--trainer.enable_checkpointing=false",
        ]
    )
    assert sum(p.numel() for p in training.model.network.parameters()) == pytest.approx(28.9e6, rel=0.02)


def test_the_two_stages_follow_one_another(piddpm, tmp_path, rng):
    for folder in ("data/imagenet/train/n01", "data/BioSR/CCPs/Cell_001"):
        (tmp_path / folder).mkdir(parents=True)
    Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 30).save("data/imagenet/train/n01/n01_1.JPEG")
    mrcfile.write("data/BioSR/CCPs/Cell_001/SIM_gt.mrc", specimen(100, rng, "rings"))
    assert piddpm("fit", "--config=pi_ddpm", "--config=stage1_imagenet", *BRIEF).status == 0
    second = ["--config=stage2_biosr", *BRIEF, "--model.start_from=run/last.ckpt", "--trainer.default_root_dir=second"]
    assert piddpm("fit", "--config=pi_ddpm", *second, "--model.learning_rate=0", "--seed_everything=5").status == 0
    torch.testing.assert_close(*(weights(f"{name}/last.ckpt")["average.stem.weight"] for name in ("run", "second")))


def test_finetuning_starts_from_the_shipped_weights(piddpm, tmp_path, rng):
    (tmp_path / "sharp").mkdir()
    tifffile.imwrite("sharp/a.tif", specimen(80, rng, "rings"))
    optics = "--data.microscope={na: 1.4, emission_nm: 520, pixel_um: 0.065}"
    assert (
        piddpm("fit", "--config=finetune", "--data.images=sharp", optics, *BRIEF, "--model.learning_rate=0").status == 0
    )
    tuned, spec = load_network("run/last.ckpt")
    torch.testing.assert_close(tuned.state_dict(), load_network("standard")[0].state_dict())
    assert spec.trained_for["microscope"]["na"] == 1.4


@pytest.mark.parametrize(("name", "guidance"), [("plane", 1), ("stack", 0)])
def test_a_run_of_release_0_2_0_resumes(piddpm, tmp_path, name, guidance):
    (tmp_path / "run").mkdir()
    shutil.copy(RELEASED / f"{name}.yaml", "run/config.yaml")
    shutil.copy(RELEASED / f"{name}.ckpt", "run/last.ckpt")
    before, released = load_network("run/last.ckpt")
    for steps in (6, 8):  # The second time, both files are this release's.
        resume = ["--config=run/config.yaml", "--ckpt_path=run/last.ckpt", f"--trainer.max_steps={steps}"]
        assert piddpm("fit", *resume, SMALL_PSFS, *QUIET).status == 0
        after, spec = load_network("run/last.ckpt")
        assert torch.load("run/last.ckpt")["global_step"] == steps
        assert spec.sampling == released.sampling and spec.sampling.guidance == guidance
        assert spec.conditioning.items() >= released.conditioning.items()
        assert 0 < (after.stem.weight - before.stem.weight).norm() < 0.1 * before.stem.weight.norm()


def test_a_new_conditioning_is_trained_and_its_model_file_names_it(piddpm, tmp_path, monkeypatch):
    (tmp_path / "squares.py").write_text("""
from dataclasses import dataclass, replace
from piddpm_runtime.arrays import namespace
from piddpm_runtime.methods.conditioning.plane import WienerConditioning

@dataclass(frozen=True)
class Squares(WienerConditioning):
    name = "squares"
    weight: float = 1.0
    channels = ("detail", "square")

    def observe_planes(self, counts, physics, window):
        plain = WienerConditioning()
        seen = plain.observe_planes(counts, physics, window)
        detail = seen.features[:, [plain.channels.index("detail")]]
        return replace(seen, features=namespace(counts).concat([detail, self.weight * detail**2], axis=1))
""")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(CONDITIONINGS, "squares", "squares:Squares")
    model = ["--model.wiener_levels=[]", "--model.conditioning={name: squares, weight: 0.5}"]
    assert piddpm("fit", "--config=smoke", *BRIEF, *model, "--model.std_scale=2", "--model.step_variance=3").status == 0
    network, spec = load_network("run/last.ckpt")
    assert spec.conditioning == {"name": "squares", "channels": ["detail", "square"], "levels": [], "weight": 0.5}
    assert (spec.std_scale, spec.step_variance, network.stem.in_channels) == (2, 3, 3 * 4)


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_a_killed_run_ends_where_an_unbroken_one_does(piddpm, tmp_path, one_thread):
    arguments = [
        "fit",
        "--config=smoke",
        *QUIET,
        "--trainer.max_steps=330",
        "--trainer.val_check_interval=200",
        "--data.batch_size=1",
        "--data.validation_images=1",
        "--data.microscope={na: 1.4, emission_nm: 520, pixel_um: 0.1}",
        *TINY,
    ]
    command = [*COMMAND, *arguments, "--trainer.default_root_dir=broken"]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}) as broken:
        while not (tmp_path / "broken" / "last.ckpt").exists() and broken.poll() is None:
            time.sleep(0.005)
        broken.kill()
    assert torch.load("broken/last.ckpt")["global_step"] == 250
    assert piddpm("fit", "--config=broken/config.yaml", "--ckpt_path=broken/last.ckpt").status == 0
    assert piddpm(*arguments, "--trainer.default_root_dir=whole").status == 0
    assert torch.load("broken/last.ckpt")["global_step"] == 330
    torch.testing.assert_close(weights("broken/last.ckpt"), weights("whole/last.ckpt"), rtol=0, atol=0)


def test_two_processes_see_different_data_and_agree_on_the_weights(piddpm, tmp_path):
    (tmp_path / "witness.py").write_text("""
import lightning, torch
class Witness(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        torch.save((batch.image, module.average.state_dict()), f"rank{trainer.global_rank}.pt")
""")
    parallel = [
        "--trainer.devices=2",
        "--trainer.strategy=ddp",
        "--trainer.callbacks+=witness.Witness",
        "--trainer.max_steps=3",
        "--data.validation_images=1",
    ]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    subprocess.run([*COMMAND, "fit", "--config=smoke", *QUIET, *parallel], env=environment, check=True, timeout=200)
    (first, first_weights), (second, second_weights) = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    assert not torch.equal(first, second)
    torch.testing.assert_close(first_weights, second_weights, rtol=0, atol=0)
    assert len(list(tmp_path.glob("runs/*"))) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--config=nothing", "neither a file nor one of"),
        ("--config=smoke --data.images=empty", "holds no image"),
        ("--config=smoke --data.images=small", "smaller than the patch"),
        ("--config=finetune", "nothing to train on"),
        ("--config=smoke --model.start_from=standard", "different network"),
        ("--config=smoke --ckpt_path=none.ckpt", "does not exist"),
        ("--config=smoke --trainer.default_root_dir=used", "Resume it"),
        ("--config=smoke --model.learning_rate=1e12", "Lower --model.learning_rate"),
    ],
)
def test_a_run_that_cannot_work_names_the_cause(piddpm, tmp_path, arguments, cause):
    for folder in ("empty", "small", "used"):
        (tmp_path / folder).mkdir()
    tifffile.imwrite("small/a.tif", np.eye(20))
    (tmp_path / "used" / "last.ckpt").touch()
    done = piddpm("fit", *arguments.split(), *QUIET)
    assert done.status == 1 and cause in done.err.splitlines()[-1]


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a compiler")
def test_compiling_keeps_every_gradient():
    torch.manual_seed(0)
    network = UNet(WienerConditioning(), "clean", [16, 16], [0, 1], [0], 2).to(memory_format=torch.channels_last)
    inputs = torch.randn(2, 1, 16, 16), torch.randn(2, 3, 16, 16), torch.rand(2), torch.randn(2, 2)

    def gradient(model):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.autograd.grad(model(*inputs)[0].square().sum(), network.downs[0].weight)[0]

    plain = gradient(network)
    assert (gradient(torch.compile(network)) - plain).norm() < 0.05 * plain.norm()
    torch.testing.assert_close(network(*inputs), network.eval()(*inputs))
