"""Cell boundaries by the rules of QuPath's StarDist extension.

A cell is its simplified nucleus, dilated by a distance, clipped to its scaled convex hull, and clipped to the Voronoi
regions of its sites. The sites of a nucleus are points along its outline, inset by a pixel.
"""

import math

import numpy as np

from histobridge.cells.geometry.rings import (
    append_closed_ring,
    clip_ring,
    compute_area_and_centroid,
    compute_convex_hull,
    compute_distance,
    compute_signed_distance,
    copy_vertex,
    normalize_ring,
    simplify_ring,
)
from histobridge.cells.jit import jit
from histobridge.core.arrays import Array

# QuPath's constants. They are in image pixels, independent of the pixel size.
SIMPLIFY_PX, _FINAL_SIMPLIFY_PX, _SITE_INSET_PX, _SITE_SPACING_PX = 1.4, 1.0, 1.0, 2.0
_ARC_STEP = math.pi / 16
_OUTER, _INNER = 1.0, 0.0  # edge tags: on the cell's outline, or between two sites of one nucleus


@jit
def expand_rings(
    vertices: Array, starts: Array, targets: Array, expansion_px: float, scale: float, width: float, height: float
) -> tuple[Array, Array, Array, Array]:
    """Return the vertices and ring starts of the simplified nuclei, then of the cells, for the indices `targets`."""
    nuclei, sites, boxes = [], [], np.empty((len(starts) - 1, 4))
    for index in range(len(starts) - 1):
        nuclei.append(simplify_ring(normalize_ring(vertices[starts[index] : starts[index + 1] - 1]), SIMPLIFY_PX))
        sites.append(_place_sites(nuclei[index]))
        boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3] = _compute_bounds(sites[index])

    nucleus_vertices, cell_vertices = np.empty((0, 2)), np.empty((0, 2))
    nucleus_starts, cell_starts = np.zeros(len(targets) + 1, np.int64), np.zeros(len(targets) + 1, np.int64)
    neighbor_sites = np.empty((sum([len(nucleus_sites) for nucleus_sites in sites]), 2))
    for position, index in enumerate(targets):
        cell = _expand_isolated(nuclei[index], expansion_px, scale, width, height)
        if len(cell) >= 3:
            # No point of the cell is farther than this from its nearest site.
            margin = _compute_max_site_distance(sites[index], cell) + _SITE_SPACING_PX
            left, top, right, bottom = _compute_bounds(cell)
            left, top, right, bottom = left - margin, top - margin, right + margin, bottom + margin
            count = 0
            for other in range(len(boxes)):
                is_disjoint = (boxes[other, 0] > right) | (boxes[other, 1] > bottom) | (other == index)
                if not is_disjoint | (boxes[other, 2] < left) | (boxes[other, 3] < top):
                    other_sites = sites[other]
                    for site in range(len(other_sites)):
                        if left <= other_sites[site, 0] <= right and top <= other_sites[site, 1] <= bottom:
                            copy_vertex(neighbor_sites, count, other_sites, site)
                            count += 1
            cell = _clip_to_voronoi(cell, sites[index], neighbor_sites[:count]) if count else cell
        cell = simplify_ring(cell, _FINAL_SIMPLIFY_PX) if len(cell) >= 3 else nuclei[index]
        nucleus_vertices, nucleus_starts[position + 1] = append_closed_ring(
            nucleus_vertices, nucleus_starts[position], nuclei[index]
        )
        cell_vertices, cell_starts[position + 1] = append_closed_ring(cell_vertices, cell_starts[position], cell)
    return nucleus_vertices[: nucleus_starts[-1]], nucleus_starts, cell_vertices[: cell_starts[-1]], cell_starts


@jit
def _compute_bounds(points: Array) -> tuple[float, float, float, float]:
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for point in range(len(points)):
        left, right = min(left, points[point, 0]), max(right, points[point, 0])
        top, bottom = min(top, points[point, 1]), max(bottom, points[point, 1])
    return left, top, right, bottom


