"""The arrays that a restoration fills, and how they become the files of its layers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import product
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.batch.outputs.formats import Chunks, create_result, create_scratch
from piddpm_runtime.batch.outputs.names import is_store, layer_path
from piddpm_runtime.batch.outputs.quantising import Scaling, Span
from piddpm_runtime.io.axes import frame_indices
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.io.writers import ome_tiff
from piddpm_runtime.options import Options
from piddpm_runtime.parallel import in_order

BAND_PIXELS = 2**21  # Of a TIFF, converted at a time.

LayerArrays = dict[str, list[Any]]  # For each layer, one for each scene.
ChannelKey = tuple[int, str | None]  # A channel's place and name. Scenes that share both share its scaling.


@dataclass(frozen=True)
class ResultFiles:
    """A result and its layers.

    Args:
        result: The path of the layer "image".
        describe: Gives the scenes of each layer, with their records as they then stand.
        chunks: For a store, each scene's chunk size in Y and X.
        job: An unfinished store is resumed only by the same job.
        options: They say which layers there are.
    """

    result: Path
    describe: ome_tiff.Finished
    chunks: Chunks
    job: str
    options: Options

    @cached_property
    def blanks(self) -> Sequence[Scene]:
        """The scenes before anything is restored."""
        return self.describe()

    @contextmanager
    def as_float32(self) -> Iterator[LayerArrays]:
        """Yield arrays to fill. The files appear only if the block succeeds, and the result itself last."""
        with ExitStack() as files:
            yield {layer: files.enter_context(self._create(layer)) for layer in self.options.layers}

    @contextmanager
    def as_uint16(self, notes: list[str]) -> Iterator[LayerArrays]:
        """As `as_float32`. A scale can be chosen only once every count is known, so the counts wait on the disk.

        The result and its draws share each channel's scaling. Other layers stay float32, in counts.
        """
        with ExitStack() as files:
            counts = {layer: files.enter_context(self._scratch(layer)) for layer in self.options.layers}
            yield counts
            spans = self._spans(counts)
            scalings = {key: Scaling.fitting(span) for key, span in spans.items()}
            for layer in self.options.layers:
                own = scalings if layer in self.options.objects else None
                self._convert(counts[layer], files.enter_context(self._create(layer, own)), own)
        for key, span in spans.items():
            channel = f"{key[1] or f'channel {key[0]}'}: " if len(spans) > 1 else ""
            notes += [channel + note for note in scalings[key].notes(span)]

    def _spans(self, counts: LayerArrays) -> dict[ChannelKey, Span]:
        def measure(number: int, key: ChannelKey, block: tuple) -> tuple[ChannelKey, Span]:
            return key, reduce(or_, (Span.of(counts[layer][number][block]) for layer in self.options.objects))

        spans: dict[ChannelKey, Span] = {}
        for key, span in in_order((partial(measure, *each) for each in self._blocks()), self._threads):
            spans[key] = spans.get(key, Span()) | span
        return spans

    def _convert(self, counts: list[Any], stored: list[Any], scalings: Mapping[ChannelKey, Scaling] | None) -> None:
        def convert(number: int, key: ChannelKey, block: tuple) -> None:
            values = counts[number][block]
            stored[number][block] = scalings[key].stored(values) if scalings else values

        for _ in in_order((partial(convert, *each) for each in self._blocks()), self._threads):
            pass

    @property
    def _threads(self) -> int:
        return self.options.cores if is_store(self.result) else 1  # A TIFF has one position to read and write at.

    def _blocks(self) -> Iterator[tuple[int, ChannelKey, tuple]]:
        """A store's chunks or a TIFF's bands of rows, each with its scene's number and its channel."""
        for number, (blank, chunk) in enumerate(zip(self.blanks, self.chunks, strict=True)):
            plane = blank.pixels.shape[-2:]
            steps = chunk if is_store(self.result) else (max(BAND_PIXELS // plane[1], 1), plane[1])
            sides = [
                [slice(start, min(start + step, length)) for start in range(0, length, step)]
                for length, step in zip(plane, steps, strict=True)
            ]
            for key in _channel_keys(blank):
                for leading, rows, columns in product(frame_indices(blank, key[0]), *sides):
                    yield number, key, (*leading, rows, columns)

    def _create(
        self, layer: str, scalings: Mapping[ChannelKey, Scaling] | None = None
    ) -> AbstractContextManager[list[Any]]:
        def finished() -> list[Scene]:
            return [_described(blank, layer, scalings) for blank in self.describe()]

        return create_result(
            layer_path(self.result, layer), finished(), self.chunks, self.job, self.options.cores, finished
        )

    def _scratch(self, layer: str) -> AbstractContextManager[list[Any]]:
        path, scenes = layer_path(self.result, layer), [_described(blank, layer, None) for blank in self.blanks]
        return create_scratch(path, scenes, self.chunks, self.job)


def _channel_keys(scene: Scene) -> list[ChannelKey]:
    return [(place, channel.name) for place, channel in enumerate(scene.channels)]


def _described(blank: Scene, layer: str, scalings: Mapping[ChannelKey, Scaling] | None) -> Scene:
    record = {**(blank.record or {}), "layer": layer}
    if scalings:
        pairs = zip(record["channels"], _channel_keys(blank), strict=True)
        record["channels"] = [channel | scalings[key].record() for channel, key in pairs]
    pixels = ome_tiff.Blank(blank.pixels.shape, np.dtype("uint16" if scalings else "float32"))
    return replace(blank, pixels=pixels, record=record)
