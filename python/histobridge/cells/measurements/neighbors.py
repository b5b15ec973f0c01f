"""Measurements over neighboring cells: Gaussian smoothing, the Delaunay graph and its cluster means."""

import math

import cv2
import numpy as np
from scipy import sparse

from histobridge.cells.geometry.rings import compute_distance, cross_product
from histobridge.cells.jit import jit
from histobridge.core.arrays import Array
from histobridge.core.progress import Progress
from histobridge.slides import PixelSize

_SIGMAS_PER_FWHM = math.sqrt(8 * math.log(2))
_STRIP_PX = 128
_INSERT_BATCH_SIZE = 100_000


def get_smoothing_radius_px(fwhm_px: float) -> float:
    return 3 * fwhm_px / _SIGMAS_PER_FWHM


def smooth_measurements(xy: Array, values: Array, targets: Array, fwhm_px: float) -> Array:
    """Return for each of `targets` the weighted means of `values`, and the number of other cells within `fwhm_px`."""
    radius_px = get_smoothing_radius_px(fwhm_px)
    # QuPath rounds each distance to a whole pixel.
    weights = np.exp(-0.5 * (np.arange(int(radius_px) + 2) * _SIGMAS_PER_FWHM / fwhm_px) ** 2)
    x, y = np.ascontiguousarray(xy.astype(np.float32).T, np.float64)
    is_defined = ~np.isnan(values)
    terms = np.ascontiguousarray(np.hstack([np.where(is_defined, values, 0), is_defined]), np.float64)
    sums, counts = _compute_weighted_sums(x, y, terms, targets, weights, radius_px, fwhm_px)
    totals, total_weights = np.hsplit(sums, 2)
    return np.column_stack([totals / np.where(is_defined[targets], total_weights, np.nan), counts])


@jit
def _compute_weighted_sums(
    x: Array, y: Array, terms: Array, targets: Array, weights: Array, radius_px: float, fwhm_px: float
) -> tuple[Array, Array]:
    sums, counts = np.zeros((len(targets), terms.shape[1])), np.full(len(targets), -1)
    for position, cell in enumerate(targets):
        for other in range(len(x)):
            squared = (x[other] - x[cell]) ** 2 + (y[other] - y[cell]) ** 2
            if squared <= radius_px**2:
                counts[position] += squared < fwhm_px**2
                weight = weights[int(math.sqrt(squared) + 0.5)]
                for column in range(terms.shape[1]):
                    sums[position, column] += weight * terms[other, column]
    return sums, counts


def build_delaunay_graph(xy: Array, max_edge_px: float, progress: Progress) -> sparse.csr_array:
    """Return the adjacency matrix of Delaunay edges under `max_edge_px`. Of duplicate points, only the first has edges.

    QuPath also uses OpenCV's triangulation, which takes a fifth of the memory of Qhull's.
    """
    points = xy.astype(np.float32)
    unique_points, first_indices = np.unique(points.view(np.complex64).ravel(), return_index=True)
    low, high = np.floor(points.min(0)).astype(int) - 1, np.ceil(points.max(0)).astype(int) + 100
    triangulation = cv2.Subdiv2D((*low.tolist(), *(high - low).tolist()))
    # Point location starts from the last inserted point, so insert in serpentine order.
    strips = points[first_indices, 1] // _STRIP_PX
    insertion_order = first_indices[np.lexsort((np.where(strips % 2, -1, 1) * points[first_indices, 0], strips))]
    starts = range(0, len(insertion_order), _INSERT_BATCH_SIZE)
    progress.start_stage("Linking neighbours", len(starts))
    for start in starts:
        triangulation.insert(points[insertion_order[start : start + _INSERT_BATCH_SIZE]].tolist())
        progress.advance()
    edges = np.asarray(triangulation.getEdgeList(), np.float32).reshape(-1, 4).view(np.complex64)
    del triangulation
    edges = edges[np.abs(edges[:, 0] - edges[:, 1]) < max_edge_px]
    positions = np.minimum(np.searchsorted(unique_points, edges), len(unique_points) - 1)
    # Edges to OpenCV's virtual outer vertices match no point.
    sources, destinations = first_indices.astype(np.int32)[positions[(unique_points[positions] == edges).all(1)]].T
    graph = sparse.csr_array((np.ones(len(sources), bool), (sources, destinations)), shape=(len(xy), len(xy)))
    return graph + graph.T


def measure_delaunay_edges(graph: sparse.csr_array, xy: Array, pixel_size: PixelSize) -> Array:
    starts, neighbors = graph.indptr.astype(np.int64), graph.indices.astype(np.int32)
    return _compute_edge_statistics(starts, neighbors, xy * pixel_size.xy_um)


@jit
def _compute_edge_statistics(starts: Array, neighbors: Array, xy_um: Array) -> Array:
    """As in QuPath, any three mutually adjacent cells count as a triangle."""
    statistics = np.full((len(xy_um), 7), np.nan, np.float32)
    for cell in range(len(xy_um)):
        adjacent = neighbors[starts[cell] : starts[cell + 1]]
        count, lengths = len(adjacent), np.empty(len(adjacent))
        triangle_count, total_area, max_area = 0, 0.0, 0.0
        for position in range(count):
            length, slot = compute_distance(xy_um, cell, adjacent[position]), position
            while slot and lengths[slot - 1] > length:
                lengths[slot] = lengths[slot - 1]
                slot -= 1
            lengths[slot] = length
            for third in neighbors[starts[adjacent[position]] : starts[adjacent[position] + 1]]:
                for earlier in range(position):
                    if adjacent[earlier] == third:
                        area = abs(cross_product(xy_um, cell, adjacent[position], third)) / 2
                        triangle_count, total_area = triangle_count + 1, total_area + area
                        max_area = max(max_area, area)
        statistics[cell, 0] = count
        if count:
            statistics[cell, 1] = lengths.sum() / count
            statistics[cell, 2] = (lengths[(count - 1) // 2] + lengths[count // 2]) / 2
            statistics[cell, 3], statistics[cell, 4] = lengths[-1], lengths[0]
        if triangle_count:
            statistics[cell, 5], statistics[cell, 6] = total_area / triangle_count, max_area
    return statistics


def compute_cluster_means(clusters: Array, values: Array) -> Array:
    """Return for each cell the mean of `values` in its cluster, ignoring NaN."""
    is_defined = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        means: Array = np.bincount(clusters, np.where(is_defined, values, 0)) / np.bincount(clusters, is_defined)
    return means[clusters]
