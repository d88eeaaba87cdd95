"""The command that checks an installation."""

from argparse import Namespace
from typing import Any


def add_commands(commands: Any) -> None:
    command = commands.add_parser("doctor", help="List the devices that work, time a frame, and explain any fault")
    command.set_defaults(run=_doctor)


def _doctor(options: Namespace) -> int:
    from piddpm_runtime.doctor import examine

    faults = False
    for finding in examine():
        print(f"{finding.topic:12}{'PROBLEM: ' * finding.fault}{finding.text}", flush=True)
        faults |= finding.fault
    return int(faults)
