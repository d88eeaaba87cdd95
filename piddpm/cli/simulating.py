"""The commands that make PSFs and simulated images."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from piddpm.cli import flags
from piddpm_runtime.optics.given import flag_for


def add_commands(commands: Any) -> None:
    """Add `demo`, `psf` and `simulate`."""
    command = commands.add_parser("demo", help="Restore a simulated image, and save a before-and-after picture")
    flags.add_output(command, "DIR", "default piddpm-demo", Path("piddpm-demo"))
    command.set_defaults(run=_demo)

    command = commands.add_parser("psf", help="Compute a PSF from optics, or measure one from beads")
    flags.add_output(command, "FILE", "a .tif file")
    command.add_argument("--beads", type=Path, metavar="STACK", help="average the beads in this image")
    command.add_argument("--size", type=int, metavar="N", help="of a computed PSF, in pixels")
    command.add_argument("--slices", type=int, metavar="N", help="of a computed PSF; needs --z-step")
    flags.add_optics(command)
    command.set_defaults(run=_psf)

    command = commands.add_parser("simulate", help="Blur a sharp image and add a camera's noise")
    command.add_argument("input", type=Path, metavar="IN")
    flags.add_output(command, "OUT", "a .tif file, or a folder")
    command.add_argument("--photons", type=float, required=True, metavar="N", help="from the brightest pixel")
    command.add_argument("--background", type=float, default=0, metavar="N", help="photons in every pixel")
    command.add_argument("--seed", type=int, default=0, metavar="N")
    flags.add_axes(command)
    flags.add_optics(command)
    command.set_defaults(run=_simulate)


def _demo(arguments: Namespace) -> None:
    from piddpm_runtime.demo import PICTURE, REPORT, demo

    before, after = demo(arguments.output, arguments.overwrite)
    print(f"Restored a simulated image: PSNR {before:.1f} dB before, {after:.1f} dB after.")
    print(f"Look at {arguments.output / PICTURE}, or open {arguments.output / REPORT}")


def _psf(arguments: Namespace) -> None:
    from piddpm_runtime.batch.outputs.clashes import claim
    from piddpm_runtime.batch.outputs.names import TIFF_SUFFIXES, require_suffix
    from piddpm_runtime.batch.simulating import write_bead_psf, write_psf
    from piddpm_runtime.estimation.beads import ideal_widths

    require_suffix(arguments.output, TIFF_SUFFIXES)
    claim([arguments.output], [arguments.beads], arguments.overwrite)
    if not arguments.beads:
        shape = write_psf(arguments.output, flags.optics(arguments), arguments.size, arguments.slices)
        print(f"Wrote {arguments.output}: {' x '.join(map(str, shape))} pixels.")
        return
    beads, optics = write_bead_psf(arguments.output, arguments.beads, flags.optics(arguments))
    print(f"Wrote {arguments.output}: the mean of {beads.used} of {beads.found} beads. Full width at half maximum:")
    ideal = (
        {}
        if optics.missing
        else dict(zip("XYZ", ideal_widths(optics.microscope(), beads.psf.ndim)[::-1], strict=False))
    )
    for axis, width in zip("XYZ", beads.widths[::-1], strict=False):
        spacing = optics.values.get("z_step_um" if axis == "Z" else "pixel_um", 0)
        line = f"  {axis}  {1000 * width * spacing:.0f} nm" if spacing else f"  {axis}  {width:.2f} pixels"
        print(
            line
            + (
                f", {width / ideal[axis]:.2f} times theory's {1000 * ideal[axis] * spacing:.0f} nm"
                if axis in ideal
                else ""
            )
        )
    if optics.missing:
        print(f"To compare it with theory, give {', '.join(map(flag_for, optics.missing))}.")


def _simulate(arguments: Namespace) -> None:
    from piddpm_runtime.batch.inputs import distinct_images
    from piddpm_runtime.batch.outputs.clashes import claim
    from piddpm_runtime.batch.outputs.names import TIFF_SUFFIXES, require_suffix, result_paths
    from piddpm_runtime.batch.simulating import write_simulation

    results = result_paths(distinct_images([arguments.input], arguments.output), arguments.output)
    given = flags.optics(arguments)
    for result in results.values():
        require_suffix(result, TIFF_SUFFIXES)
    claim(list(results.values()), results, arguments.overwrite)
    for seed, (source, result) in enumerate(results.items(), start=arguments.seed):
        notes = write_simulation(
            source, result, given, arguments.photons, background=arguments.background, seed=seed, axes=arguments.axes
        )
        print(f"{source} -> {result}", *notes, sep="\n    ")
