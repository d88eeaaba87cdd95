"""One rebuild, from the recipes to the installed files."""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import torch

from piddpm.configs import Configs
from piddpm.networks.weights import load_network
from piddpm.recipes.card import Figures, figures_of
from piddpm.recipes.checkout import Checkout, replace_file
from piddpm.recipes.hardware import machine_flags, machine_name
from piddpm.recipes.ledger import Entries, Ledger
from piddpm.recipes.pace import Pace
from piddpm.recipes.stages import Recipes
from piddpm.recipes.validation import Validation, validate
from piddpm.training import Training
from piddpm_export.onnx_file import History, history_of, write_network
from piddpm_runtime.batch.fingerprints import digest_of
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.files import remove_partials

EXPORT_S, EXPORT_S_PER_VIEW = 5, 4  # What a budget keeps back for tracing a network, which takes one core.
PLANNED_SHARE = 0.95  # Of a budget. The rest allows for a speed that varies.
COMPILING_PAYS_S, COMPILING_PAYS_STEPS = 300, 2000  # A shorter stage does not win back the minute that it takes.
SEED_STRIDE = 1000  # Between the data seeds of a stage and of its continuations, which must see new examples.
ROUNDING_DB = 1e-3


@dataclass(frozen=True)
class RebuildOptions:
    """What `piddpm rebuild` is asked for. Its help describes each."""

    images: Path
    output: Path
    models: Sequence[str] = ()
    minutes: float | None = None
    continuing: bool = False
    training: bool = True
    weights: Path | None = None
    changes: Sequence[str] = ()
    checkout: Path | None = None
    install: bool = False
    even_if_worse: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.minutes is not None and not (self.training and 0 < self.minutes < inf):
            raise InputError("--minutes must be above 0, and is for a rebuild that trains.")
        if self.weights and self.training and not self.continuing:
            raise InputError("--weights needs --continue or --no-training.")
        if self.weights and self.output.resolve() in (self.weights.resolve(), *self.weights.resolve().parents):
            raise InputError(f"{self.weights} is in the output folder, and could be replaced. Choose another -o.")
        if self.even_if_worse and not self.install:
            raise InputError("--even-if-worse needs --install.")


class Verdict(NamedTuple):
    """How a rebuilt model's PSNR compares with the shipped one's, if one ships."""

    model: str
    shipped_db: float | None
    rebuilt_db: float
    installed: bool = False

    @property
    def worse(self) -> bool:
        """Whether it lost by more than rounding, or has no score."""
        return not self.rebuilt_db >= (-inf if self.shipped_db is None else self.shipped_db - ROUNDING_DB)


