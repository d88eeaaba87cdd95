"""These need a screen. test_napari.py runs them."""

import time
from dataclasses import replace
from threading import Event

import dask.array as da
import napari
import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QEvent, QThreadPool
from qtpy.QtWidgets import QApplication

from piddpm_runtime import Restorer, restore
from piddpm_runtime.integrations.napari.layers import visible

OPTICS = {"na": 1.4, "emission_nm": 520}


@pytest.fixture(scope="module")
def window():
    viewer = napari.Viewer()
    yield viewer, viewer.window.add_plugin_dock_widget("piddpm")[1]
    viewer.close()


@pytest.fixture
def viewer(window):
    yield window[0]
    window[0].screenshot(flash=False)  # Removing layers that were never drawn can crash software OpenGL.
    window[0].layers.clear()


@pytest.fixture
def widget(window):
    window[1].upscale.setChecked(False)
    return window[1]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        QApplication.processEvents()
        time.sleep(0.005)


def press(widget, button):
    button.click()
    until(lambda: not widget.running)
    return widget.status.text()


def texts(widget, *names):
    return [widget.fields[name].text() for name in names]


def corners(layer):
    """The outer corners of the first and last pixel, in the world."""
    half = np.array([*[0] * (layer.ndim - 2), 0.5, 0.5])
    return [layer.data_to_world(point) for point in (-half, np.array(layer.data.shape) - 1 + half)]


def test_a_files_optics_are_filled_in_and_each_channel_has_its_own(viewer, widget, piddpm, rng):
    stated = {"axes": "CYX", "PhysicalSizeX": 65, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.065}
    image = rng.poisson(80, (2, 48, 48)).astype(np.uint16)
    tifffile.imwrite("a.ome.tif", image, metadata=stated | {"Channel": {"EmissionWavelength": [460, 520]}})
    viewer.open("a.ome.tif", plugin="napari")
    assert texts(widget, "axes", "na", "emission", "pixel-size") == ["CYX", "", "460, 520", "0.065"]
    widget.fields["na"].setText("1.4")
    assert press(widget, widget.run_button).startswith("Done")
    piddpm("restore", "a.ome.tif", "-o", "out", "--na=1.4", "--uncertainty")
    for layer, name in zip(viewer.layers[1:], ("a.std.ome.tif", "a.ome.tif"), strict=True):
        np.testing.assert_allclose(layer.data, tifffile.imread(f"out/{name}"), rtol=1e-4)
    assert widget.layer is viewer.layers[0] and texts(widget, "na") == ["1.4"] and widget.progress.value() == 100


def test_a_finer_result_covers_the_same_place(viewer, widget, filaments, scope):
    image = filaments[0][:48, :64]
    place = {"scale": (65, 65), "units": "nm", "translate": (900, -400), "rotate": 30}
    source = viewer.add_image(image, metadata=OPTICS, **place)
    widget.upscale.setChecked(True)
    press(widget, widget.run_button)
    np.testing.assert_allclose(viewer.layers[-1].data, restore(image, scope, upscale=2), rtol=1e-3)
    assert len(viewer.layers) == 3
    for layer in viewer.layers[1:]:
        np.testing.assert_allclose(corners(layer), corners(source), atol=1e-6)
        assert layer.units == source.units


def test_a_stack_is_restored_in_3d_by_its_scale(viewer, widget, scope, rng):
    stack = rng.poisson(80, (1, 4, 40, 40)).astype(np.uint16)
    source = viewer.add_image(stack, scale=(1, 0.2, 0.065, 0.065), translate=(0, 3, 1, 2), units="um", metadata=OPTICS)
    assert texts(widget, "axes", "z-step") == ["ZYX", "0.2"]
    press(widget, widget.preview_button)
    wanted = Restorer(replace(scope, z_step_um=0.2), uncertainty=True).run(stack)
    np.testing.assert_allclose(viewer.layers[-1].data, wanted.image, rtol=1e-3)
    np.testing.assert_allclose(viewer.layers[-2].data, wanted.std, rtol=1e-3)
    np.testing.assert_allclose(corners(viewer.layers[-1]), corners(source))


