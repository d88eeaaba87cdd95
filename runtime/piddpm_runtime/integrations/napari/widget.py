"""The plugin's one widget."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any

import napari
import psutil
from napari.layers import Image
from napari.qt.threading import create_worker
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import (
    QApplication,
    QCheckBox,
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QWidget,
)

from piddpm_runtime.batch.request import Request
from piddpm_runtime.errors import Cancelled, InputError
from piddpm_runtime.integrations.napari.fields import LABELS, edited, texts_of, without_flags
from piddpm_runtime.integrations.napari.layers import placement, scene_of, visible
from piddpm_runtime.integrations.napari.runs import Result, restore_layer
from piddpm_runtime.optics.given import FLAGS
from piddpm_runtime.options import PRESETS, Options

MARK = "piddpm"  # In the metadata of the layers that the widget makes.
AXES_HELP = "what each axis is, such as ZYX or TCYX"


class RestoreWidget(QWidget):
    """Shows the optics of a layer, and restores it or its visible part on another thread."""

    _advanced = Signal(int)

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self._choices: list[Image] = []
        self._filled: tuple[Image | None, dict[str, str]] = None, {}
        self._worker: Any = None
        self._cancel = cancel = Event()

        self.layer_box, self.preset = QComboBox(), QComboBox()
        self.layer_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.fields = {name: QLineEdit() for name in LABELS}
        self.preset.addItems(PRESETS)
        self.preset.setCurrentText(Options.preset)
        self.upscale, self.uncertainty = QCheckBox("2x finer grid"), QCheckBox("Uncertainty")
        self.uncertainty.setChecked(True)
        self.preview_button, self.run_button, self.cancel_button = map(QPushButton, ("Preview", "Restore", "Cancel"))
        self.preview_button.setToolTip("Restore only the visible region")
        self.progress, self.status = QProgressBar(), QLabel()
        self.status.setTextFormat(Qt.TextFormat.PlainText)  # It may quote a layer's name.
        self.status.setWordWrap(True)
        self.status.setAlignment(Qt.AlignmentFlag.AlignTop)

        form = QFormLayout(self)
        form.addRow("Layer", self.layer_box)
        for name, field in self.fields.items():
            field.setToolTip(FLAGS[name].help if name in FLAGS else AXES_HELP)
            form.addRow(LABELS[name], field)
        form.addRow("Preset", self.preset)
        for widgets in ((self.uncertainty, self.upscale), (self.preview_button, self.run_button, self.cancel_button)):
            form.addRow(row := QHBoxLayout())
            for widget in widgets:
                row.addWidget(widget)
        form.addRow(self.progress)
        form.addRow(self.status)

        self.layer_box.currentIndexChanged.connect(self._fill)
        self.preview_button.clicked.connect(lambda: self._start(preview=True))
        self.run_button.clicked.connect(lambda: self._start(preview=False))
        self.cancel_button.clicked.connect(lambda: cancel.set())
        self._advanced.connect(self.progress.setValue)
        # A run must not keep napari from closing.
        for ending in (self.destroyed, QApplication.instance().aboutToQuit):  # type: ignore[union-attr]
            ending.connect(lambda: cancel.set())
        events = self.viewer.layers.events
        for event in (events.inserted, events.removed, self.viewer.layers.selection.events.active):
            event.connect(self._list_layers)
        self.destroyed.connect(partial(_disconnect, self.viewer, self._list_layers))
        self._list_layers()

    @property
    def layer(self) -> Image | None:
        """The layer that is chosen."""
        return self._choices[self.layer_box.currentIndex()] if self._choices else None

    @property
    def running(self) -> bool:
        """Whether a restoration or a preview is under way."""
        return self._worker is not None

    def _list_layers(self, event: Any = None) -> None:
        """The choice follows the selected layer, unless that is a result."""
        wanted = self.viewer.layers.selection.active, self.layer
        self._choices = [each for each in self.viewer.layers if isinstance(each, Image) and MARK not in each.metadata]
        self.layer_box.blockSignals(True)
        self.layer_box.clear()
        self.layer_box.addItems([each.name for each in self._choices])
        self.layer_box.setCurrentIndex(next((self._choices.index(each) for each in wanted if each in self._choices), 0))
        self.layer_box.blockSignals(False)
        self._fill()

    def _fill(self, *_: Any) -> None:
        """Show the layer's optics. What the user has typed for this same layer stays."""
        layer, (earlier, shown) = self.layer, self._filled
        texts, line = dict.fromkeys(LABELS, ""), ""
        try:
            texts = texts_of(scene_of(layer)) if layer else texts
        except InputError as error:
            line = str(error)
        for name, field in self.fields.items():
            if layer is not earlier or field.text() == shown.get(name):
                field.setText(texts[name])
        if layer is not earlier and not self.running:
            self.status.setText(line)
        self._filled = layer, texts
        self._enable()

    def _enable(self) -> None:
        for button in (self.preview_button, self.run_button):
            button.setEnabled(self.layer is not None and not self.running)
        self.cancel_button.setEnabled(self.running)

    def _start(self, preview: bool) -> None:
        self._fill()  # The layer's scale may have been changed since.
        layer = self.layer
        assert layer is not None
        upscale = 2 if self.upscale.isChecked() else 1
        try:
            scene, given, axes = edited(scene_of(layer), {name: field.text() for name, field in self.fields.items()})
            options = Options(
                preset=self.preset.currentText(), upscale=upscale, uncertainty=self.uncertainty.isChecked()
            )
        except InputError as error:
            self._failed(error)
            return
        request, view = Request(options, given, axes), visible(layer, self.viewer) if preview else None
        free = psutil.virtual_memory().available / 2
        self._cancel.clear()
        self.progress.setValue(0)
        self.status.setText("Restoring…")
        work = partial(restore_layer, scene, request, view, free, self._advance, self._cancel)
        self._worker = create_worker(_outcome, work, _start_thread=False)
        self._worker.returned.connect(self._finished)
        self._job = layer, upscale, preview
        self._enable()
        self._worker.start()

    def _advance(self, share: float) -> None:
        with suppress(RuntimeError):  # The widget has been closed.
            self._advanced.emit(round(100 * share))

    def _finished(self, outcome: tuple[Result | None, Exception | None]) -> None:
        result, error = outcome
        self._worker = None
        self._enable()
        if result is None or self._cancel.is_set():
            self._failed(error or Cancelled())
            return
        self._show(result, *self._job)
        self.status.setText(without_flags("\n".join(["Done.", *result.notes])))

    def _failed(self, error: Exception) -> None:
        self.progress.setValue(0)
        self.status.setText("Cancelled." if isinstance(error, Cancelled) else without_flags(str(error)))
        if not isinstance(error, Cancelled | InputError):
            raise error

    def _show(self, result: Result, source: Image, upscale: int, preview: bool) -> None:
        """A new preview takes the layers of the last, and keeps how the user has set them to look."""
        point, place = self.viewer.dims.point, placement(source, result.region, upscale)
        name = f"{source.name} {'preview' if preview else 'restored'}"
        styles = {
            "std": {"name": f"{name} uncertainty", "colormap": "magma", "visible": False},
            "image": {"name": name, "colormap": source.colormap, "gamma": source.gamma, "blending": source.blending},
        }
        for key, style in styles.items():
            mark, data = {"layer": key, "preview_of": str(source.unique_id)}, result.layers.get(key)
            old = next((each for each in self.viewer.layers if each.metadata.get(MARK) == mark), None)
            if old is not None and preview and data is not None:
                old.data, old.visible = data, old.visible or key == "image"
                for attribute, value in place.items():
                    setattr(old, attribute, value)
                continue
            if old is not None:
                old.visible = False
            if data is not None:
                metadata = {MARK: mark if preview else {"layer": key}}
                new: Any = self.viewer.add_image(data, metadata=metadata, rgb=False, **style, **place)
                # The same contrast shows the true change, unless a stack's haze has gone back into its objects.
                if key == "image" and new.contrast_limits[1] < 2 * source.contrast_limits[1]:
                    new.contrast_limits = source.contrast_limits
        self.viewer.dims.point = point


def _outcome(work: Callable[[], Result]) -> tuple[Result | None, Exception | None]:
    """napari's worker drops a RuntimeError with no signal at all, which would leave the widget running forever."""
    try:
        return work(), None
    except Exception as error:
        return None, error


def _disconnect(viewer: napari.Viewer, listener: Callable, *_: Any) -> None:
    for event in (viewer.layers.events.inserted, viewer.layers.events.removed, viewer.layers.selection.events.active):
        event.disconnect(listener)
