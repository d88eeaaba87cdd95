"""The commands that export a model and score its results."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from piddpm.cli.flags import add_output


def add_commands(commands: Any) -> None:
    command = commands.add_parser("evaluate", help="Score images against their truths: PSNR, MS-SSIM and NRMSE")
    command.add_argument("restored", type=Path, metavar="RESTORED", help="an image, or a folder of them")
    command.add_argument("--truth", type=Path, required=True, help="an image, or a folder with the same names")
    command.add_argument("--fit", action="store_true", help="first fit each image's scale and offset to its truth")
    command.add_argument("--csv", type=Path, metavar="FILE", help="also write the table as CSV")
    command.add_argument("--overwrite", action="store_true", help="replace an existing CSV file")
    command.set_defaults(run=_evaluate)

    command = commands.add_parser("export", help="Write a checkpoint as one checked ONNX file")
    command.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    add_output(command, "FILE", "the ONNX file")
    command.set_defaults(run=_export)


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
    from piddpm_export import export

    difference = export(options.checkpoint, options.output, overwrite=options.overwrite)
    print(
        f"Wrote {options.output} ({options.output.stat().st_size / 1e6:.1f} MB). It matches torch to {difference:.0e}."
    )
