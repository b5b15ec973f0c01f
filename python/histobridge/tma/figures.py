"""Images of a slide with its cores' outlines and names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from histobridge.core.arrays import Array, Rgb

if TYPE_CHECKING:
    from histobridge.tma.grid import TmaGrid

PRESENT_COLOR, MISSING_COLOR = (0, 110, 70), (215, 60, 30)
_STRAY_COLOR, _ROW_COLOR = (40, 70, 200), (150, 170, 220)
_MIN_CORE_PX = 56


def draw_grid_image(grid: TmaGrid) -> Rgb:
    """Return the overview of `grid` with its rows, cores, names and strays."""
    zoom = min(max(1, _MIN_CORE_PX * grid.overview_downsample / grid.spots[0].diameter), 3)
    image = np.asarray(cv2.resize(grid.overview, None, fx=zoom, fy=zoom), np.uint8)
    scale = zoom / grid.overview_downsample
    centers = [(round(spot.x * scale), round(spot.y * scale)) for spot in grid.spots]
    radius_px = round(grid.spots[0].diameter * scale / 2)
    for index, (spot, center) in enumerate(zip(grid.spots, centers, strict=True)):
        if spot.column:
            cv2.line(image, centers[index - 1], center, _ROW_COLOR, 1, cv2.LINE_AA)
        color, thickness_px = (MISSING_COLOR, 1) if spot.is_missing else (PRESENT_COLOR, 2)
        cv2.circle(image, center, radius_px, color, thickness_px, cv2.LINE_AA)
    for x, y in grid.summary.strays:
        center = (round(x * scale), round(y * scale))
        cv2.drawMarker(image, center, _STRAY_COLOR, cv2.MARKER_TILTED_CROSS, 2 * radius_px, 2)
    for spot, center in zip(grid.spots, centers, strict=True):
        draw_core_name(image, spot.name, center, radius_px, is_missing=spot.is_missing)
    return image


def draw_core_name(image: Array, name: str, center: Sequence[int], radius_px: float, *, is_missing: bool) -> None:
    """Draw `name` on a white box at `center`, in a size that fits a core of `radius_px`."""
    (x, y), font = center, (cv2.FONT_HERSHEY_SIMPLEX, min(radius_px / 55, 1.2))
    (width, height), _ = cv2.getTextSize(name, *font, 1)
    cv2.rectangle(image, (x - width // 2, y - height // 2 - 1), (x + width // 2, y + height // 2 + 1), (255,) * 3, -1)
    color = MISSING_COLOR if is_missing else (0, 0, 0)
    cv2.putText(image, name, (x - width // 2, y + height // 2), *font, color, 1, cv2.LINE_AA)
