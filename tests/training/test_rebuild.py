"""Rebuilds of a checkout whose models are tiny: `tiny` has two stages, and `twin` shares its weights."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from lightning import Callback

from piddpm.cli import main
from piddpm.configs import Configs
from piddpm.networks.weights import load_network
from piddpm.recipes.card import EMPTY_CARD
from piddpm.recipes.hardware import machine_flags
from piddpm.recipes.pace import Pace
from piddpm.recipes.stages import Recipes
from piddpm.training import Training, run
from piddpm_export.onnx_file import history_of
from piddpm_runtime.models.session import Model
from piddpm_runtime.specimens import specimen

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")

CONFIGS = {
    "stages/first": """
model:
  class_path: piddpm.modules.PIDDPM
  init_args: {predicts: clean, wiener_levels: [0.03], widths: [4], down_blocks: [0], up_blocks: []}
data: {patch: 16, batch_size: 1, validation_images: 2, generated: 0, augment: false, workers: 0}
trainer: {max_steps: 3, accelerator: cpu, callbacks: [outside.Outside]}
""",
    "tiny": "{extends: first, starts_from: first, data: {seed: 1, conditions: {na: [1, 1.2]}},"
    " trainer: {max_steps: 6}}",
    "twin": "{extends: tiny, weights_of: tiny, model: {init_args: {sampling: {guidance: 0}}}}",
}
# The world outside a rebuild. It may kill the last stage, a step after a checkpoint, and it counts the steps.
OUTSIDE = """
import os, signal, lightning
steps = []
class Outside(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        steps.append(trainer.global_step)
        if os.environ.get("KILL") and trainer.global_step == 4:
            trainer.save_checkpoint(f"{trainer.default_root_dir}/last.ckpt", weights_only=False)
        if os.environ.get("KILL") and trainer.global_step == 5:
            os.kill(os.getpid(), signal.SIGKILL)
"""
REBUILD = ["rebuild", "--checkout=.", "--images=sharp"]
MODELS, CARD = Path("runtime/piddpm_runtime/models"), Path("docs/models.md")
QUIET = ["--trainer.logger=false", "--trainer.enable_progress_bar=false", "--trainer.limit_val_batches=0"]


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """A checkout in which a rebuild was killed, and then run again with --install."""
    root, threads = tmp_path_factory.mktemp("checkout"), torch.get_num_threads()
    files = {f"lightning_configs/shipped/{name}.yaml": text for name, text in CONFIGS.items()}
    for name, text in (files | {"outside.py": OUTSIDE, CARD: f"Before.\n{EMPTY_CARD}After.\n"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / MODELS).mkdir(parents=True)
    (root / "sharp").mkdir()
    tifffile.imwrite(root / "sharp/a.tif", specimen(200, np.random.default_rng(0), "rings"))
    with pytest.MonkeyPatch.context() as outside:
        outside.chdir(root)
        outside.syspath_prepend(root)
        paths = os.pathsep.join(filter(None, [".", os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"KILL": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": paths}
        killed = subprocess.run([sys.executable, "-m", "piddpm", *REBUILD, "--install"], env=environment, timeout=300)
        assert killed.returncode == -signal.SIGKILL and not list(MODELS.iterdir())
        torch.set_num_threads(1)  # As in that process, since threads change the rounding.
        assert main([*REBUILD, "--install"]) == 0
        assert sys.modules["outside"].steps == [5, 6]
    yield root
    torch.set_num_threads(threads)


@pytest.fixture
def steps(rebuilt, tmp_path, monkeypatch):
    """Enters a copy of that checkout, and gives the list of the steps that are trained from now on."""
    shutil.copytree(rebuilt, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    sys.modules["outside"].steps.clear()
    return sys.modules["outside"].steps


def installed():
    return {file.name: file.read_bytes() for file in (*MODELS.iterdir(), CARD)}


def rows(model, card=CARD):
    """The model's cells in the tables of training, validation and ranges."""
    return [row.strip("| ").split(" | ")[1:] for row in re.findall(rf"(?m)^\| `{model}` .*", card.read_text())]


def test_a_killed_rebuild_ends_with_the_weights_of_its_stages_run_by_hand(steps):
    shutil.copy("lightning_configs/shipped/stages/first.yaml", "first")
    fit = ["fit", "--data.images=sharp", *QUIET]
    run([*fit, "--config=first", "--trainer.default_root_dir=a"])
    second = ["--config=lightning_configs/shipped/tiny.yaml", "--model.start_from=a/last.ckpt"]
    by_hand = run([*fit, *second, "--trainer.default_root_dir=b"]).model.average.state_dict()
    for model in ("tiny", "twin"):
        torch.testing.assert_close(load_network(MODELS / f"{model}.onnx")[0].state_dict(), by_hand, rtol=0, atol=0)
    assert [Model(MODELS / f"{model}.onnx").spec.sampling.guidance for model in ("tiny", "twin")] == [1, 0]
    assert sorted(file.suffix for file in MODELS.iterdir()) == [".onnx", ".onnx", ".weights"]


def test_the_card_gives_what_was_trained_and_what_it_scores(steps):
    stage = "runs/rebuild/stages/tiny"
    flags = [f"--config={stage}/config.yaml", f"--ckpt_path={stage}/last.ckpt", "--trainer.limit_val_batches=1"]
    validation = run(["validate", *flags, "--trainer.logger=false"])
    parameters = sum(weight.numel() for weight in validation.model.average.parameters())
    training, scores, ranges = rows("tiny")
    assert training == [f"{parameters:,}", "1", "`first` 3; `tiny` 6", "9"]
    assert scores[0] == f"{validation.trainer.callback_metrics['val/psnr']:.2f}"
    assert ranges[:3] == ["0.08 to 1.6", "2 to 60,000", "1 to 1.2"]
    assert CARD.read_text().startswith("Before.\n") and CARD.read_text().endswith("After.\n")


def test_a_finished_rebuild_does_nothing_more(steps, piddpm):
    before = installed()
    shutil.move("sharp", "moved")
    done = piddpm(*REBUILD, "--images=moved", "--install")
    assert done.status == 0 and "Exporting" not in done.out and not steps and installed() == before


def test_a_rebuild_of_something_else_is_not_resumed(steps, refused):
    Path("change.yaml").write_text("data: {batch_size: 2}")
    assert "recipes were different" in refused(*REBUILD, "--config=change.yaml")
    assert "flags were different" in refused(*REBUILD, "--minutes=5")
    shutil.copy(MODELS / "twin.onnx", MODELS / "tiny.onnx")
    assert "shipped tiny was another file" in refused(*REBUILD)
    tifffile.imwrite("sharp/a.tif", 2 * tifffile.imread("sharp/a.tif"))
    assert "images were different" in refused(*REBUILD)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("first", "no recipe for first"),
        ("--images=none", "does not exist"),
        ("-o sharp --overwrite", "other files"),
        ("--minutes=0", "above 0"),
        ("--continue --weights=sharp", "no weights for tiny"),
        ("--continue --weights=runs/rebuild/models --overwrite", "in the output folder"),
        ("--checkout=sharp", "not a checkout"),
    ],
)
def test_a_rebuild_that_cannot_work_is_refused(steps, refused, flags, cause):
    assert cause in refused(*REBUILD, *flags.split())


