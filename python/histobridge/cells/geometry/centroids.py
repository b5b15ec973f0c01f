"""Centroids and bounding boxes of outlines."""

import numpy as np

from histobridge.cells.geometry.outlines import MAX_WIDTH_UM, Outlines
from histobridge.cells.geometry.rings import compute_area_and_centroid
from histobridge.cells.jit import jit
from histobridge.core.arrays import Array
from histobridge.slides import Slide


def locate_outlines(outlines: Outlines) -> tuple[Array, Array]:
    """Return the centroids and the boxes (left, top, right, bottom) in pixels; NaN for a missing outline."""
    chunks = (_compute_centroids_and_boxes(*chunk.to_flat_arrays()) for chunk in outlines.iterate_chunks())
    locations = np.concatenate([np.empty((0, 6)), *chunks])
    return locations[:, :2].copy(), locations[:, 2:].astype(np.float32)


def locate_measurable(outlines: Outlines, slide: Slide) -> tuple[Array, Array]:
    """As `locate_outlines`, and also NaN for an outline centered outside `slide` or wider than `MAX_WIDTH_UM`."""
    xy, boxes = locate_outlines(outlines)
    is_cell_sized = ((boxes[:, 2:] - boxes[:, :2]) * slide.pixel_size.xy_um <= MAX_WIDTH_UM).all(1)
    is_measurable = is_cell_sized & ((xy >= 0) & (xy <= (slide.width, slide.height))).all(1)
    xy[~is_measurable] = boxes[~is_measurable] = np.nan
    return xy, boxes


@jit
def _compute_centroids_and_boxes(vertices: Array, rings: Array, polygons: Array, cells: Array) -> Array:
    locations = np.full((len(cells) - 1, 6), np.nan)
    for cell in range(len(cells) - 1):
        total_area = sum_x = sum_y = 0.0
        for polygon in range(cells[cell], cells[cell + 1]):
            for ring in range(polygons[polygon], polygons[polygon + 1]):
                area, x, y = compute_area_and_centroid(vertices[rings[ring] : rings[ring + 1]])
                area = abs(area) if ring == polygons[polygon] else -abs(area)
                total_area, sum_x, sum_y = total_area + area, sum_x + area * x, sum_y + area * y
        if total_area > 0:
            cell_vertices = vertices[rings[polygons[cells[cell]]] : rings[polygons[cells[cell + 1]]]]
            locations[cell, 0], locations[cell, 1] = sum_x / total_area, sum_y / total_area
            for axis in range(2):
                locations[cell, 2 + axis] = cell_vertices[:, axis].min()
                locations[cell, 4 + axis] = cell_vertices[:, axis].max()
    return locations