class Rebuild:
    """Checks all that it can before it writes anything. `say` is given a line for each piece of work."""

    def __init__(self, options: RebuildOptions, say: Callable[[str], None]) -> None:
        started = time.monotonic()
        self.options, self.say, self.checkout = options, say, Checkout.at(options.checkout)
        if options.install and not self.checkout.card:
            raise InputError("--install needs a checkout of the project. Name one with --checkout.")
        self.checkout.card_with({})
        self.recipes = Recipes(Configs(self.checkout.configs), options.images, options.changes)
        self.models = self.recipes.sharing(options.models or self.recipes.configs.models)
        self.from_files = options.continuing or not options.training
        last_stages = list(dict.fromkeys(map(self.recipes.last_stage, self.models)))
        self.stages = last_stages if self.from_files else self.recipes.stages(self.models)
        self.settings = {name: self.recipes.settings(name) for name in (*self.stages, *self.models)}
        self.images_digest = self._check_recipes()
        shipped = {model: self.checkout.shipped(model) for model in self.models}
        digests = {model: digest_of(file) if file else None for model, file in shipped.items()}
        self.ledger = Ledger(options.output, Entries(self._request(), digests), options.overwrite, started)

    def run(self) -> list[Verdict]:
        """Do whatever is not done yet."""
        files = {model: file for model in self.models if (file := self.checkout.shipped(model))}
        shipped = {model: self._validation(model, file)["scores"]["psnr"] for model, file in files.items()}
        figures: dict[str, Figures] = {}
        verdicts = []
        for stage in self.stages:
            if self.options.training and stage not in self.ledger.entries.trained:
                self._train(stage)
            for model in self._models_of(stage):
                file = self._exported(model, stage)
                validation = self._validation(model, file)
                figures[model] = figures_of(file, validation, self.images_digest)
                verdicts.append(Verdict(model, shipped.get(model), validation["scores"]["psnr"]))
        replace_file(self.options.output / "models.md", self.checkout.card_with(figures).encode())
        if not self.options.install:
            return verdicts
        held = [] if self.options.even_if_worse else self.recipes.sharing([v.model for v in verdicts if v.worse])
        self.checkout.install(self.ledger.models, {model: figures[model] for model in figures if model not in held})
        return [verdict._replace(installed=verdict.model not in held) for verdict in verdicts]

    def _check_recipes(self) -> str:
        """Build each stage and model once, so that a bad one stops the rebuild now. Returns the images' digest."""
        files: dict[Path, str] = {}
        for name in self.settings:
            _, data = self.recipes.build(name, self._start(self.recipes.last_stage(name)) if self.from_files else None)
            found = [file for folder in data.folders for file in folder.files() if file not in files]
            if found:
                data.check()
            files |= {file: digest_of(file) for file in found}
        return _digest(list(files.values()))

    def _request(self) -> dict[str, Any]:
        options, recipes = self.options, {}
        for name, settings in self.settings.items():
            data = settings["data"] | {"images": None}  # They count by their contents, wherever they lie.
            recipes[name] = [settings | {"data": data}, self.recipes.configs[name].starts_from]
        starts = map(self._start, self.stages) if options.weights else ()
        return {
            "models": self.models,
            "flags": [options.minutes, options.continuing, options.training],
            "recipes": _digest(recipes),
            "images": self.images_digest,
            "starting weights": [digest_of(file) for file in starts if file],
        }

    def _models_of(self, stage: str) -> list[str]:
        return [model for model in self.models if self.recipes.last_stage(model) == stage]

    def _checkpoint(self, stage: str) -> Path:
        return self.ledger.stages / stage / "last.ckpt"

    def _start(self, stage: str) -> Path | None:
        """The weights that a stage starts from."""
        if not self.from_files:
            earlier = self.recipes.configs[stage].starts_from
            return self._checkpoint(earlier) if earlier else None
        file = (self.options.weights or self.checkout.models) / f"{stage}.onnx"
        if not file.is_file():
            raise InputError(f"There are no weights for {stage}: {file} does not exist. Name only the other models.")
        return file

    def _history_before(self, stage: str) -> History:
        if start := self._start(stage):
            return history_of(start) if self.from_files else self.ledger.entries.trained[start.parent.name]
        return []

    def _train(self, stage: str) -> None:
        settings, checkpoint, history = self.settings[stage], self._checkpoint(stage), self._history_before(stage)
        seed = settings["data"]["seed"] + (SEED_STRIDE * max(len(history), 1) if self.from_files else 0)
        torch.compiler.reset()  # It would stop compiling after a few networks.
        machine = self._machine(stage)
        seconds = self._seconds_for(stage)
        flags = [
            *self.recipes.flags(stage, self._start(stage), machine),
            f"--data.seed={seed}",
            f"--trainer.default_root_dir={checkpoint.parent}",
            *_unattended(checkpoint.parent),
            *([f"--ckpt_path={checkpoint}"] if checkpoint.exists() else []),
        ]
        length = f"{settings['trainer']['max_steps']:,} steps" if seconds is None else f"{seconds / 60:.1f} minutes"
        self.say(f"{'Resuming' if checkpoint.exists() else 'Training'} {stage}, of {length}, with {' '.join(machine)}")
        remove_partials([checkpoint])
        paces = [] if seconds is None else [Pace(seconds)]
        trainer = Training(["fit", *flags], stage, paces, resume="To resume, run the same command again.").trainer
        done = {
            "stage": stage,
            "steps": trainer.global_step,
            "batch_size": settings["data"]["batch_size"],
            "seed": seed,
        }
        self.ledger.entries.trained[stage] = [*history, done]
        self.ledger.entries.spent_s += sum(pace.resumed_s for pace in paces)
        self.ledger.save()
        self.say(f"Trained {stage} for {trainer.global_step:,} steps.")

    def _machine(self, stage: str) -> list[str]:
        """The flags for this computer. They are kept, so that a resumed stage goes on as it began."""
        machines, key, settings = self.ledger.entries.machines, f"{stage} on {machine_name()}", self.settings[stage]
        if key not in machines:
            seconds, steps = self._seconds_for(stage), settings["trainer"]["max_steps"]
            long = steps >= COMPILING_PAYS_STEPS if seconds is None else seconds >= COMPILING_PAYS_S
            machines[key] = machine_flags(
                *self.recipes.build(stage),
                try_bfloat16=settings["trainer"]["precision"] == "bf16-mixed",
                try_compiling=settings["model"]["init_args"]["compiled"] and long,
            )
            self.ledger.save()
        return machines[key]

    def _seconds_for(self, stage: str) -> float | None:
        """A stage's share of the time that is left, in proportion to its recipe's steps."""
        if self.options.minutes is None:
            return None
        entries = self.ledger.entries
        finishing = sum(self._seconds_to_finish(model) for model in self.models if model not in entries.exported)
        left = PLANNED_SHARE * 60 * self.options.minutes - self.ledger.spent_s - finishing
        if left <= 0 and not any(self.ledger.stages.glob("*/last.ckpt")):
            needed = (self.ledger.spent_s + finishing) / 60 / PLANNED_SHARE
            raise InputError(f"Validating and exporting alone take {needed:.1f} minutes. Give more, or fewer models.")
        steps = {name: self.settings[name]["trainer"]["max_steps"] for name in self.stages}
        return max(left, 0) * steps[stage] / sum(steps[name] for name in steps if name not in entries.trained)

    def _seconds_to_finish(self, model: str) -> float:
        """To export a model and validate it, which takes as long as it did for the shipped one."""
        validation = self.ledger.entries.validations.get(self.ledger.entries.shipped[model] or "")
        exporting = EXPORT_S + EXPORT_S_PER_VIEW * self.settings[model]["model"]["init_args"]["views"]
        return exporting + (validation["seconds"] if validation else 0)

    def _exported(self, model: str, stage: str) -> Path:
        """The model's file: the stage's weights, with the model's own views, solver and sampling."""
        file, entries = self.ledger.models / f"{model}.onnx", self.ledger.entries
        if file.is_file() and entries.exported.get(model) == digest_of(file):
            return file
        self.say(f"Exporting {file}")
        source = self._checkpoint(stage) if self.options.training else self._start(stage)
        assert source
        history = entries.trained[stage] if self.options.training else history_of(source)
        module, _ = self.recipes.build(model, source)
        spec = replace(module.spec, trained_for=load_network(source)[1].trained_for)
        shared_as = stage if len(self._models_of(stage)) > 1 else None
        remove_partials([file])
        write_network(module.average, spec, file, history=history, shared_as=shared_as)
        entries.exported[model] = digest_of(file)
        self.ledger.save()
        return file

    def _validation(self, model: str, file: Path) -> Validation:
        validations, digest = self.ledger.entries.validations, digest_of(file)
        if digest not in validations:
            self.say(f"Validating {file}")
            validations[digest] = validate(file, *self.recipes.build(model))
            self.ledger.save()
        return validations[digest]


def _unattended(folder: Path) -> list[str]:
    """One process, since Lightning would start the whole command again in others. Losses go to CSV alone."""
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": str(folder), "name": "csv"}}
    return [
        "--trainer.devices=1",
        "--trainer.limit_val_batches=0",
        "--trainer.enable_checkpointing=true",
        "--trainer.enable_model_summary=false",
        f"--trainer.enable_progress_bar={str(sys.stdout.isatty()).lower()}",
        f"--trainer.logger={json.dumps(logger)}",
    ]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