@jit
def _compute_max_site_distance(sites: Array, ring: Array) -> float:
    """Return the maximum distance to the nearest site, over the ring's vertices and edge midpoints."""
    max_squared = 0.0
    for vertex in range(len(ring)):
        for fraction in (0.0, 0.5):
            x = ring[vertex, 0] + fraction * (ring[vertex - 1, 0] - ring[vertex, 0])
            y = ring[vertex, 1] + fraction * (ring[vertex - 1, 1] - ring[vertex, 1])
            min_squared = np.inf
            for site in range(len(sites)):
                min_squared = min(min_squared, (sites[site, 0] - x) ** 2 + (sites[site, 1] - y) ** 2)
            max_squared = max(max_squared, min_squared)
    return math.sqrt(max_squared)


@jit
def _place_sites(nucleus: Array) -> Array:
    """Return evenly spaced points on the inset outline, or on the outline itself if the nucleus is too thin."""
    count = len(nucleus)
    inward = math.copysign(_SITE_INSET_PX, compute_area_and_centroid(nucleus)[0])
    inset = np.empty((count, 2))
    for vertex in range(count):
        before, after = vertex - 1, (vertex + 1) % count
        lengths = compute_distance(nucleus, before, vertex), compute_distance(nucleus, vertex, after)
        in_x = (nucleus[vertex, 0] - nucleus[before, 0]) / lengths[0]
        in_y = (nucleus[vertex, 1] - nucleus[before, 1]) / lengths[0]
        out_x = (nucleus[after, 0] - nucleus[vertex, 0]) / lengths[1]
        out_y = (nucleus[after, 1] - nucleus[vertex, 1]) / lengths[1]
        # Inset edges meet in a point at a convex vertex, and in an arc at a concave one.
        miter = max(1 + in_x * out_x + in_y * out_y, 0.05)
        step = inward / (miter if (in_x * out_y - in_y * out_x) * inward > 0 else math.sqrt(2 * miter))
        inset[vertex, 0] = nucleus[vertex, 0] - (in_y + out_y) * step
        inset[vertex, 1] = nucleus[vertex, 1] + (in_x + out_x) * step
    sites = _sample_ring(inset, nucleus, 0.7 * _SITE_INSET_PX)
    return sites if len(sites) else _sample_ring(nucleus, nucleus, -np.inf)


@jit
def _sample_ring(ring: Array, nucleus: Array, min_depth_px: float) -> Array:
    steps = np.zeros(len(ring), np.int64)
    for vertex in range(len(ring)):
        length = compute_distance(ring, vertex - 1, vertex)
        steps[vertex] = math.ceil(length / _SITE_SPACING_PX - 1e-9) if length > 0 else 0
    sites, count = np.empty((steps.sum(), 2)), 0
    for vertex in range(len(ring)):
        for step in range(steps[vertex]):
            for axis in range(2):
                delta = ring[vertex, axis] - ring[vertex - 1, axis]
                sites[count, axis] = ring[vertex - 1, axis] + delta * step / steps[vertex]
            is_distinct = (
                count == 0 or min(compute_distance(sites, count, count - 1), compute_distance(sites, count, 0)) > 0.99
            )
            if is_distinct and compute_signed_distance(nucleus, sites[count, 0], sites[count, 1]) >= min_depth_px:
                count += 1
    return sites[:count]


@jit
def _expand_isolated(nucleus: Array, expansion_px: float, scale: float, width: float, height: float) -> Array:
    """Return the convex cell that `nucleus` would have without neighbors."""
    hull = compute_convex_hull(nucleus)
    if len(hull) < 3:
        return hull
    _, center_x, center_y = compute_area_and_centroid(hull)
    ring, count, radius = np.empty((6 * len(hull) + 96, 3)), len(hull), 0.0
    for vertex in range(count):
        x, y = hull[vertex, 0] - center_x, hull[vertex, 1] - center_y
        ring[vertex, 0], ring[vertex, 1] = center_x + scale * x, center_y + scale * y
        radius = max(radius, math.sqrt(x**2 + y**2))
    if (scale - 1) * radius > expansion_px:
        for vertex in range(len(hull)):
            x, y = hull[vertex - 1, 0], hull[vertex - 1, 1]
            first = math.atan2(hull[vertex - 2, 0] - x, y - hull[vertex - 2, 1])
            sweep = (math.atan2(x - hull[vertex, 0], hull[vertex, 1] - y) - first) % (2 * math.pi)
            steps = max(1, round(sweep / _ARC_STEP))
            for step in range(steps):
                normal_x, normal_y = math.cos(first + sweep * step / steps), math.sin(first + sweep * step / steps)
                count = clip_ring(ring, count, normal_x, normal_y, x * normal_x + y * normal_y + expansion_px, _OUTER)
    for normal_x, normal_y, offset in ((-1.0, 0.0, 0.0), (0.0, -1.0, 0.0), (1.0, 0.0, width), (0.0, 1.0, height)):
        count = clip_ring(ring, count, normal_x, normal_y, offset, _OUTER)
    return simplify_ring(ring[:count, :2].copy(), SIMPLIFY_PX)


