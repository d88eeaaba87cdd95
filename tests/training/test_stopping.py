import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from piddpm.training import run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")

FIT = ["fit", "--config=smoke", "--trainer.max_steps=8", "--trainer.val_check_interval=4", "--data.batch_size=2"]
FIT += ["--trainer.logger=false", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
# The last process sends the signal at a chosen point, to itself or to all of the job.
SENDER = """
import os, signal, lightning
class Sender(lightning.Callback):
    def send(self, trainer, hook, index):
        if os.environ.get("SEND_AT") == f"{hook} {index}" and trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid() if trainer.world_size > 1 else 0, signal.SIGTERM)
    def on_train_batch_start(self, trainer, module, batch, index):
        self.send(trainer, "train", index)
    def on_validation_batch_start(self, trainer, module, batch, index, loader=0):
        self.send(trainer, "validation", index)
"""


def piddpm(*arguments, send_at=""):
    Path("sender.py").write_text(SENDER)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [".", os.environ.get("PYTHONPATH")])),
        "SEND_AT": send_at,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [sys.executable, "-m", "piddpm", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, start_new_session=True, timeout=300)


def finish(flags, *arguments):
    """A run that gets no signal. A single process needs no new interpreter, which is slow to start."""
    if "--trainer.strategy=ddp" in flags:
        piddpm(*arguments).check_returncode()
    else:
        run(list(arguments))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As in the other processes, since threads change the rounding.
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("flags", "send_at", "step"),
    [
        (["--data.workers=1", "--trainer.accumulate_grad_batches=2"], "train 4", 3),
        (["--data.validation_images=8"], "validation 0", 4),
        (["--trainer.devices=2", "--trainer.strategy=ddp"], "train 1", 2),
    ],
    ids=["with workers, in mid-step", "in validation", "to one of two processes"],
)
def test_a_terminated_run_saves_its_step_and_resumes_to_the_same_weights(flags, send_at, step):
    sender = "--trainer.callbacks+=sender.Sender"
    stopped = piddpm(*FIT, *flags, sender, "--trainer.default_root_dir=broken", send_at=send_at)
    (line,) = (line for line in stopped.stderr.splitlines() if line.startswith("piddpm:"))
    assert stopped.returncode == 143 and "Traceback" not in stopped.stderr
    assert torch.load("broken/last.ckpt")["global_step"] == step

    finish(flags, *line.partition("To resume: piddpm ")[2].split())
    finish(flags, *FIT, *flags, "--trainer.default_root_dir=whole")
    resumed, unbroken = (torch.load(f"{name}/last.ckpt") for name in ("broken", "whole"))
    assert resumed["global_step"] == 8
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], rtol=0, atol=0)


def test_a_terminated_validation_does_not_report_success():
    stopped = piddpm("validate", *FIT[1:], "--trainer.callbacks+=sender.Sender", send_at="validation 0")
    assert stopped.returncode == 143 and "piddpm: terminated." in stopped.stderr


def test_a_program_that_still_holds_a_loader_can_exit():
    program = """
from piddpm.data.datamodule import Micrographs
from piddpm.modules import DDPM
if __name__ == "__main__":
    next(batches := iter(Micrographs(patch=16, batch_size=1, workers=1).examples(DDPM(predicts="clean").spec)))
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
