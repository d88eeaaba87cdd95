"""The `piddpm` command. It parses, calls the library and prints; a command imports what it needs when it runs."""

import argparse
import signal
import sys
from importlib.util import find_spec
from typing import NoReturn

from piddpm.cli import doctor, lightfield, models, rebuilding, restoring, simulating, watching
from piddpm_runtime.errors import InputError

TRAINING = {
    "fit": "Train a model (LightningCLI)",
    "validate": "Score a checkpoint on the validation images",
    "test": "Score a checkpoint on the test images",
}
NEED_TORCH = {*TRAINING, "export", "rebuild"}


class Parser(argparse.ArgumentParser):
    """Reports a wrong command line in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"piddpm: {message}. See `{self.prog} --help`.\n")


def parser() -> Parser:
    """The parser of every command. LightningCLI parses the flags of those that train."""
    top = Parser(prog="piddpm", description="Restore fluorescence micrographs. Try `piddpm demo`.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group in (restoring, watching, doctor, simulating, lightfield, models, rebuilding):
        group.add_commands(commands)
    for name, summary in TRAINING.items():
        commands.add_parser(name, help=summary)
    return top


def _terminated(number: int, frame: object) -> NoReturn:
    print("piddpm: terminated.", file=sys.stderr)
    sys.exit(128 + number)


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    command = arguments[0] if arguments else None
    # A file's name may not fit the console's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if command in NEED_TORCH and not find_spec("lightning"):
            raise InputError(f"`piddpm {command}` needs PyTorch. In the project's folder, run: pip install '.[train]'")
        if command in TRAINING:
            signal.signal(signal.SIGTERM, _terminated)  # Lightning would exit with 0.
            from piddpm.training import run

            run(arguments)
            return 0
        options = parser().parse_args(arguments)
        # So that a polite kill also cleans up. Lightning would take an interrupt for its own, and exit with 1.
        signal.signal(signal.SIGTERM, _terminated if command == "rebuild" else signal.default_int_handler)
        return options.run(options) or 0
    except (InputError, OSError) as error:
        print("piddpm:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("piddpm: interrupted.", file=sys.stderr)
        return 130
