"""The command that restores files as they appear."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from piddpm.cli import flags
from piddpm_runtime.notes import log


def add_commands(commands: Any) -> None:
    """Add `watch`."""
    command = commands.add_parser("watch", help="Restore each image that appears in a folder, until Ctrl-C")
    command.add_argument("folder", type=Path, metavar="DIR", help="the folder that the microscope saves to")
    flags.add_output(command, "OUT", "a folder, which gets NAME.ome.tif")
    command.add_argument("--settle", type=float, metavar="SECONDS", help="how long a file must rest first (default 2)")
    flags.add_request(command)
    command.set_defaults(run=_watch)


def _watch(arguments: Namespace) -> int:
    from piddpm_runtime.batch.watching import SETTLE_SECONDS, watch

    settle = SETTLE_SECONDS if arguments.settle is None else arguments.settle
    outcomes = watch(arguments.folder, arguments.output, settle=settle, **flags.keywords(arguments))
    folder, device = arguments.folder.resolve(), flags.device(flags.request(arguments))
    say, failed = partial(print, flush=True), set()
    with suppress(KeyboardInterrupt), _printing_the_log():
        say(f"Watching {folder}. Press Ctrl-C to stop.")
        for outcome in outcomes:
            if outcome.error:
                failed.add(outcome.source)
                print("piddpm:", *outcome.error.splitlines(), "It will be tried again.", file=sys.stderr)
            else:
                failed.discard(outcome.source)
                say(f"{outcome.source.relative_to(folder)} -> {outcome.result} ({outcome.state(device)})")
            for note in outcome.notes:
                say(f"    {note}")
    say(f"Stopped. {len(failed)} file(s) could not be restored." if failed else "Stopped.")
    if outcomes.unreadable:
        print(f"piddpm: {len(outcomes.unreadable)} folder(s) or link(s) could not be read.", file=sys.stderr)
        return 1
    return 0


@contextmanager
def _printing_the_log() -> Iterator[None]:
    handler, level = logging.StreamHandler(sys.stdout), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
