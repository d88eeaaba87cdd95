"""Fitting a run's steps, and its whole learning-rate schedule, into a given time."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch.optim.lr_scheduler import LambdaLR

MEASURED_SHARE = 0.25  # Of the time. The learning rate has not begun to fall by then.
FEWEST_STEPS = 4  # After the speed is measured, however little time is left.
ENDLESS = -1  # As Lightning's `max_steps`.


@dataclass
class PaceState:
    """What a checkpoint holds of a `Pace`. Its seconds leave out each process's start and first step."""

    allowed_s: float
    trained_s: float = 0.0
    timed_s: float = 0.0  # The part of `trained_s` from which the speed is taken,
    timed_steps: int = 0  # and its steps.
    fixed_at: int = 0  # The step at which the number of steps was fixed.
    steps: int = ENDLESS


class Pace(Callback):
    """Replaces the trainer's `max_steps` by as many steps as fit in `seconds` from now.

    For the first quarter of the time, the schedule follows the clock. The speed is measured over the second half of
    that, once the data's pools have filled. It fixes the number of steps, which a resumed run keeps, and the rest of
    the schedule is spread over them. So no time goes to a trial run.
    """

    def __init__(self, seconds: float) -> None:
        self.state, self.deadline = PaceState(seconds), time.monotonic() + seconds
        self.resumed_s = 0.0  # Of training by earlier processes.
        self._last_step_end: float | None = None

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.state)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state = PaceState(**state_dict)
        self.resumed_s = self.state.trained_s

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        nominal_steps, scheduler = trainer.max_steps, trainer.lr_scheduler_configs[0].scheduler
        assert isinstance(scheduler, LambdaLR)

        def paced(schedule: Callable[[Any], float]) -> Callable[[int], float]:
            return lambda step: schedule(self._progress(step) * nominal_steps)

        scheduler.lr_lambdas = list(map(paced, scheduler.lr_lambdas))
        trainer.fit_loop.epoch_loop.max_steps = self.state.steps

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, loss: Any, batch: Any, index: int) -> None:
        if (index + 1) % trainer.accumulate_grad_batches:
            return
        now, state = time.monotonic(), self.state
        if trainer.global_step == 1:
            state.allowed_s = max(self.deadline - now, 1e-3)
        if self._last_step_end is not None:
            self._count(now - self._last_step_end, trainer.global_step)
        self._last_step_end = now
        trainer.fit_loop.epoch_loop.max_steps = state.steps

    def _count(self, seconds: float, step: int) -> None:
        state = self.state
        state.trained_s += seconds
        if state.steps != ENDLESS or state.trained_s < state.allowed_s * MEASURED_SHARE / 2:
            return
        state.timed_s, state.timed_steps = state.timed_s + seconds, state.timed_steps + 1
        if state.trained_s >= state.allowed_s * MEASURED_SHARE:
            fitting = int((state.allowed_s - state.trained_s) * state.timed_steps / state.timed_s)
            state.fixed_at, state.steps = step, step + max(fitting, FEWEST_STEPS)

    def _progress(self, step: int) -> float:
        """The share of the schedule that lies before this step."""
        state = self.state
        if state.steps == ENDLESS:
            return state.trained_s / state.allowed_s
        return MEASURED_SHARE + (1 - MEASURED_SHARE) * (step - state.fixed_at) / (state.steps - state.fixed_at)
