"""The order and parallel execution of the 160 measurements."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from histobridge.cells.geometry.blocks import BLOCK_UM, BlockIndex
from histobridge.cells.geometry.centroids import locate_measurable
from histobridge.cells.geometry.outlines import OutlinedCells
from histobridge.cells.measurements import columns, neighbors
from histobridge.cells.measurements.intensity import measure_intensities
from histobridge.cells.measurements.shape import measure_shapes
from histobridge.cells.measurements.texture import TextureSampler
from histobridge.cells.settings import MeasureSettings
from histobridge.core.arrays import Array, Rgb
from histobridge.core.progress import Progress
from histobridge.slides import Slide


def measure_cells(
    cells: OutlinedCells, slide: Slide, settings: MeasureSettings, progress: Progress, thread_count: int
) -> Array:
    """Return a row for each cell, in the order of `get_measurement_names`. An unmeasurable cell's row is NaN.

    As in QuPath, texture and smoothing use the cell's centroid, and Delaunay edges use the nucleus's.
    """
    centroids, boxes = locate_measurable(cells.boundaries, slide)
    measurable = np.flatnonzero(~np.isnan(centroids[:, 0]))
    pixel_um = slide.pixel_size.xy_um.mean()
    # The graph is built first, so that its scratch memory is freed before the table is allocated.
    # QuPath smooths two cells or more, and triangulates three or more.
    graph = None
    if len(measurable) >= 3:
        graph = neighbors.build_delaunay_graph(cells.xy[measurable], settings.max_edge_um / pixel_um, progress)
    values = np.full((len(cells), columns.COLUMN_COUNT), np.nan, np.float32, order="F")
    fwhm_px = settings.smoothing_um / pixel_um
    blocks = BlockIndex(centroids, BLOCK_UM / pixel_um, neighbors.get_smoothing_radius_px(fwhm_px))
    texture = TextureSampler(slide, settings)

    def measure_block(key: tuple[int, int]) -> None:
        members = blocks.get_members(key)
        values[members, columns.PER_CELL], values[members, columns.TEXTURE] = _measure_per_cell(
            cells.take(members), centroids[members], boxes[members], texture
        )

    def smooth_block(key: tuple[int, int]) -> None:
        neighborhood, targets = blocks.get_neighborhood(key)
        smoothed = neighbors.smooth_measurements(
            centroids[neighborhood], values[neighborhood, columns.PER_CELL], targets, fwhm_px
        )
        values[neighborhood[targets], columns.SMOOTHED] = smoothed

    list(progress.map_in_threads("Measuring cells", measure_block, blocks.keys, thread_count))
    if len(measurable) >= 2:
        list(progress.map_in_threads("Smoothing measurements", smooth_block, blocks.keys, thread_count))
    if graph is not None:
        edges = neighbors.measure_delaunay_edges(graph, cells.xy[measurable], slide.pixel_size)
        values[measurable, columns.DELAUNAY] = edges
        clusters = connected_components(graph, connection="strong")[1].astype(np.intp)
        progress.start_stage("Averaging clusters", columns.SMOOTHED.stop)
        for source, target in zip(values.T, values.T[columns.CLUSTER_MEANS], strict=False):
            target[measurable] = neighbors.compute_cluster_means(clusters, source[measurable])
            progress.advance()
    return values


def _measure_per_cell(
    cells: OutlinedCells, centroids: Array, boxes: Array, texture: TextureSampler
) -> tuple[Array, Array]:
    """Return the measurements that do not depend on other cells: shape with intensity, and texture."""
    slide = texture.slide
    # QuPath includes nucleus pixels up to 2 px outside the cell's bounds.
    boxes = np.hstack([np.floor(boxes[:, :2]) - 2, np.ceil(boxes[:, 2:]) + 2]).astype(np.int64)
    boxes = np.clip(boxes, 0, (slide.width, slide.height) * 2)
    windows = texture.get_windows(centroids)
    pixels, corner = _read_covering_pixels(slide, 0, boxes if texture.level else np.vstack([boxes, windows]))
    per_cell = [measure_shapes(outlines, slide.pixel_size) for outlines in (cells.nuclei, cells.boundaries)]
    per_cell.append(measure_intensities(pixels, corner, cells.nuclei, cells.boundaries, boxes))
    if texture.level:
        pixels, corner = _read_covering_pixels(slide, texture.level, windows)
    return np.hstack(per_cell), texture.measure(pixels, corner, windows)


def _read_covering_pixels(slide: Slide, level: int, boxes: Array) -> tuple[Rgb, Array]:
    """Return the pixels of `level` under the full-resolution `boxes`, padded for interpolation, and their corner."""
    width, height, downsample = slide.levels[level]
    start = np.maximum(boxes[:, :2].min(0) // downsample - 2, 0).astype(np.int64)
    stop = np.minimum(boxes[:, 2:].max(0) // downsample + 4, (width, height)).astype(np.int64)
    pixels = slide.read_level_region(level, *start.tolist(), *(stop - start).tolist())
    return np.require(pixels, requirements=["C", "W"]), start  # Another layout would trigger a recompilation.
