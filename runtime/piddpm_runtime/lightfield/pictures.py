"""Pictures to look at: the fitted grid, and a volume from above with depth as colour."""

import numpy as np
from PIL import Image, ImageDraw

from piddpm_runtime.lightfield.grid import Grid
from piddpm_runtime.pictures import grey

LEAST_SIDE = 600  # Smaller pictures are enlarged.
BAR = 36  # The height of the colour bar with its labels.
BLUE = 170  # Of 255 hues, where 0 is red.


def grid_picture(image: np.ndarray, grid: Grid) -> Image.Image:
    """The image, with a red dot on the centre of each lenslet."""
    zoom, shown = max(round(24 / grid.pitch), 1), np.sqrt(np.maximum(image - np.quantile(image, 0.001), 0))
    picture = grey(shown, 0, np.quantile(shown, 0.998)).convert("RGB")
    picture = picture.resize((zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST)
    draw = ImageDraw.Draw(picture)
    for y, x in ((grid.places(1).reshape(2, -1).T + 0.5) * zoom - 0.5).round():
        draw.ellipse((x - 2, y - 2, x + 2, y + 2), "red")
    return picture


def depth_picture(volume: np.ndarray, depths_um: np.ndarray) -> Image.Image:
    """The maximum projection, from blue for the first slice to red for the last."""
    peaks = volume.max(axis=0)
    shares = (volume / np.where(peaks > 0, peaks, 1)).clip(0) ** 8  # Nearly the brightest slice, without steps.
    hues = np.tensordot(np.linspace(BLUE, 0, len(volume)), shares, 1) / np.maximum(shares.sum(axis=0), 1)
    top = _coloured(hues, grey(peaks, 0, max(np.quantile(peaks, 0.999), peaks.max() / 3)))
    zoom = -(-LEAST_SIDE // max(top.size))
    top = top.resize((zoom * top.width, zoom * top.height), Image.Resampling.BICUBIC)
    picture = Image.new("RGB", (width := max(top.width, 200), top.height + BAR))
    picture.paste(top)
    picture.paste(
        _coloured(np.tile(np.linspace(BLUE, 0, width), (10, 1)), Image.new("L", (width, 10), 255)), (0, top.height + 4)
    )
    for depth, x, anchor in ((depths_um[0], 3, "ld"), (depths_um[-1], width - 3, "rd")):
        ImageDraw.Draw(picture).text((x, picture.height - 2), f"{depth:g} um", "white", anchor=anchor, font_size=15)
    return picture


def _coloured(hues: np.ndarray, brightness: Image.Image) -> Image.Image:
    return Image.merge("HSV", [grey(hues, 0, 255), Image.new("L", brightness.size, 230), brightness]).convert("RGB")
