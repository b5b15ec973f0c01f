"""Compiled geometry of small open rings, each an array of vertices. GEOS calls would dominate the run time."""

import math

import numpy as np

from histobridge.cells.jit import jit
from histobridge.core.arrays import Array


@jit
def cross_product(ring: Array, first: int, second: int, third: int) -> float:
    """Return twice the signed area of the triangle of three vertices."""
    x, y = ring[first, 0], ring[first, 1]
    return float((ring[second, 0] - x) * (ring[third, 1] - y) - (ring[second, 1] - y) * (ring[third, 0] - x))


@jit
def compute_distance(ring: Array, first: int, second: int) -> float:
    return math.sqrt((ring[first, 0] - ring[second, 0]) ** 2 + (ring[first, 1] - ring[second, 1]) ** 2)


@jit
def copy_vertex(target: Array, index: int, source: Array, source_index: int) -> None:
    """Slice assignment is several times slower to run and to compile."""
    target[index, 0], target[index, 1] = source[source_index, 0], source[source_index, 1]


@jit
def compute_area_and_centroid(ring: Array) -> tuple[float, float, float]:
    """Return the signed area, x and y. The area is positive if the ring turns from the x axis to the y axis."""
    double_area = x = y = 0.0
    for vertex in range(1, len(ring) - 1):
        weight = cross_product(ring, 0, vertex, vertex + 1)
        double_area += weight
        x += weight * (ring[0, 0] + ring[vertex, 0] + ring[vertex + 1, 0])
        y += weight * (ring[0, 1] + ring[vertex, 1] + ring[vertex + 1, 1])
    return double_area / 2, x / (3 * double_area), y / (3 * double_area)


@jit
def compute_convex_hull(points: Array) -> Array:
    """Return the hull with positive area, by gift wrapping from the vertex of minimum y."""
    first = 0
    for point in range(len(points)):
        if (points[point, 1], points[point, 0]) < (points[first, 1], points[first, 0]):
            first = point
    hull, count, current = np.empty((len(points), 2)), 0, first
    while count < len(points):
        copy_vertex(hull, count, points, current)
        count += 1
        best = current
        for point in range(len(points)):
            side = cross_product(points, current, best, point)
            if side < -1e-7 or (
                side <= 1e-7 and compute_distance(points, current, point) > compute_distance(points, current, best)
            ):
                best = point
        current = best
        if compute_distance(points, current, first) == 0:
            break
    return hull[:count]


@jit
def normalize_ring(ring: Array) -> Array:
    """Return the ring as QuPath passes it to JTS: from the vertex of minimum x, with negative area."""
    first, step = 0, -1 if compute_area_and_centroid(ring)[0] > 0 else 1
    for vertex in range(len(ring)):
        if (ring[vertex, 0], ring[vertex, 1]) < (ring[first, 0], ring[first, 1]):
            first = vertex
    normalized = np.empty(ring.shape)
    for vertex in range(len(ring)):
        copy_vertex(normalized, vertex, ring, (first + step * vertex) % len(ring))
    return normalized


@jit
def simplify_ring(ring: Array, tolerance_px: float) -> Array:
    """Apply Visvalingam–Whyatt simplification as in JTS, which keeps the first vertex.

    A ring that would collapse is returned unchanged.
    """
    kept, count = ring.copy(), len(ring)
    areas = np.empty(count)
    for vertex in range(1, count):
        areas[vertex] = abs(cross_product(kept, vertex - 1, vertex, (vertex + 1) % count)) / 2
    while count >= 3:
        smallest = 1
        for vertex in range(2, count):
            if areas[vertex] < areas[smallest]:
                smallest = vertex
        if areas[smallest] >= tolerance_px**2:
            return kept[:count]
        count -= 1
        for vertex in range(smallest, count):
            copy_vertex(kept, vertex, kept, vertex + 1)
            areas[vertex] = areas[vertex + 1]
        for vertex in range(max(smallest - 1, 1), min(smallest + 1, count)):
            areas[vertex] = abs(cross_product(kept, vertex - 1, vertex, (vertex + 1) % count)) / 2
    return ring


@jit
def clip_ring(ring: Array, count: int, normal_x: float, normal_y: float, offset: float, tag: float) -> int:
    """Clip a convex ring of `count` vertices in place to normal · point <= `offset`. Return the new vertex count.

    The third column tags the edge that starts at each vertex, and the new edge gets `tag`. The second half of `ring`
    is scratch space.
    """
    is_clipped = False
    for vertex in range(count):
        is_clipped |= ring[vertex, 0] * normal_x + ring[vertex, 1] * normal_y > offset + 1e-9
    scratch_start = len(ring) // 2
    if not is_clipped:
        return count
    end = scratch_start
    for vertex in range(count):
        next_vertex = vertex + 1 if vertex + 1 < count else 0
        start_distance = ring[vertex, 0] * normal_x + ring[vertex, 1] * normal_y - offset
        end_distance = ring[next_vertex, 0] * normal_x + ring[next_vertex, 1] * normal_y - offset
        if start_distance <= 0 and end < len(ring):
            ring[end, 0], ring[end, 1], ring[end, 2] = ring[vertex, 0], ring[vertex, 1], ring[vertex, 2]
            end += 1
        if (start_distance <= 0) != (end_distance <= 0) and end < len(ring):
            fraction = start_distance / (start_distance - end_distance)
            ring[end, 0] = ring[vertex, 0] + fraction * (ring[next_vertex, 0] - ring[vertex, 0])
            ring[end, 1] = ring[vertex, 1] + fraction * (ring[next_vertex, 1] - ring[vertex, 1])
            ring[end, 2] = tag if start_distance <= 0 else ring[vertex, 2]
            end += 1
    for vertex in range(end - scratch_start):
        for column in range(3):
            ring[vertex, column] = ring[scratch_start + vertex, column]
    return end - scratch_start


@jit
def compute_signed_distance(ring: Array, x: float, y: float) -> float:
    """Return the distance from a point to the ring: positive inside, negative outside."""
    min_squared, is_inside = np.inf, False
    for vertex in range(len(ring)):
        start_x, start_y = ring[vertex - 1, 0] - x, ring[vertex - 1, 1] - y
        dx, dy = ring[vertex, 0] - ring[vertex - 1, 0], ring[vertex, 1] - ring[vertex - 1, 1]
        fraction = min(max(-(start_x * dx + start_y * dy) / (dx**2 + dy**2 + 1e-12), 0.0), 1.0)
        min_squared = min(min_squared, (start_x + fraction * dx) ** 2 + (start_y + fraction * dy) ** 2)
        if (start_y > 0) != (ring[vertex, 1] > y) and start_x - start_y * dx / dy > 0:
            is_inside = not is_inside
    return math.sqrt(min_squared) if is_inside else -math.sqrt(min_squared)


@jit
def append_closed_ring(vertices: Array, start: int, ring: Array) -> tuple[Array, int]:
    """Write the closed `ring` at `start` of `vertices`, or of a larger copy. Return that array and the end index."""
    stop = start + len(ring) + 1
    if stop > len(vertices):
        vertices = np.concatenate((vertices, np.empty((stop, 2))))
    for vertex in range(len(ring) + 1):
        copy_vertex(vertices, start + vertex, ring, vertex % len(ring))
    return vertices, stop
