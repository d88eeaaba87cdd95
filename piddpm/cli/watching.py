"""The command that restores files as they appear."""

import sys
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from piddpm.cli import flags


def add_commands(commands: Any) -> None:
    command = commands.add_parser("watch", help="Restore each image that appears in a folder, until Ctrl-C")
    command.add_argument("folder", type=Path, metavar="DIR", help="the folder that the microscope saves to")
    flags.add_output(command, "OUT", "a folder, which gets NAME.ome.tif")
    command.add_argument("--settle", type=float, metavar="SECONDS", help="how long a file must rest first (default 2)")
    flags.add_request(command)
    command.set_defaults(run=_watch)


def _watch(arguments: Namespace) -> int:
    from piddpm_runtime.batch.watching import SETTLE_SECONDS, Watcher

    say, request = partial(print, flush=True), flags.request(arguments)
    settle = SETTLE_SECONDS if arguments.settle is None else arguments.settle
    watcher, device = Watcher(arguments.folder, arguments.output, request, settle, say), flags.device(request)
    failed = set()
    with suppress(KeyboardInterrupt):
        say(f"Watching {watcher.folder}. Press Ctrl-C to stop.")
        for outcome in watcher.run():
            if outcome.error:
                failed.add(outcome.source)
                print("piddpm:", *outcome.error.splitlines(), "It will be tried again.", file=sys.stderr)
            else:
                failed.discard(outcome.source)
                say(f"{outcome.source.relative_to(watcher.folder)} -> {outcome.result} ({outcome.state(device)})")
            for note in outcome.notes:
                say(f"    {note}")
    say(f"Stopped. {len(failed)} file(s) could not be restored." if failed else "Stopped.")
    if watcher.unreadable:
        print(f"piddpm: {len(watcher.unreadable)} folder(s) or link(s) could not be read.", file=sys.stderr)
    return int(bool(watcher.unreadable))
