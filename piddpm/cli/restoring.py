"""The commands that take a microscope's files."""

import json
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from piddpm.cli import flags


def add_commands(commands: Any) -> None:
    command = commands.add_parser("restore", help="Restore images, or folders of them")
    command.add_argument("inputs", type=Path, nargs="+", metavar="IN", help="a file or a folder")
    flags.add_output(command, "OUT", "a folder, which gets NAME.ome.tif; or a .tif file or a .zarr store")
    group = flags.add_request(command)
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")
    command.set_defaults(run=_restore)

    command = commands.add_parser("inspect", help="Show a file's axes and optics, and what is missing")
    command.add_argument("input", type=Path, metavar="IN")
    command.add_argument("--json", action="store_true")
    flags.add_axes(command)
    flags.add_optics(command)
    command.set_defaults(run=_inspect)


def _restore(arguments: Namespace) -> int:
    from tqdm import tqdm

    from piddpm_runtime.batch.inputs import LeftOut
    from piddpm_runtime.batch.running import pair_with_results, restore_files
    from piddpm_runtime.tiles.cluster import connect

    request, left_out = flags.request(arguments), LeftOut()
    pairs = pair_with_results(arguments.inputs, arguments.output, left_out)
    request.validate()
    device = flags.device(request)

    errors, stale = [], 0
    with (
        connect(arguments.scheduler) if arguments.scheduler else nullcontext() as cluster,
        tqdm(total=len(pairs), bar_format="{l_bar}{bar}| {elapsed}<{remaining}", disable=None, leave=False) as bar,
    ):
        for done, outcome in enumerate(restore_files(pairs, request, bar.update, cluster), start=1):
            if outcome.error:
                errors.append(outcome.error)
            else:
                stale += bool(outcome.stale)
                state = outcome.state("the cluster" if cluster else device)
                bar.write(f"[{done}/{len(pairs)}] {outcome.source} -> {outcome.result} ({state})")
            for note in outcome.notes:
                bar.write(f"    {note}")
            bar.update(max(done - bar.n, 0))
    if stale and len(pairs) > 1:
        print(f"{stale} of {len(pairs)} results are stale, and were kept. Run again with --overwrite to remake them.")
    for note in left_out.notes():
        print(note)
    if errors and len(pairs) > 1:
        print(f"piddpm: {len(errors)} of {len(pairs)} files could not be restored:", file=sys.stderr)
    errors += left_out.errors()
    for error in errors:
        print("piddpm:", *error.splitlines(), file=sys.stderr)
    return int(bool(errors))


def _inspect(arguments: Namespace) -> None:
    from piddpm_runtime.batch.inspecting import inspect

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
