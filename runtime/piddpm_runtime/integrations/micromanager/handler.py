"""The handler. The acquisition's side only copies a frame; all else happens on a thread of its own."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import Condition, Event, Thread
from typing import Any

import numpy as np

from piddpm_runtime.batch.preparing import prepare, result_scene
from piddpm_runtime.batch.request import Request
from piddpm_runtime.errors import Cancelled, InputError
from piddpm_runtime.integrations.micromanager.backlog import Backlog, Shot, Skipped
from piddpm_runtime.integrations.micromanager.saving import Acquisition
from piddpm_runtime.io.readers.values import possible
from piddpm_runtime.io.scene import Channel, Scene
from piddpm_runtime.notes import KEPT_KINDS, NoteLog, log
from piddpm_runtime.optics.given import Given, given_values
from piddpm_runtime.optics.microscope import Microscope
from piddpm_runtime.options import Options
from piddpm_runtime.parallel import one_blas_thread
from piddpm_runtime.run import Run
from piddpm_runtime.tiles.threads import restore_array

Stated = Microscope | Mapping[str, Any]


@dataclass(frozen=True)
class Restored:
    """One frame, (Y, X), or one stack, (Z, Y, X). `index` is its event's, without z for a stack."""

    image: np.ndarray
    std: np.ndarray | None
    index: dict[str, int]
    channel: str
    pixel_um: float | None  # Of the result.
    path: Path | None  # Where it was saved.


