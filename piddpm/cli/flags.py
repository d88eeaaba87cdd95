"""The flags that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from piddpm_runtime.optics.given import FLAGS, Given, given_optics

if TYPE_CHECKING:
    from piddpm_runtime.batch.request import Request


def add_optics(command: ArgumentParser) -> None:
    """A flag for each optical value, and `--optics` for a file of them."""
    group = command.add_argument_group("optics", "A flag beats the file's metadata.")
    for name, flag in FLAGS.items():
        each = "; or one for each channel, with commas" if flag.each_channel else ""
        group.add_argument(f"--{name}", dest=flag.field, metavar=flag.unit, help=flag.help + each)
    group.add_argument("--optics", type=Path, metavar="YAML", help="any of these, saved as `na: 1.4` and so on")


def optics(options: Namespace) -> Given:
    """The values that the flags of `add_optics` give."""
    typed = {name: getattr(options, flag.field) for name, flag in FLAGS.items()}
    return given_optics({name: text for name, text in typed.items() if text is not None}, options.optics)


def add_axes(command: ArgumentParser) -> None:
    """Add `--axes`."""
    command.add_argument(
        "--axes", help="what each axis is, such as ZYX, where the file does not say; ZYX=TYX corrects one that says ZYX"
    )


def add_output(command: ArgumentParser, metavar: str, summary: str, default: Path | None = None) -> None:
    """Add `-o`, which `summary` describes, and `--overwrite`."""
    command.add_argument(
        "-o", "--output", type=Path, required=not default, default=default, metavar=metavar, help=summary
    )
    command.add_argument("--overwrite", action="store_true", help="replace existing files")


def add_request(command: ArgumentParser) -> Any:
    """All that says how to restore a file. Returns the group of flags about the computer."""
    add_axes(command)
    command.add_argument("--channels", type=numbers, metavar="0,2", help="restore only these, counted from 0")
    command.add_argument(
        "--dtype", choices=["float32", "uint16"], default="float32", help="uint16 is scaled if it does not fit"
    )
    command.add_argument("--upscale", type=int, choices=[1, 2], help="2 restores onto a grid twice as fine")
    add_optics(command)
    group = command.add_argument_group("trust")
    group.add_argument("--uncertainty", action="store_true", help="write each pixel's standard deviation as NAME.std")
    group.add_argument("--check", action="store_true", help="print the fit to the input, the resolution and the range")
    group.add_argument("--report", action="store_true", help="also write all of that as NAME.html")
    group = command.add_argument_group("method")
    group.add_argument("--preset", choices=["live", "standard", "best"], help="fastest, the default, or most exact")
    group.add_argument("--method", choices=["pi-ddpm", "richardson-lucy", "wiener"], help="default pi-ddpm")
    group.add_argument("--model", type=absolute, metavar="FILE", help="a model from `piddpm export`")
    group.add_argument("--iterations", type=int, metavar="N", help="of Richardson-Lucy (default 30)")
    add_sampling(group, spread="NAME.spread")
    group.add_argument("--save-draws", action="store_true", help="write each as NAME.draw1 and so on")
    group = command.add_argument_group("computer")
    group.add_argument("--tile", type=int, metavar="N", help="the largest side of a tile (default 512)")
    group.add_argument("--device", help="auto (the default), cpu, cuda, tensorrt, directml or coreml")
    group.add_argument("--threads", type=int, metavar="N", help="the most cores to use (default: all)")
    return group


def add_sampling(group: Any, spread: str) -> None:
    """`spread` says where the draws' spread goes."""
    group.add_argument("--steps", type=int, metavar="N", help="of the reverse loop: 1 gives the mean, more a draw")
    group.add_argument("--samples", type=int, metavar="N", help=f"draws to average; their spread is {spread}")
    group.add_argument("--seed", type=int, metavar="N", help="of the draws (default 0)")
    group.add_argument("--guidance", type=float, metavar="X", help="the pull toward the measured image; 0 is none")
    group.add_argument("--regulariser", choices=["tv", "l1"])
    group.add_argument("--regulariser-weight", type=float, metavar="X", help="its λ, such as 0.005")


def keywords(arguments: Namespace) -> dict[str, Any]:
    """The flags of `add_request`, and `--overwrite`, as a program would give them."""
    from piddpm_runtime.batch.keywords import CHOICES, OPTIONS

    return {name: getattr(arguments, name) for name in (*OPTIONS, *CHOICES)} | optics(arguments)


def request(arguments: Namespace) -> "Request":
    """The same as one request."""
    from piddpm_runtime.batch.keywords import request_from

    return request_from(keywords(arguments))


def device(asked: "Request") -> str:
    """The device that will do the work, for the line about each file."""
    from piddpm_runtime.models.devices import working_device

    return working_device(asked.options.device) if asked.options.method == "pi-ddpm" else "cpu"


def absolute(text: str) -> Path:
    """Parses a path that must stay right in another folder or process."""
    return Path(text).absolute()


def numbers(text: str) -> tuple[int, ...]:
    """Parses whole numbers with commas between them."""
    return tuple(map(int, text.split(",")))
