"""QuPath's five shape measurements."""

import math

import numpy as np

from histobridge.cells.geometry.outlines import Outlines
from histobridge.cells.geometry.rings import (
    compute_area_and_centroid,
    compute_convex_hull,
    compute_distance,
    cross_product,
)
from histobridge.cells.jit import jit
from histobridge.core.arrays import Array
from histobridge.slides import PixelSize


def measure_shapes(outlines: Outlines, pixel_size: PixelSize) -> Array:
    """Return the area, length, circularity, and max and min diameter of each outline, in µm."""
    vertices, *offsets = outlines.to_flat_arrays()
    return _measure_polygons(vertices * pixel_size.xy_um, *offsets)


@jit
def _measure_polygons(vertices: Array, rings: Array, polygons: Array, cells: Array) -> Array:
    """Circularity ignores holes, and is NaN for a multipolygon."""
    shapes = np.full((len(cells) - 1, 5), np.nan)
    for cell in range(len(cells) - 1):
        total_area = total_length = 0.0
        for polygon in range(cells[cell], cells[cell + 1]):
            for ring in range(polygons[polygon], polygons[polygon + 1]):
                area, length = abs(compute_area_and_centroid(vertices[rings[ring] : rings[ring + 1]])[0]), 0.0
                for vertex in range(rings[ring], rings[ring + 1] - 1):
                    length += compute_distance(vertices, vertex, vertex + 1)
                total_area += area if ring == polygons[polygon] else -area
                total_length += length
                if ring == polygons[polygon] and cells[cell + 1] - cells[cell] == 1:
                    shapes[cell, 2] = 4 * math.pi * area / length**2
        if total_area > 0:
            hull = compute_convex_hull(vertices[rings[polygons[cells[cell]]] : rings[polygons[cells[cell + 1]]]])
            shapes[cell, 0], shapes[cell, 1] = total_area, total_length
            shapes[cell, 3], shapes[cell, 4] = _compute_enclosing_diameter(hull), _compute_min_width(hull)
    return shapes


@jit
def _compute_min_width(hull: Array) -> float:
    min_width = np.inf
    for edge in range(len(hull)):
        max_height = 0.0
        for vertex in range(len(hull)):
            max_height = max(max_height, cross_product(hull, edge - 1, edge, vertex))
        min_width = min(min_width, max_height / compute_distance(hull, edge - 1, edge))
    return min_width


@jit
def _compute_enclosing_diameter(hull: Array) -> float:
    """Return the diameter of the smallest enclosing circle, QuPath's "Max diameter", by Chrystal's algorithm."""
    first, second = 0, 1
    for _ in range(len(hull) ** 2):
        chord, apex, max_cosine = compute_distance(hull, first, second), first, 0.0
        for vertex in range(len(hull)):
            if vertex not in (first, second):
                first_side, second_side = compute_distance(hull, vertex, first), compute_distance(hull, vertex, second)
                cosine = (first_side**2 + second_side**2 - chord**2) / (2 * first_side * second_side)
                if cosine > max_cosine:
                    apex, max_cosine = vertex, cosine
        if apex == first:
            return chord
        first_side, second_side = compute_distance(hull, apex, first), compute_distance(hull, apex, second)
        if second_side**2 > first_side**2 + chord**2 + 1e-9:
            first = apex
        elif first_side**2 > second_side**2 + chord**2 + 1e-9:
            second = apex
        else:
            return chord / math.sqrt(1 - max_cosine**2)
    return np.nan
