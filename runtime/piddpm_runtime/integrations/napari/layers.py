"""What a layer says about its image, what is visible of it, and where a result belongs."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from piddpm_runtime.errors import InputError
from piddpm_runtime.integrations.napari.fields import LABELS
from piddpm_runtime.io.readers import open_image, values
from piddpm_runtime.io.readers.stored import SQUARE_TOLERANCE
from piddpm_runtime.io.scene import Channel, Instrument, Scene
from piddpm_runtime.optics.given import FLAGS

MODALITIES: dict[str, Instrument] = {"widefield": "widefield", "confocal": "confocal"}
LETTERS = {"t": "T", "time": "T", "c": "C", "channel": "C", "z": "Z"}


def pixels_of(layer: Any) -> Any:
    """A layer's array at full size."""
    return layer.data[0] if layer.multiscale else layer.data


def scene_of(layer: Any) -> Scene:
    """With an axis for each of the layer's. Its scale and metadata beat its file, for the user may have set them."""
    if layer.rgb:
        raise InputError("This layer is RGB. Right-click it, choose Split RGB, and restore each colour.")
    pixels = pixels_of(layer)
    scene = _from_file(layer, pixels) or Scene(pixels, "Q" * (layer.ndim - 2) + "YX", (Channel(),))
    lengths = [values.micrometres(abs(step), str(unit)) for step, unit in zip(layer.scale, layer.units, strict=True)]
    if not lengths[-1] and not scene.pixel_um and abs(layer.scale[-1]) < 1:  # Without units, µm are the custom.
        lengths = [abs(step) if step != 1 else None for step in layer.scale]
    if lengths[-1] and abs(abs(layer.scale[-2] / layer.scale[-1]) - 1) > SQUARE_TOLERANCE:
        raise InputError("This layer's pixels are not square. Resample it, or correct its scale.")

    axes = scene.axes
    for place, (label, unit) in enumerate(zip(layer.axis_labels[:-2], layer.units, strict=False)):
        by_unit = "Z" if values.micrometres(1, str(unit)) else "T" if values.seconds(1, str(unit)) else "Q"
        letter = LETTERS.get(label.lower(), by_unit if axes[place] == "Q" else "Q")
        # Units that were set for all axes at once say nothing about an axis that was given no step.
        if letter not in "Q" + axes and (label.lower() in LETTERS or layer.scale[place] != 1):
            axes = axes[:place] + letter + axes[place + 1 :]
    count = pixels.shape[axes.index("C")] if "C" in axes else 1
    channels = scene.channels if len(scene.channels) == count else (_shared(scene.channels),) * count
    # Only what the widget shows is taken: another plugin's "offset" or "depth" may mean anything.
    fields = {name: FLAGS[name].field for name in LABELS if name in FLAGS}
    stated = {field: layer.metadata.get(field, layer.metadata.get(name)) for name, field in fields.items()}
    instrument = MODALITIES.get(str(stated.pop("modality")).lower())
    stated = values.optics(**stated)
    depth = axes.find("Z") if "Z" in axes else axes.rfind("Q")
    return replace(
        scene,
        axes=axes,
        pixel_um=stated.pop("pixel_um", None) or values.possible("pixel_um", lengths[-1]) or scene.pixel_um,
        z_step_um=stated.pop("z_step_um", None)
        or values.possible("z_step_um", depth >= 0 and layer.scale[depth] != 1 and lengths[depth])
        or scene.z_step_um,
        channels=tuple(replace(c, instrument=instrument or c.instrument, optics=c.optics | stated) for c in channels),
    )


def visible(layer: Any, viewer: Any) -> tuple[slice, ...]:
    """The pixels on the canvas: one step of each axis that has a slider, and a span of the others.

    `layer.corner_pixels` would not do: for a pyramid it is whatever has been loaded.
    """
    dims, camera = viewer.dims, viewer.scene.camera
    spans = [(place, place) for place in dims.point]
    halves = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    for axis, centre, half in zip(dims.displayed[::-1], camera.center[::-1], [*halves[::-1], 0], strict=False):
        spans[axis] = (centre - half, centre + half) if dims.ndisplay == 2 else dims.range[axis][:2]
    # The world has the units of one of its layers, which may not be this one.
    units = viewer.layers.extent.units or layer.units
    factors = [(1 * world).to(own).magnitude for world, own in zip(units[-layer.ndim :], layer.units, strict=True)]
    corners = np.round([layer.world_to_data(np.multiply(point, factors)) for point in product(*spans[-layer.ndim :])])
    return tuple(
        slice(start := int(np.clip(low, 0, length - 1)), int(np.clip(high + 1, start + 1, length)))
        for low, high, length in zip(corners.min(0), corners.max(0), pixels_of(layer).shape, strict=True)
    )


def placement(layer: Any, region: tuple[slice, ...], upscale: int) -> dict[str, Any]:
    """The keywords that lay the result for `region` exactly over `layer`."""
    from napari.utils.transforms import CompositeAffine

    factors = np.array([*[1] * (layer.ndim - 2), upscale, upscale])
    # napari places pixels by their centres, and a finer pixel's centre lies nearer to the corner.
    first = np.array([side.start for side in region]) + (1 / factors - 1) / 2
    turned = {"rotate": layer.rotate, "shear": layer.shear}
    return {
        "scale": layer.scale / factors,
        "translate": CompositeAffine(layer.scale, layer.translate, **turned)(first),
        "affine": layer.affine.affine_matrix,
        "units": layer.units,
        "axis_labels": layer.axis_labels,
        **turned,
    }


def _from_file(layer: Any, pixels: Any) -> Scene | None:
    """The file's description, if it plainly is of this layer or of the channels that it was split from."""
    if not layer.source.path:
        return None
    with suppress(InputError, OSError), open_image(Path(layer.source.path)) as scenes:
        fitting = [fitted for scene in scenes if (fitted := _fitted(scene, layer.name, pixels))]
        if fitting and all(_optics(scene) == _optics(fitting[0]) for scene in fitting):
            return fitting[0]
    return None


def _fitted(scene: Scene, name: str, pixels: Any) -> Scene | None:
    shape, axes, channels = [n for n in pixels.shape[:-2] if n > 1], scene.axes[:-2], scene.channels
    if len(shape) < len(axes):
        named = [channel for channel in channels if channel.name and channel.name in name]
        axes, channels = axes.replace("C", ""), (named[0] if len(named) == 1 else _shared(channels),)
    stored = [n for axis, n in zip(scene.axes, scene.pixels.shape, strict=True) if axis in axes]
    if stored != shape or tuple(scene.pixels.shape[-2:]) != tuple(pixels.shape[-2:]):
        return None
    letters = iter(axes)
    axes = "".join(next(letters) if n > 1 else "Q" for n in pixels.shape[:-2]) + "YX"
    return replace(scene, pixels=pixels, axes=axes, channels=channels)


def _optics(scene: Scene) -> tuple:
    return scene.axes, scene.pixel_um, scene.z_step_um, scene.channels


def _shared(channels: tuple[Channel, ...]) -> Channel:
    """What is true of each of them."""
    agreed = {name: values.agreed(c.optics.get(name) for c in channels) for name in channels[0].optics}
    return Channel(instrument=values.agreed(c.instrument for c in channels), optics=values.optics(**agreed))