class LiveRestorer:
    """Pass it as one of the outputs of `run_mda`. It restores what it can keep up with, and counts the rest.

    Args:
        optics: What all channels share: a `Microscope`, or some of its fields. They beat the frames' metadata.
        channels: More of those for each channel, by its preset's name. None leaves a channel out.
        folder: Each acquisition's results are saved in a new folder inside this one.
        on_result: Is given each `Restored`, on the handler's thread.
        every_frame: Work through all frames in order, and not only each channel's newest. A `folder` implies it.
        stacks: Restore a z-stack in 3D once it is whole, and not plane by plane.
        memory_mb: The most that waiting frames may take. Beyond it, the oldest are skipped.
        **options: The fields of `Options`. Here the default is the live preset, on half the cores.
    """

    def __init__(
        self,
        optics: Stated | None = None,
        *,
        channels: Mapping[str, Stated | None] | None = None,
        folder: str | Path | None = None,
        on_result: Callable[[Restored], object] | None = None,
        every_frame: bool | None = None,
        stacks: bool = True,
        memory_mb: float = 1024,
        **options: Any,
    ) -> None:
        if not memory_mb > 0:
            raise InputError(f"memory_mb must be above 0, not {memory_mb}.")
        shipped = options.get("method", "pi-ddpm") == "pi-ddpm" and not options.get("model")
        usual: dict[str, Any] = {
            "preset": "live" if shipped else Options.preset,
            "threads": max(Options().cores // 2, 1),
        }
        chosen = Options(**usual | options)
        self._shared = Request(chosen, _given(optics or {}))
        self._requests = {
            name: None if own is None else replace(self._shared, given=self._shared.given | _given(own))
            for name, own in (channels or {}).items()
        }
        for request in filter(None, (self._shared, *self._requests.values())):
            if any(len(values) > 1 for values in request.given.values()):
                raise InputError("Give each channel's own optics by its name: channels={'GFP': {'emission_nm': 520}}.")
            request.validate()
        self._folder = None if folder is None else Path(folder).absolute()
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)

        self.latest: dict[str, Restored] = {}  # By channel.
        self.restored = 0
        self._on_result, self._stacks, self._acquisition = on_result, stacks, Acquisition()
        self._backlog = Backlog(memory_mb * 2**20, folder is not None if every_frame is None else every_frame)
        self._changed, self._cancel = Condition(), Event()
        self._working = self._finished = False
        self._reported = 0
        self._log = NoteLog(remarks=logging.WARNING)  # Nobody reads a record during an acquisition.

    @property
    def skipped(self) -> list[Skipped]:
        """The last 10,000 frames or stacks that were not restored."""
        with self._changed:
            return list(self._backlog.skipped)

    @property
    def skip_counts(self) -> Counter[str]:
        """How many were not restored, for each reason."""
        with self._changed:
            return self._backlog.reasons.copy()

    def summary(self) -> str:
        """One line: how many were restored, and how many were skipped for each reason."""
        reasons = "".join(f" Skipped {count}: {why.rstrip('.')}." for why, count in self.skip_counts.most_common())
        return f"Restored {self.restored}.{reasons}"

    def wait(self, timeout: float | None = None) -> bool:
        """Until every frame that has arrived is dealt with. False if the seconds ran out first."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._working, timeout)

    def cancel(self) -> None:
        """Skip what waits, and the frame in hand. Later frames are restored again."""
        with self._changed:
            self._backlog.flush()
            while shot := self._backlog.take():
                self._backlog.skip(shot.index, "cancelled")
            self._cancel.set()

    def sequenceStarted(self, sequence: Any, meta: Any = None) -> None:
        """Begin an acquisition, whose results get a folder of their own."""
        with self._changed:
            self._backlog.flush()
            self._acquisition = Acquisition(sequence)

    def frameReady(self, frame: np.ndarray, event: Any = None, meta: Mapping[str, Any] | None = None) -> None:
        """Never waits for a restoration, and never raises. Outside an MDA, call it with a frame alone."""
        with self._changed:
            index: dict[str, int] = {}
            try:
                index = {getattr(axis, "value", axis): place for axis, place in (event.index if event else {}).items()}
                self._add(frame, event, index, meta or {})
            except Exception as error:  # The handlers that save the raw frames may share this thread.
                self._skip(index, error)
            self._acquisition.frames += 1
            self._wake()

    def sequenceFinished(self, sequence: Any) -> None:
        """Queue any stack that was cut short. Once the backlog is done, any skips are logged."""
        with self._changed:
            self._backlog.flush()
            self._finished = True
            self._wake()

    def _add(self, frame: np.ndarray, event: Any, index: dict[str, int], meta: Mapping[str, Any]) -> None:
        channel = event.channel.config if event and event.channel else ""
        channel += f"/{meta.get('camera_device')}" if "cam" in index else ""
        if not self._requests.get(channel, True):
            return
        if frame.ndim != 2:
            raise InputError(f"frames of shape {frame.shape} are not from a monochrome camera")
        slices = _slices(event) if self._stacks and "z" in index else 1
        index = {axis: place for axis, place in index.items() if axis != "z" or slices == 1}
        pixel_um = possible("pixel_um", meta.get("pixel_size_um"))
        shot = Shot(
            self._acquisition, self._acquisition.frames, index, channel, None if pixel_um == 1 else pixel_um, slices
        )
        self._backlog.add(shot, frame, event and event.z_pos)

    def _skip(self, index: dict[str, int], error: Exception) -> None:
        reason = "cancelled" if isinstance(error, Cancelled) else str(error) or type(error).__name__
        known = reason in self._backlog.reasons or len(self._backlog.reasons) < KEPT_KINDS
        self._backlog.skip(index, reason if known else type(error).__name__)

    def _wake(self) -> None:
        if not self._working and (self._backlog.ready or self._finished):
            Thread(target=self._work, name="piddpm", daemon=False).start()
            self._working = True

    def _work(self) -> None:
        while True:
            with self._changed:
                self._cancel.clear()
                shot, finished = self._backlog.take(), self._finished
                if not shot and not finished:
                    self._working = False
                    self._changed.notify_all()
                    return
                self._finished = finished and shot is not None
            if shot:
                self._deliver(shot)
            elif (skipped := self.skip_counts.total()) > self._reported:
                self._reported = skipped
                log.warning(self.summary())

    def _deliver(self, shot: Shot) -> None:
        try:
            result = self._restore(shot)
        except Exception as error:
            with self._changed:
                self._skip(shot.index, error)
            return
        self.latest = self.latest | {shot.channel: result}  # A new dict, so that another thread can go through the old.
        self.restored += 1
        try:
            if self._on_result:
                self._on_result(result)
        except Exception as error:
            self._log([f"on_result failed: {error!r}"])

    @one_blas_thread
    def _restore(self, shot: Shot) -> Restored:
        request, deep = self._requests.get(shot.channel) or self._shared, len(shot.planes) > 1
        pixels = np.stack(shot.planes) if deep else shot.planes[0]
        channels = (Channel(shot.channel or None),)
        scene = Scene(pixels, "ZYX" if deep else "YX", channels, pixel_um=shot.pixel_um, z_step_um=shot.z_step_um)
        (channel,) = prepare(scene, request, self._cancel)
        run = Run(request.options.cores, cancel=self._cancel)
        layers, findings = restore_array(channel.plan, pixels, run, channel.sampled_frame)
        channel.conclude(findings)
        self._log(channel.notes, shot.channel)
        described, path = result_scene(scene, [channel], request, {"input": "Micro-Manager", "index": shot.index}), None
        if self._folder:
            try:
                path = shot.acquisition.save(self._folder, shot, described, layers)
            except OSError as error:
                raise InputError(f"it could not be saved ({error.strerror})") from error
        return Restored(layers["image"], layers.get("std"), shot.index, shot.channel, described.pixel_um, path)


def _given(stated: Stated) -> Given:
    if not isinstance(stated, Microscope):
        return given_values(stated)
    return {name: (value,) for name, value in asdict(stated).items() if value is not None}


def _slices(event: Any) -> int:
    """How many planes this event's stack has. A position may have its own z plan, and a channel none."""
    sequence = event.sequence
    if sequence is None:
        return 1
    own = sequence.stage_positions[event.index["p"]].sequence if "p" in event.index else None
    z_plan = (own and own.z_plan) or sequence.z_plan
    channels = (own and own.channels) or sequence.channels
    if z_plan is None or ("c" in event.index and not channels[event.index["c"]].do_stack):
        return 1
    return z_plan.num_positions()