@pytest.mark.parametrize("pyramid", [False, True])
def test_a_preview_is_the_visible_part_of_the_whole_result(viewer, widget, filaments, pyramid):
    series = np.stack([np.tile(plane, (2, 2)) for plane in (filaments[0], filaments[0].T)])
    data = [da.from_array(series), series[:, ::2, ::2]] if pyramid else series
    source = viewer.add_image(data, scale=(1, 0.065, 0.065), axis_labels=("t", "y", "x"), metadata=OPTICS)
    viewer.dims.set_point(0, 1)
    for centre in ((60, 200), (150, 100)):
        viewer.scene.camera.center, viewer.scene.camera.zoom = np.multiply(centre, 0.065), 200
        press(widget, widget.preview_button)
    assert len(viewer.layers) == 3 and viewer.dims.point[0] == 1
    preview = viewer.layers[-1]
    press(widget, widget.run_button)
    assert len(viewer.layers) == 5 and not preview.visible
    t, y, x = np.round(source.world_to_data(preview.translate)).astype(int)
    _, height, width = preview.data.shape
    assert t == 1 and y < 150 < y + height < 256 and 0 < x < 100 < x + width
    whole = viewer.layers[-1].data
    np.testing.assert_allclose(preview.data[0], whole[1, y : y + height, x : x + width], atol=0.01 * np.ptp(whole))


def test_the_visible_part_is_found_among_layers_in_other_units(viewer):
    layers = [viewer.add_image(np.ones((99, 99)), scale=(s, s), units=unit) for s, unit in ((65, "nm"), (0.065, "um"))]
    viewer.reset_view()
    viewer.scene.camera.zoom *= 4
    rows, columns = visible(layers[0], viewer)
    assert (rows, columns) == visible(layers[1], viewer) and 0 < rows.start < 49 < rows.stop < 99


@pytest.mark.parametrize(
    ("shape", "typed", "cause"),
    [
        ((5, 32, 32), {}, "Say which with Axes ZYX or Axes TYX"),
        ((32, 32), {"emission": "0.52"}, "Emission (nm) is 0.52"),
        ((32, 32), {"na": "1,4"}, "plain number"),
        ((40, 40, 3), {}, "Split RGB"),
    ],
)
def test_what_cannot_be_restored_gets_a_line_and_no_layer(viewer, widget, shape, typed, cause):
    viewer.add_image(np.ones(shape, np.uint8))
    for name, text in typed.items():
        widget.fields[name].setText(text)
    assert cause in press(widget, widget.run_button)
    assert len(viewer.layers) == 1


@pytest.fixture
def go(viewer, network, rng):
    """A series whose tiles wait for this event."""
    go = Event()
    network.before = lambda number: go.wait(10)
    viewer.add_image(rng.poisson(80, (500, 32, 32)).astype(np.uint16), axis_labels=("t", "y", "x"))
    return go


def test_the_viewer_stays_alive_during_a_run_which_can_be_cancelled(viewer, widget, network, go):
    widget.run_button.click()
    until(lambda: network.runs)
    assert not widget.run_button.isEnabled()
    widget.cancel_button.click()
    go.set()
    until(lambda: not widget.running)
    assert (widget.status.text(), len(viewer.layers)) == ("Cancelled.", 1) and network.runs < 500


def test_closing_the_widget_ends_its_run(viewer, network, go):
    widget = type(viewer.window.add_plugin_dock_widget("piddpm")[1])(viewer)
    widget.run_button.click()
    until(lambda: network.runs)
    widget.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    go.set()
    until(lambda: not QThreadPool.globalInstance().activeThreadCount())
    QApplication.processEvents()  # The run's last signal.
    viewer.add_image(np.ones((8, 8)))
    assert len(viewer.layers) == 2 and network.runs < 500