def test_a_continued_model_fills_its_budget_and_is_not_installed_if_worse(steps, piddpm, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 4.0 * len(steps))
    Path("harm.yaml").write_text("model: {init_args: {learning_rate: 0.1}}")
    command = [*REBUILD, "twin", "--continue", "--minutes=1.4", "--config=harm.yaml", "-o", "more", "--install"]
    before, shipped_db = installed(), float(rows("tiny")[1][0])
    done = piddpm(*command)
    assert done.status == 1 and "validate worse" in done.err and installed() == before
    assert len(steps) == 15  # Of 84 seconds, 4 are spare and 18 are kept for the two exports.
    after_db, before_db = map(float, re.search(r"tiny: (\S+) dB .* has (\S+)\. It is worse", done.out).groups())
    assert after_db < before_db == pytest.approx(shipped_db, abs=0.006)

    assert piddpm(*command, "--even-if-worse").status == 0 and len(steps) == 15
    history = history_of(MODELS / "twin.onnx")
    assert [stage["steps"] for stage in history] == [3, 6, 15] and len({stage["seed"] for stage in history}) == 3
    assert rows("twin")[0][2:] == ["`first` 3; `tiny` 6; `tiny` 15", "24"]
    (weights,) = MODELS.glob("*.weights")
    assert weights.name not in before


class Stopwatch(Callback):
    """A clock on which each step takes the same time. It notes each step's learning rate."""

    def __init__(self, step_s):
        self.step_s, self.rates = step_s, []

    def now(self):
        return self.step_s * len(self.rates)

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 10:
            trainer.save_checkpoint("tenth.ckpt", weights_only=False)


def paced(monkeypatch, step_s, *flags):
    stopwatch = Stopwatch(step_s)
    monkeypatch.setattr(time, "monotonic", stopwatch.now)
    own = ["--config=lightning_configs/shipped/stages/first.yaml", "--data.images=sharp", "--trainer.max_steps=1000"]
    Training(["fit", *own, *QUIET, *flags], "paced", [stopwatch, Pace(21)])
    return np.array(stopwatch.rates) / 2e-3


def test_the_schedule_ends_with_the_time_and_its_steps_stay_fixed_on_a_slower_computer(steps, monkeypatch):
    rates = paced(monkeypatch, 1, "--trainer.default_root_dir=a")
    assert len(rates) == 21 and rates[0] < 0.1 and rates.max() == pytest.approx(1)
    np.testing.assert_allclose(rates[-10:], np.arange(10, 0, -1) / 20 / 0.7)
    np.testing.assert_allclose(paced(monkeypatch, 5, "--ckpt_path=tenth.ckpt"), rates[10:])


def test_a_computer_without_a_compiler_trains_without_compiling(steps, monkeypatch):
    def no_compiler(*inputs):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", lambda network: no_compiler)
    built = Recipes(Configs(Path("lightning_configs")), Path("sharp")).build("tiny")
    assert "--model.compiled=false" in machine_flags(*built, try_bfloat16=False, try_compiling=True)
