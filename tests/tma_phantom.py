"""A TMA of real pixels: 2 rows of 3 cores cut from the demo image, of which B-2 is missing."""

import numpy as np
import shapely
from PIL import Image

from phantoms import load_demo_pixels

RADIUS_PX, PITCH_PX = 350, 900
CENTERS_PX = {
    f"{'AB'[row]}-{column + 1}": ((column + 0.5) * PITCH_PX, (row + 0.5) * PITCH_PX) for row, column in np.ndindex(2, 3)
}
PRESENT_CORES = [name for name in CENTERS_PX if name != "B-2"]


def save_tma(path):
    """Save the TMA, with pixels of 0.5 µm. Each core shows another part of the image, so their densities differ."""
    source = np.pad(load_demo_pixels(), ((100, 100), (100, 100), (0, 0)), "reflect")
    pixels = np.full((2 * PITCH_PX, 3 * PITCH_PX, 3), 243, np.uint8)
    disc_mask = np.hypot(*np.ogrid[-RADIUS_PX:RADIUS_PX, -RADIUS_PX:RADIUS_PX]) < RADIUS_PX
    for index, name in enumerate(PRESENT_CORES):
        left, top = (int(center) - RADIUS_PX for center in CENTERS_PX[name])
        crop = source[60 * index :, 60 * (4 - index) :][: 2 * RADIUS_PX, : 2 * RADIUS_PX]
        pixels[top : top + 2 * RADIUS_PX, left : left + 2 * RADIUS_PX][disc_mask] = crop[disc_mask]
    Image.fromarray(pixels).save(path, compress_level=1)
    return path


def create_core_feature(name, /, **properties):
    outline = shapely.Point(CENTERS_PX[name]).buffer(RADIUS_PX + 20)
    return {"type": "Feature", "geometry": shapely.geometry.mapping(outline), "properties": properties}
