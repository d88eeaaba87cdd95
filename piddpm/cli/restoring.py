"""The commands that take a microscope's files."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from piddpm.cli import flags
from piddpm.cli.running import add_scheduler, cluster_of, progress_bar


def add_commands(commands: Any) -> None:
    """Add `restore` and `inspect`."""
    command = commands.add_parser("restore", help="Restore images, or folders of them")
    command.add_argument("inputs", type=Path, nargs="+", metavar="IN", help="a file or a folder")
    flags.add_output(command, "OUT", "a folder, which gets NAME.ome.tif; or a .tif file or a .zarr store")
    add_scheduler(flags.add_request(command))
    command.set_defaults(run=_restore)

    command = commands.add_parser("inspect", help="Show a file's axes and optics, and what is missing")
    command.add_argument("input", type=Path, metavar="IN")
    command.add_argument("--json", action="store_true")
    flags.add_axes(command)
    flags.add_optics(command)
    command.set_defaults(run=_inspect)


def _restore(arguments: Namespace) -> int:
    from piddpm_runtime.batch.inputs import LeftOut, distinct_images
    from piddpm_runtime.batch.outputs.names import result_paths
    from piddpm_runtime.batch.running import restore_files

    request, left_out = flags.request(arguments), LeftOut()
    images = distinct_images(arguments.inputs, arguments.output, left_out)
    pairs = list(result_paths(images, arguments.output).items())
    request.validate()
    device = flags.device(request)

    errors, stale = [], 0
    with cluster_of(arguments) as cluster, progress_bar(len(pairs)) as bar:
        for done, outcome in enumerate(restore_files(pairs, request, bar.update, cluster), start=1):
            if outcome.error:
                errors.append(outcome.error)
            else:
                if outcome.stale:
                    stale += 1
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
