"""Edges of polygons, and repair of invalid polygons."""

from itertools import accumulate

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histobridge.core.arrays import Array
from histobridge.core.errors import HistoBridgeError

MAX_CROSSINGS = 20_000
_SAMPLED_EDGE_COUNT = 5000


def get_edges(geometry: BaseGeometry) -> tuple[Array, Array]:
    """Return the start and end points of the edges of all rings of `geometry`."""
    vertices, ring_indices = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(geometry)), return_index=True)
    is_edge = ring_indices[1:] == ring_indices[:-1]
    return vertices[:-1][is_edge], vertices[1:][is_edge]


def make_valid_area(geometry: BaseGeometry, name: str = "The image") -> BaseGeometry:
    """Return the valid polygonal area of `geometry`, which may self-intersect. `name` is its source, for errors."""
    if geometry.geom_type in ("Polygon", "MultiPolygon") and geometry.is_valid:
        return geometry
    if _has_too_many_crossings(geometry):
        raise HistoBridgeError(
            f"{name} has an outline that crosses itself over {MAX_CROSSINGS:,} times; draw it again."
        )
    parts = shapely.get_parts(shapely.make_valid(geometry, method="structure", keep_collapsed=False))
    return shapely.union_all(parts[shapely.area(parts) > 0])


def _has_too_many_crossings(geometry: BaseGeometry) -> bool:
    """Estimate from a sample of edges. Repair takes time and memory quadratic in the number of edges."""
    starts, ends = get_edges(geometry)
    if len(starts) ** 2 <= 2 * MAX_CROSSINGS:
        return False
    edges = np.asarray(shapely.linestrings(np.stack([starts, ends], 1)))
    tree, step = shapely.STRtree(edges), 1 + len(edges) // _SAMPLED_EDGE_COUNT
    crossing_counts = accumulate(len(tree.query(edge, "crosses")) * step / 2 for edge in edges[::step])
    return any(count > MAX_CROSSINGS for count in crossing_counts)
