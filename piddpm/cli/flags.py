"""The flags that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from piddpm_runtime.files.given import FLAGS, Given, given_optics


def add_optics(command: ArgumentParser) -> None:
    group = command.add_argument_group("optics", "A flag beats the file's metadata.")
    for name, flag in FLAGS.items():
        each = "; or one for each channel, with commas" if flag.each_channel else ""
        group.add_argument(f"--{name}", dest=flag.field, metavar=flag.unit, help=flag.help + each)
    group.add_argument("--optics", type=Path, metavar="YAML", help="any of these, saved as `na: 1.4` and so on")


def optics(options: Namespace) -> Given:
    typed = {name: getattr(options, flag.field) for name, flag in FLAGS.items()}
    return given_optics({name: text for name, text in typed.items() if text is not None}, options.optics)


def add_axes(command: ArgumentParser) -> None:
    command.add_argument("--axes", help="what each axis is, such as ZYX or TCYX, where the file does not say")


def add_output(command: ArgumentParser, metavar: str, summary: str, default: Path | None = None) -> None:
    command.add_argument(
        "-o", "--output", type=Path, required=not default, default=default, metavar=metavar, help=summary
    )
    command.add_argument("--overwrite", action="store_true", help="replace existing files")
