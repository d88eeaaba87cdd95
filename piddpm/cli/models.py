"""The commands that export a model and score its results."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from piddpm.cli import flags
from piddpm_runtime.errors import InputError

SAMPLING = ("steps", "samples", "seed", "guidance", "regulariser", "regulariser_weight")


def add_commands(commands: Any) -> None:
    """Add `evaluate` and `export`."""
    command = commands.add_parser("evaluate", help="Score images against their truths: PSNR, MS-SSIM and NRMSE")
    command.add_argument("restored", type=Path, metavar="RESTORED", help="an image, or a folder of them")
    command.add_argument("--truth", type=Path, required=True, help="an image, or a folder with the same names")
    command.add_argument("--fit", action="store_true", help="first fit each image's scale and offset to its truth")
    command.add_argument("--csv", type=Path, metavar="FILE", help="also write the table as CSV")
    command.add_argument("--overwrite", action="store_true", help="replace an existing CSV file")
    command.set_defaults(run=_evaluate)

    command = commands.add_parser("export", help="Write a checkpoint or a shipped model as one checked ONNX file")
    command.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="or a model, such as standard")
    flags.add_output(command, "FILE", "the ONNX file, or with --bioimageio the zip file")
    group = command.add_argument_group("one graph", "From raw frame to result, with the optics built in.")
    group.add_argument("--whole-sampler", action="store_true", help="write that graph, and not the network alone")
    group.add_argument("--bioimageio", action="store_true", help="write it as a BioImage.IO package")
    group.add_argument(
        "--shape", type=size, metavar="HEIGHTxWIDTH", help="take only frames of this size, and be faster"
    )
    flags.add_sampling(group, spread="an output")
    flags.add_optics(command)
    command.set_defaults(run=_export)


def size(text: str) -> tuple[int, int]:
    """Such as 512x640 or 512,640; or 512 for a square."""
    sides = [int(side) for side in re.split("[xX×,]", text, maxsplit=1)]
    return sides[0], sides[-1]


def _evaluate(options: Namespace) -> None:
    from piddpm_runtime.evaluation import evaluate, table, write_csv
    from piddpm_runtime.io.files import refuse_existing

    if options.csv:
        refuse_existing(options.csv, options.overwrite)
    rows = evaluate(options.restored, options.truth, fit=options.fit)
    if options.csv:
        write_csv(options.csv, rows)
    print(table(rows))


def _export(options: Namespace) -> None:
    import piddpm_export

    given = flags.optics(options)
    chosen = {name: value for name in ("shape", *SAMPLING) if (value := getattr(options, name)) is not None}
    if options.whole_sampler or options.bioimageio:
        write = piddpm_export.export_bioimageio if options.bioimageio else piddpm_export.export_whole_sampler
        stated = _stated(given)
        chosen |= stated.camera
        difference = write(
            options.checkpoint, options.output, stated.psf_source(), overwrite=options.overwrite, **chosen
        )
        peer = "Restorer"
    elif given or chosen:
        raise InputError("Optics, sampling and a shape can be built in only with --whole-sampler.")
    else:
        difference = piddpm_export.export(options.checkpoint, options.output, overwrite=options.overwrite)
        peer = "torch"
    megabytes = options.output.stat().st_size / 1e6
    print(f"Wrote {options.output} ({megabytes:.1f} MB). It matches {peer} to {difference:.0e}.")


def _stated(given: dict[str, tuple]) -> Any:
    from piddpm_runtime.io.optics import typed_optics

    if any(len(values) > 1 for values in given.values()):
        raise InputError("A whole sampler restores one channel. Export a file for each wavelength or PSF.")
    if "z_step_um" in given:
        raise InputError("A whole sampler restores single planes, and cannot do 3D. Leave out the z step.")
    return typed_optics(given)
