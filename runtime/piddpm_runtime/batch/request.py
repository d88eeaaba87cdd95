"""What the user asked for."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from piddpm_runtime.batch.fingerprints import Fingerprint, digest_of
from piddpm_runtime.batch.outputs.names import layer_path, report_path
from piddpm_runtime.errors import InputError
from piddpm_runtime.io.axes import parse_axes
from piddpm_runtime.io.optics import typed_optics
from piddpm_runtime.io.psf_files import PsfFile
from piddpm_runtime.methods.choosing import choose_method
from piddpm_runtime.models.catalogue import is_shipped, model_path
from piddpm_runtime.optics.given import Given
from piddpm_runtime.options import Options

SPEED_OPTIONS = ("threads", "device", "tile")  # They do not change what a result is.
EXTRAS = ("uncertainty", "check", "report", "overwrite")  # They only decide what is written beside it, or over it.


@dataclass(frozen=True)
class Request:
    """The same for every file of a batch.

    Args:
        options: How to restore.
        given: Optics that beat the files' own.
        axes: The meaning of the axes that a file leaves open, such as TYX. ZYX=TYX corrects a file that states ZYX.
        channels: The channels to restore, from 0. The result holds only these.
        dtype: "float32", or "uint16", which is scaled if the counts do not fit.
        check: Run the checks that need no ground truth.
        report: Do so, and write them as a page beside the result.
        overwrite: Replace files that hold something else.
    """

    options: Options = field(default_factory=Options)
    given: Given = field(default_factory=dict)
    axes: str | None = None
    channels: tuple[int, ...] | None = None
    dtype: str = "float32"
    check: bool = False
    report: bool = False
    overwrite: bool = False

    def validate(self) -> None:
        """Refuse what would fail for every file."""
        choose_method(self.options)
        if self.axes is not None:
            parse_axes(self.axes)
        optics = typed_optics({name: values for name, values in self.given.items() if name != "psf"})
        if not optics.missing:
            optics.microscope()
        for path in self.given.get("psf", ()):
            PsfFile(path).kernel()

    def paths(self, result: Path) -> list[Path]:
        """Every file that is written for one input."""
        layers = [layer_path(result, layer) for layer in self.options.layers]
        return [*layers, report_path(result)] if self.report else layers

    def chosen_channels(self, count: int) -> list[int]:
        """The indices of those to restore, in an image that has `count`."""
        chosen = list(dict.fromkeys(self.channels or range(count)))
        if not all(0 <= index < count for index in chosen):
            raise InputError(f"--channels counts from 0, and the image has {count} channel(s).")
        return chosen

    def fingerprint(self, sources: list[Path]) -> Fingerprint:
        """Equal for two runs only if their inputs, and all that the user chose which shapes the result, are equal."""
        options = _chosen(self.options, SPEED_OPTIONS + EXTRAS)
        if self.options.model and not self.uses_shipped_models:
            options["model"] = digest_of(model_path(self.options.model))
        given = self.given | ({"psf": tuple(map(digest_of, self.given["psf"]))} if "psf" in self.given else {})
        return Fingerprint.of(
            list(map(digest_of, sources)), options, given, _chosen(self, ("options", "given", *EXTRAS))
        )

    @property
    def uses_shipped_models(self) -> bool:
        """Whether the weights come with the release, and so may change with it."""
        return not self.options.model or (isinstance(self.options.model, str) and is_shipped(self.options.model))


def _chosen(choices: Request | Options, but: tuple[str, ...]) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    defaults = type(choices)()
    values = {item.name: getattr(choices, item.name) for item in fields(choices) if item.name not in but}
    return {name: value for name, value in values.items() if value != getattr(defaults, name)}
