"""The commands that take a microscope's files."""

import json
import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from piddpm.cli import flags


def add_commands(commands: Any) -> None:
    command = commands.add_parser("restore", help="Restore images, or folders of them")
    command.add_argument("inputs", type=Path, nargs="+", metavar="IN", help="a file or a folder")
    flags.add_output(command, "OUT", "a folder, which gets NAME.ome.tif; or a .tif file or a .zarr store")
    flags.add_axes(command)
    command.add_argument("--channels", type=numbers, metavar="0,2", help="restore only these, counted from 0")
    command.add_argument("--dtype", choices=["float32", "uint16"], default="float32")
    command.add_argument("--upscale", type=int, choices=[1, 2], help="2 restores onto a grid twice as fine")
    flags.add_optics(command)
    group = command.add_argument_group("trust")
    group.add_argument("--uncertainty", action="store_true", help="write each pixel's standard deviation as NAME.std")
    group.add_argument("--check", action="store_true", help="print the fit to the input, the resolution and the range")
    group.add_argument("--report", action="store_true", help="also write all of that as NAME.html")
    group = command.add_argument_group("method")
    group.add_argument("--preset", choices=["live", "standard", "best"], help="fastest, the default, or most exact")
    group.add_argument("--method", choices=["pi-ddpm", "richardson-lucy", "wiener"], help="default pi-ddpm")
    group.add_argument("--model", type=absolute, metavar="FILE", help="a model from `piddpm export`")
    group.add_argument("--iterations", type=int, metavar="N", help="of Richardson-Lucy (default 30)")
    group.add_argument("--steps", type=int, metavar="N", help="of the reverse loop: 1 gives the mean, more a draw")
    group.add_argument("--samples", type=int, metavar="N", help="draws to average; their spread is NAME.spread")
    group.add_argument("--save-draws", action="store_true", help="write each as NAME.draw1 and so on")
    group.add_argument("--seed", type=int, metavar="N", help="of the draws (default 0)")
    group.add_argument("--guidance", type=float, metavar="X", help="the pull toward the measured image; 0 is none")
    group.add_argument("--regulariser", choices=["tv", "l1"])
    group.add_argument("--regulariser-weight", type=float, metavar="X", help="its λ, such as 0.005")
    group = command.add_argument_group("computer")
    group.add_argument("--tile", type=int, metavar="N", help="the largest side of a tile (default 512)")
    group.add_argument("--device", help="auto (the default), cpu, cuda or directml")
    group.add_argument("--threads", type=int, metavar="N", help="the most cores to use (default: all)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")
    command.set_defaults(run=_restore)

    command = commands.add_parser("inspect", help="Show a file's axes and optics, and what is missing")
    command.add_argument("input", type=Path, metavar="IN")
    command.add_argument("--json", action="store_true")
    flags.add_axes(command)
    flags.add_optics(command)
    command.set_defaults(run=_inspect)


def absolute(text: str) -> Path:
    return Path(text).absolute()


def numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def _restore(arguments: Namespace) -> int:
    from tqdm import tqdm

    from piddpm_runtime.cluster import connect
    from piddpm_runtime.files.batch import pair_with_results, restore_files
    from piddpm_runtime.files.request import Request
    from piddpm_runtime.model import working_device
    from piddpm_runtime.options import Options

    given = flags.optics(arguments)
    values = vars(arguments) | {name: each[0] for name, each in given.items()}
    options = Options(**{item.name: values[item.name] for item in fields(Options) if values.get(item.name) is not None})
    request = Request(options, given, arguments.axes, arguments.channels, arguments.dtype)
    request = replace(request, check=arguments.check, report=arguments.report, overwrite=arguments.overwrite)
    pairs = pair_with_results(arguments.inputs, arguments.output)
    request.validate()
    device = working_device(options.device) if options.method == "pi-ddpm" else "cpu"

    errors = []
    with (
        connect(arguments.scheduler) if arguments.scheduler else nullcontext() as cluster,
        tqdm(total=len(pairs), bar_format="{l_bar}{bar}| {elapsed}<{remaining}", disable=None, leave=False) as bar,
    ):
        for done, outcome in enumerate(restore_files(pairs, request, bar.update, cluster), start=1):
            if outcome.error:
                errors.append(outcome.error)
            else:
                state = "finished before" if outcome.skipped else f"on {'the cluster' if cluster else device}"
                bar.write(f"[{done}/{len(pairs)}] {outcome.source} -> {outcome.result} ({state})")
            for note in outcome.notes:
                bar.write(f"    {note}")
            bar.update(max(done - bar.n, 0))
    if errors and len(pairs) > 1:
        print(f"piddpm: {len(errors)} of {len(pairs)} files could not be restored:", file=sys.stderr)
    for error in errors:
        print("piddpm:", *error.splitlines(), file=sys.stderr)
    return int(bool(errors))


def _inspect(arguments: Namespace) -> None:
    from piddpm_runtime.files.inspecting import inspect

    found = inspect(arguments.input, flags.optics(arguments), arguments.axes)
    if arguments.json:
        print(json.dumps(found, indent=2))
        return
    for number, scene in enumerate(found["scenes"]):
        print(found["file"] + (f", scene {number}" if len(found["scenes"]) > 1 else ""))
        for name, value in scene.items():
            values = value if isinstance(value, list) else [value]
            if name not in ("notes", "record") and any(item is not None for item in values):
                print(f"  {name:16}", ", ".join(map(_shown, values)))
        for note in scene["notes"]:
            print(f"  {note}")


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "?" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
