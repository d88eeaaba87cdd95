"""The command that checks an installation."""

from argparse import Namespace
from typing import Any


def add_commands(commands: Any) -> None:
    """Add `doctor`."""
    command = commands.add_parser("doctor", help="List the devices that work, time a frame, and explain any fault")
    command.set_defaults(run=_doctor)


def _doctor(options: Namespace) -> int:
    from piddpm_runtime.doctor import examine

    faults = False
    for diagnosis in examine():
        mark = "PROBLEM: " if diagnosis.fault else ""
        print(f"{diagnosis.topic:12}{mark}{diagnosis.text}", flush=True)
        faults |= diagnosis.fault
    return int(faults)
