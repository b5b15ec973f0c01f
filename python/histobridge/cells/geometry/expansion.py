"""Expansion of nuclei into cells, block by block."""

from dataclasses import replace

import numpy as np
import shapely

from histobridge.cells.geometry.blocks import BLOCK_UM, BlockIndex
from histobridge.cells.geometry.centroids import locate_measurable, locate_outlines
from histobridge.cells.geometry.outlines import STEPS_PER_PX, OutlinedCells, Outlines
from histobridge.cells.geometry.rings import (
    append_closed_ring,
    compute_area_and_centroid,
    compute_convex_hull,
    compute_signed_distance,
    cross_product,
)
from histobridge.cells.geometry.voronoi import expand_rings
from histobridge.cells.jit import jit
from histobridge.cells.settings import MeasureSettings
from histobridge.core.arrays import Array, Mask
from histobridge.core.progress import Progress
from histobridge.slides import Slide


def expand_nuclei(
    cells: OutlinedCells, slide: Slide, settings: MeasureSettings, progress: Progress, thread_count: int
) -> OutlinedCells:
    """Add a boundary to each nucleus that has none. That nucleus is simplified, and clipped to its boundary."""
    xy, boxes = locate_measurable(cells.nuclei, slide)
    needs_boundary = ~cells.boundaries.is_present & ~np.isnan(xy[:, 0])
    if not needs_boundary.any():
        return cells
    pixel_um = slide.pixel_size.xy_um.mean()
    expansion_px = settings.expansion_um / pixel_um
    max_width_px = np.nanmax(boxes[:, 2:] - boxes[:, :2])
    blocks = BlockIndex(xy, BLOCK_UM / pixel_um, 3 * max_width_px + 2 * expansion_px + 8)

    def expand_block(key: tuple[int, int]) -> tuple[Array, Outlines, Outlines]:
        neighborhood, targets = blocks.get_neighborhood(key)
        targets = targets[needs_boundary[neighborhood[targets]]]
        input_nuclei = cells.nuclei.take(neighborhood)
        vertices, rings, first_rings = input_nuclei.to_rings()
        expanded = expand_rings(
            *_reduce_to_single_rings(vertices, rings, first_rings),
            targets,
            expansion_px,
            float(settings.max_cell_scale),
            float(slide.width),
            float(slide.height),
        )
        nuclei, boundaries = Outlines.from_rings(*expanded[:2]), Outlines.from_rings(*expanded[2:])
        defects = _find_defects(*nuclei.to_flat_arrays()[:2], *boundaries.to_flat_arrays()[:2])
        multi_ring = np.flatnonzero(np.diff(first_rings)[targets] > 1)
        defects[multi_ring] = True
        nuclei = nuclei.replace_at(multi_ring, input_nuclei.take(targets[multi_ring]))
        return neighborhood[targets], *_repair_pairs(nuclei, boundaries, defects)

    results = progress.map_in_threads("Expanding nuclei", expand_block, blocks.keys, thread_count)
    indices, nuclei, boundaries = zip(*results, strict=True)
    order = np.concatenate(indices)
    new_nuclei = cells.nuclei.replace_at(order, Outlines.concatenate(nuclei))
    del nuclei
    return replace(
        cells,
        xy=np.where(needs_boundary[:, None], locate_outlines(new_nuclei)[0], cells.xy),
        nuclei=new_nuclei,
        boundaries=cells.boundaries.replace_at(order, Outlines.concatenate(boundaries)),
    )


def _repair_pairs(nuclei: Outlines, boundaries: Outlines, defects: Mask) -> tuple[Outlines, Outlines]:
    """Repair with GEOS the pairs in which a ring self-intersects or the nucleus crosses its boundary."""
    invalid, crossing = np.flatnonzero(defects[:, 0]), np.flatnonzero(defects.any(1))
    nuclei, boundaries = (
        outlines.replace_at(invalid, Outlines.from_geometries(outlines.take(invalid).to_geometries()))
        for outlines in (nuclei, boundaries)
    )
    untrimmed = nuclei.take(crossing).to_geometries()
    trimmed = shapely.intersection(untrimmed, boundaries.take(crossing).to_geometries())
    # A nucleus inside another nucleus may have no area left.
    has_area = shapely.area(trimmed) > 1
    return (
        nuclei.replace_at(crossing[has_area], Outlines.from_geometries(trimmed[has_area])),
        boundaries.replace_at(crossing[~has_area], nuclei.take(crossing[~has_area])),
    )


@jit
def _reduce_to_single_rings(vertices: Array, rings: Array, first_rings: Array) -> tuple[Array, Array]:
    """Replace each nucleus that has several polygons or holes by its convex hull."""
    ring_vertices, starts = np.empty(vertices.shape), np.zeros(len(first_rings), np.int64)
    for cell in range(len(first_rings) - 1):
        cell_vertices = vertices[rings[first_rings[cell]] : rings[first_rings[cell + 1]]]
        ring_count = first_rings[cell + 1] - first_rings[cell]
        ring = compute_convex_hull(cell_vertices) if ring_count > 1 else cell_vertices[:-1]
        ring_vertices, starts[cell + 1] = append_closed_ring(ring_vertices, starts[cell], ring)
    return ring_vertices, starts


@jit
def _find_defects(nucleus_vertices: Array, nucleus_starts: Array, cell_vertices: Array, cell_starts: Array) -> Mask:
    """Return two flags for each pair of closed rings: one may be invalid; they intersect or are disjoint."""
    defects = np.zeros((len(cell_starts) - 1, 2), np.bool_)
    for cell in range(len(defects)):
        nucleus = nucleus_vertices[nucleus_starts[cell] : nucleus_starts[cell + 1]]
        boundary = cell_vertices[cell_starts[cell] : cell_starts[cell + 1]]
        vertices, nucleus_size = np.concatenate((nucleus, boundary)), len(nucleus)
        for edge in range(len(vertices) - 1):
            last = nucleus_size - 2 if edge < nucleus_size else len(vertices) - 2
            for other in range(edge + 2, len(vertices) - 1):
                closes_ring = other == last and edge in (0, nucleus_size)
                if nucleus_size - 1 not in (edge, other) and not closes_ring and _may_intersect(vertices, edge, other):
                    defects[cell, int(other > last)] = True
        min_area = min(abs(compute_area_and_centroid(nucleus)[0]), abs(compute_area_and_centroid(boundary)[0]))
        defects[cell, 0] |= not min_area > 1 / STEPS_PER_PX
        defects[cell, 1] |= compute_signed_distance(boundary, nucleus[0, 0], nucleus[0, 1]) < 0
    return defects


@jit
def _may_intersect(vertices: Array, edge: int, other: int) -> bool:
    """Return whether the edges that start at the vertices `edge` and `other` cross, touch or are collinear."""
    return (
        cross_product(vertices, edge, edge + 1, other) * cross_product(vertices, edge, edge + 1, other + 1) <= 1e-6
        and cross_product(vertices, other, other + 1, edge) * cross_product(vertices, other, other + 1, edge + 1)
        <= 1e-6
    )
