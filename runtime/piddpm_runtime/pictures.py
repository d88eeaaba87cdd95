"""Images as 8-bit pictures to look at."""

import numpy as np
from PIL import Image, ImageDraw

GAP = 4


def grey(plane: np.ndarray, low: float, high: float) -> Image.Image:
    """An 8-bit picture, from black at `low` to white at `high`."""
    return Image.fromarray((np.clip((plane - low) / ((high - low) or 1), 0, 1) * 255).round().astype(np.uint8))


def side_by_side(planes: dict[str, np.ndarray]) -> Image.Image:
    """Titled planes of one shape in a row, all on the grey scale that suits the last."""
    height, width = next(iter(planes.values())).shape
    low, high = np.quantile(list(planes.values())[-1], [0.001, 0.998])
    picture = Image.new("L", (len(planes) * (width + GAP) - GAP, height), 255)
    for place, (title, plane) in enumerate(planes.items()):
        left = place * (width + GAP)
        picture.paste(grey(plane, low, high), (left, 0))
        ImageDraw.Draw(picture).text((left + 6, 4), title, 255, font_size=16, stroke_width=2, stroke_fill=0)
    return picture
