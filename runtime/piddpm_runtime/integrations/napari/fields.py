"""The widget's optics as text, in the command line's own syntax."""

import re
from dataclasses import replace

from piddpm_runtime.io.optics import stated_optics
from piddpm_runtime.io.scene import Scene
from piddpm_runtime.optics.given import FLAGS, Given, given_optics

LABELS = {
    "axes": "Axes",
    "na": "NA",
    "emission": "Emission (nm)",
    "pixel-size": "Pixel size (µm)",
    "z-step": "Z step (µm)",
    "modality": "Modality",
    "excitation": "Excitation (nm)",
    "pinhole": "Pinhole (AU)",
    "immersion-index": "Immersion index",
}

Texts = dict[str, str]  # By the flag's name.


def texts_of(scene: Scene) -> Texts:
    """An axis whose meaning is not known is a question mark."""
    channels = [optics.values for optics in stated_optics(scene, {})]
    axes = scene.axes if scene.z_step_um else scene.axes.replace("Z", "Q")
    lengths = zip(axes[:-2], scene.pixels.shape, strict=False)
    texts = {"axes": "".join(axis for axis, length in lengths if length > 1).replace("Q", "?") + "YX"}
    for name in LABELS.keys() - texts.keys():
        found = [channel.get(FLAGS[name].field) for channel in channels]
        shown = ["?" if value is None else value if isinstance(value, str) else f"{value:.6g}" for value in found]
        texts[name] = ", ".join(shown if len(set(shown)) > 1 else set(shown) - {"?"})
    return texts


def edited(scene: Scene, texts: Texts) -> tuple[Scene, Given, str | None]:
    """The scene without what the user has cleared, the optics that they have typed, and their axes."""
    filled = texts_of(scene)
    changed = {name: text.strip() for name, text in texts.items() if text.strip() != filled[name]}
    axes = changed.pop("axes", None) or None
    cleared = {FLAGS[name].field for name, text in changed.items() if not text}
    channels = tuple(
        replace(
            channel,
            instrument=None if "modality" in cleared else channel.instrument,
            optics={name: value for name, value in channel.optics.items() if name not in cleared},
        )
        for channel in scene.channels
    )
    scene = replace(
        scene,
        channels=channels,
        pixel_um=None if "pixel_um" in cleared else scene.pixel_um,
        z_step_um=None if "z_step_um" in cleared else scene.z_step_um,
    )
    return scene, given_optics({name: text for name, text in changed.items() if text}), axes


def without_flags(message: str) -> str:
    """A message for the widget, with each flag replaced by its field's label.

    >>> without_flags("Give --na, --pixel-size.")
    'Give NA, Pixel size (µm).'
    """
    return re.sub(r"--([a-z]+(?:-[a-z]+)*)", lambda flag: LABELS.get(flag[1], flag[0]), message)
