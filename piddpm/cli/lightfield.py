"""The commands for light-field microscopes."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from piddpm.cli import flags
from piddpm.cli.running import add_scheduler, cluster_of, progress_bar

if TYPE_CHECKING:
    from piddpm_runtime.lightfield import Calibration

FRAMES = "a file of one frame or many, or a folder of numbered files"


def add_commands(commands: Any) -> None:
    """Add `lightfield` and its four commands."""
    parent = commands.add_parser("lightfield", help="Reconstruct volumes from a light-field microscope's frames")
    steps = parent.add_subparsers(dest="step", required=True, metavar="COMMAND")

    command = steps.add_parser("reconstruct", help="Turn each frame into a volume")
    command.add_argument("frames", type=Path, metavar="FRAMES", help=FRAMES)
    flags.add_output(command, "OUT", "a .tif file, a .zarr store, or a folder, which gets NAME.ome.tif")
    _add_optics(command)
    _add_camera(command).add_argument("--calibration", type=Path, metavar="FILE", help="from `calibrate`")
    _add_volume(command)
    command.add_argument("--method", choices=["dilfm", "richardson-lucy"], default="dilfm", help="default dilfm")
    command.add_argument("--dictionary", type=Path, metavar="FILE", help="from `train` (default: train and cache one)")
    add_scheduler(command)
    command.set_defaults(run=_reconstruct)

    command = steps.add_parser("calibrate", help="Find the lenslet grid, and save it with the flat field")
    command.add_argument("frames", type=Path, nargs="?", metavar="FRAMES", help=f"{FRAMES}; optional with --white")
    flags.add_output(command, "FILE", "a .npz file; NAME.grid.png goes beside it")
    _add_optics(command)
    _add_camera(command)
    command.set_defaults(run=_calibrate)

    command = steps.add_parser("train", help="Train dictionaries on generated volumes, or on yours")
    command.add_argument("volumes", type=Path, nargs="*", metavar="VOLUMES", help="sharp z-stacks, or folders of them")
    flags.add_output(command, "FILE", "a .npz file")
    _add_optics(command)
    _add_volume(command)
    command.add_argument("--examples", type=int, metavar="N", help="frames to simulate (default 48)")
    command.add_argument("--atoms", type=int, metavar="N", help="in each dictionary (default 384)")
    command.add_argument("--sparsity", type=int, metavar="N", help="the most atoms for a patch (default 3)")
    command.add_argument("--error", type=float, metavar="X", help="the share of a patch left uncoded (default 0.1)")
    command.add_argument("--no-noise", action="store_true", help="train on frames without noise")
    command.add_argument("--seed", type=int, metavar="N", help="default 0")
    command.set_defaults(run=_train)

    command = steps.add_parser("summarize", help="Map the activity in a series of volumes, and trace its cells")
    command.add_argument("volumes", type=Path, metavar="VOLUMES", help="a series from `reconstruct`")
    flags.add_output(command, "DIR", "gets the background, the standard deviation, cells.csv and traces.csv")
    command.add_argument("--cell-diameter", dest="diameter_um", type=float, metavar="UM", help="default 6")
    command.add_argument("--threshold", type=float, metavar="X", help="of the most active cell's (default 0.15)")
    flags.add_axes(command)
    command.set_defaults(run=_summarize)


def _add_optics(command: ArgumentParser) -> None:
    keys = "magnification, na, medium_index, emission_nm, lenslet_pitch_um, lenslet_focal_um and camera_pixel_um"
    command.add_argument("--optics", type=Path, required=True, metavar="YAML", help=f"holds {keys}")


def _add_camera(command: ArgumentParser) -> Any:
    group = command.add_argument_group("camera")
    group.add_argument("--white", type=Path, metavar="FILE", help="an even sheet of dye (default: use the frames)")
    dark = group.add_mutually_exclusive_group()
    dark.add_argument("--dark", type=Path, metavar="FILE", help="taken without light (default: estimate the offset)")
    dark.add_argument("--offset", type=float, metavar="COUNTS", help="the camera's counts in the dark")
    group.add_argument("--channel", type=int, metavar="N", help="of a file that has several, counted from 0")
    group.add_argument("--scene", type=int, metavar="N", help="likewise")
    return group


def _add_volume(command: ArgumentParser) -> None:
    summary = "in um from the focal plane, growing away from the objective: --depths=-15:15:1.5"
    command.add_argument("--depths", required=True, metavar="FIRST:LAST:STEP", help=summary)
    command.add_argument("--voxels-per-lenslet", type=int, default=4, metavar="N", help="along x and y (default 4)")
    command.add_argument("--iterations", type=int, metavar="N", help="default 50, or 30 for Richardson-Lucy")
    command.add_argument("--threads", type=int, metavar="N", help="jobs to run at a time (default: one a core)")


def _reconstruct(arguments: Namespace) -> None:
    from piddpm_runtime.batch.outputs.clashes import claim
    from piddpm_runtime.batch.outputs.formats import save_picture
    from piddpm_runtime.batch.outputs.names import picture_path, result_paths
    from piddpm_runtime.lightfield import Dictionary, Optics, Reconstructor, Voxels, pictures, reading, series
    from piddpm_runtime.lightfield.camera_files import calibration_from
    from piddpm_runtime.run import Run

    optics, voxels = Optics.load(arguments.optics), Voxels.parse(arguments.depths, arguments.voxels_per_lenslet)
    threads, frames = _threads(arguments), reading.Frames(arguments.frames, arguments.channel, arguments.scene)
    (result,) = result_paths([(arguments.frames.resolve(), Path())], arguments.output).values()
    depth, grid = picture_path(result, "depth"), picture_path(result, "grid")
    inputs = [arguments.frames, *frames.files, arguments.white, arguments.dark]
    claim([result, depth, grid], inputs, arguments.overwrite)
    dictionary = Dictionary.load(arguments.dictionary) if arguments.dictionary else None
    calibration, image = calibration_from(optics, frames, **_given(arguments, "white dark offset channel calibration"))
    _describe(calibration)
    _say(frames.notes)
    options = {"method": arguments.method, "iterations": arguments.iterations, "threads": threads}
    with cluster_of(arguments) as cluster:
        with _training() as progress:
            reconstructor = Reconstructor(calibration, voxels, dictionary=dictionary, progress=progress, **options)
        with progress_bar(len(frames) * prod(frames.shape)) as bar:
            omitted = series.write_volumes(frames, reconstructor, result, Run(threads, bar.update), cluster)
    save_picture(grid, pictures.grid_picture(image, calibration.grid))
    size, width = " x ".join(map(str, reconstructor.shape)), voxels.width_um(optics)
    print(
        f"Wrote {result}: {len(frames)} volume(s) of {size} voxels, {voxels.step_um:g} x {width:.3g} x {width:.3g} um."
    )
    _say(omitted.notes)
    print(f"Look at {depth}, and check the lenslets' centres in {grid}")


def _calibrate(arguments: Namespace) -> None:
    from piddpm_runtime.batch.outputs.clashes import claim
    from piddpm_runtime.batch.outputs.formats import save_picture
    from piddpm_runtime.batch.outputs.names import picture_path, require_suffix
    from piddpm_runtime.lightfield import Optics, pictures, reading
    from piddpm_runtime.lightfield.camera_files import calibration_from

    require_suffix(arguments.output, [".npz"])
    optics, picture = Optics.load(arguments.optics), picture_path(arguments.output, "grid")
    claim([arguments.output, picture], [arguments.frames, arguments.white, arguments.dark], arguments.overwrite)
    frames = reading.Frames(arguments.frames, arguments.channel, arguments.scene) if arguments.frames else None
    calibration, image = calibration_from(optics, frames, **_given(arguments, "white dark offset channel"))
    calibration.save(arguments.output)
    save_picture(picture, pictures.grid_picture(image, calibration.grid))
    _describe(calibration)
    print(f"Wrote {arguments.output}. Check the lenslets' centres in {picture}")


def _train(arguments: Namespace) -> None:
    from piddpm_runtime.batch.outputs.clashes import claim
    from piddpm_runtime.batch.outputs.names import require_suffix
    from piddpm_runtime.lightfield import Coding, Optics, Voxels, examples, train

    optics, voxels = Optics.load(arguments.optics), Voxels.parse(arguments.depths, arguments.voxels_per_lenslet)
    require_suffix(arguments.output, [".npz"])
    claim([arguments.output], [], arguments.overwrite)
    options = _given(arguments, "examples iterations seed") | {"threads": _threads(arguments)}
    coding = Coding(**_given(arguments, "atoms sparsity error"))
    volumes = examples.training_volumes(arguments.volumes, optics, voxels)
    with _training() as progress:
        dictionary = train(
            optics, voxels, volumes, coding=coding, noise=not arguments.no_noise, progress=progress, **options
        )
    dictionary.save(arguments.output)
    print(f"Wrote {arguments.output}. Use it with --dictionary.")


def _summarize(arguments: Namespace) -> None:
    from tqdm import tqdm

    from piddpm_runtime.lightfield.summary import FILES, write_summary

    options = _given(arguments, "diameter_um threshold axes overwrite")
    with tqdm(unit=" volumes read", disable=None, leave=False) as bar:
        cells, blank = write_summary(arguments.volumes, arguments.output, progress=bar.update, **options)
    print(f"Found {len(cells.centres)} active cell(s). Wrote {', '.join(FILES)} in {arguments.output}")
    if blank:
        _say([f"{blank:,} blank volume(s) were left out, and are nan in traces.csv."])


def _given(arguments: Namespace, names: str) -> dict[str, Any]:
    return {name: value for name in names.split() if (value := getattr(arguments, name)) is not None}


def _threads(arguments: Namespace) -> int:
    from piddpm_runtime.options import Options

    return Options(threads=arguments.threads).cores


def _describe(calibration: "Calibration") -> None:
    grid = calibration.grid
    print(
        f"{grid.rows} x {grid.columns} lenslets, {grid.pitch:.3f} pixels apart, turned {grid.rotation_degrees:.2f} "
        f"degrees, the first at y {grid.first_y:.2f}, x {grid.first_x:.2f}.",
        *([] if calibration.dark is None else [f"Dark level {calibration.dark.mean():.4g}."]),
    )
    _say(calibration.notes)


def _say(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"    {note}")


@contextmanager
def _training() -> Iterator[Callable[[float], None]]:
    """Progress that shows only if there is training to do."""
    bars: list[Any] = []
    with ExitStack() as stack:

        def update(share: float) -> None:
            if not bars:
                print("Training dictionaries for these optics and depths.", flush=True)
                bars.append(stack.enter_context(progress_bar(1.001)))  # The shares may round to over 1.
            bars[0].update(share)

        yield update