@jit
def _clip_to_voronoi(max_cell: Array, sites: Array, neighbor_sites: Array) -> Array:
    """Return the part of the convex `max_cell` that is nearer to one of `sites` than to any of `neighbor_sites`.

    Each site's Voronoi region is convex. The edges that two of these regions do not share form the outline.
    """
    region = np.empty((2 * (len(max_cell) + len(sites) + len(neighbor_sites)), 3))
    edges, edge_count = np.empty((8 * (len(max_cell) + len(sites) + len(neighbor_sites)), 4)), 0
    is_clipped = False
    for site in range(len(sites)):
        x, y, count = sites[site, 0], sites[site, 1], len(max_cell)
        for vertex in range(count):
            region[vertex, 0], region[vertex, 1] = max_cell[vertex, 0] - x, max_cell[vertex, 1] - y
            region[vertex, 2] = _OUTER
        for step in range(1, len(sites)):
            # Adjacent sites first, since the remaining ones then rarely clip the region.
            other = (site + (step + 1) // 2 * (1 if step % 2 else -1)) % len(sites)
            dx, dy = sites[other, 0] - x, sites[other, 1] - y
            count = clip_ring(region, count, dx, dy, (dx**2 + dy**2) / 2, _INNER)
        radius_squared = 0.0
        for vertex in range(count):
            radius_squared = max(radius_squared, region[vertex, 0] ** 2 + region[vertex, 1] ** 2)
        for neighbor in range(len(neighbor_sites)):
            dx, dy = neighbor_sites[neighbor, 0] - x, neighbor_sites[neighbor, 1] - y
            if dx**2 + dy**2 < 4 * radius_squared:
                is_clipped = True
                count = clip_ring(region, count, dx, dy, (dx**2 + dy**2) / 2, _OUTER)
        for vertex in range(count):
            next_vertex = (vertex + 1) % count
            is_outer = region[vertex, 2] == _OUTER
            if is_outer and compute_distance(region, vertex, next_vertex) > 1e-6 and edge_count < len(edges):
                edges[edge_count, 0], edges[edge_count, 1] = region[vertex, 0] + x, region[vertex, 1] + y
                edges[edge_count, 2], edges[edge_count, 3] = region[next_vertex, 0] + x, region[next_vertex, 1] + y
                edge_count += 1
    return _assemble_largest_ring(edges[:edge_count]) if is_clipped else max_cell


@jit
def _assemble_largest_ring(edges: Array) -> Array:
    """Chain `edges` into rings, and return the largest. Only overlapping nuclei give more than one ring."""
    ring, used = np.empty((len(edges), 2)), np.zeros(len(edges), np.bool_)
    largest, largest_area = ring[:0], 0.0
    for first in range(len(edges)):
        edge, count = first, 0
        while not used[edge]:
            used[edge] = True
            copy_vertex(ring, count, edges, edge)
            count += 1
            x, y, min_squared = edges[edge, 2], edges[edge, 3], np.inf
            for other in range(len(edges)):
                squared = (edges[other, 0] - x) ** 2 + (edges[other, 1] - y) ** 2
                if squared < min_squared and (other == first or not used[other]):
                    edge, min_squared = other, squared
        if count >= 3 and compute_area_and_centroid(ring[:count])[0] > largest_area:
            largest, largest_area = ring[:count].copy(), compute_area_and_centroid(ring[:count])[0]
    # Simplification keeps the first vertex, so start at an extreme one: that of minimum y.
    top = np.argmin(largest[:, 1]) if len(largest) else 0
    return np.concatenate((largest[top:], largest[:top]))
