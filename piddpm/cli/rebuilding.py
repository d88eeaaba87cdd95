"""The command that rebuilds the shipped models."""

import logging
import sys
from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from piddpm.cli import flags


def add_commands(commands: Any) -> None:
    """Add `rebuild`."""
    command = commands.add_parser("rebuild", help="Train, validate and export the shipped models. Run again to resume")
    command.add_argument("models", nargs="*", metavar="MODEL", help="such as standard; all of them if none is named")
    command.add_argument("--images", type=Path, required=True, metavar="FOLDER", help="sharp images to train on")
    flags.add_output(command, "FOLDER", "for the stages, the models and their card", Path("runs/rebuild"))
    command.add_argument("--minutes", type=float, help="end in this time, with more or fewer steps than the recipes'")
    command.add_argument(
        "--config", action="append", default=[], dest="changes", metavar="FILE", help="changes to every stage"
    )
    group = command.add_argument_group("from trained weights")
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--continue", action="store_true", dest="continuing", help="run only each last stage, from the shipped weights"
    )
    either.add_argument(
        "--no-training", action="store_false", dest="training", help="only validate and export the shipped weights"
    )
    group.add_argument("--weights", type=Path, metavar="FOLDER", help="take those weights from these models instead")
    group = command.add_argument_group("installing")
    group.add_argument("--install", action="store_true", help="replace the checkout's models, and their card's rows")
    group.add_argument("--even-if-worse", action="store_true", help="also those that validate below the shipped ones")
    group.add_argument("--checkout", type=Path, metavar="FOLDER", help="use its recipes, models and card, not these")
    command.set_defaults(run=_rebuild)


def _rebuild(options: Namespace) -> int:
    from piddpm.recipes.rebuild import Rebuild, RebuildOptions

    chosen = RebuildOptions(**{field.name: getattr(options, field.name) for field in fields(RebuildOptions)})
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)  # Each stage and validation would announce the hardware again.
        verdicts = Rebuild(chosen, partial(print, flush=True)).run()
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
    for verdict in verdicts:
        shipped = "none ships yet" if verdict.shipped_db is None else f"the shipped one has {verdict.shipped_db:.3f}"
        outcome = " Installed." if verdict.installed else " It is worse." if verdict.worse else ""
        print(f"{verdict.model}: {verdict.rebuilt_db:.3f} dB in validation, and {shipped}.{outcome}")
    print(f"The models and their card are in {chosen.output}.")
    if held := [verdict.model for verdict in verdicts if chosen.install and not verdict.installed]:
        advice = "To install them anyway, add --even-if-worse."
        print(
            f"piddpm: The weights of {', '.join(held)} validate worse than those that ship. {advice}", file=sys.stderr
        )
        return 1
    return 0
