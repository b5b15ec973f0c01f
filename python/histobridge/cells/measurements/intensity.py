"""Hematoxylin and eosin statistics of nucleus, cytoplasm and cell, at full resolution."""

import math

import numpy as np

from histobridge.cells.geometry.outlines import Outlines
from histobridge.cells.jit import jit
from histobridge.core.arrays import Array, Mask, Rgb
from histobridge.stains.deconvolution import HE_UNMIXING, OPTICAL_DENSITY_LUT

# The contribution to hematoxylin and eosin, by color channel and 8-bit value.
_STAIN_LUT = OPTICAL_DENSITY_LUT[None, :, None] * HE_UNMIXING[:, None, :2]


def measure_intensities(pixels: Rgb, corner: Array, nuclei: Outlines, boundaries: Outlines, boxes: Array) -> Array:
    """`boxes` are the integer bounds of `boundaries`. `pixels` covers them, and starts at `corner`."""
    return _measure_compartments(pixels, corner, *nuclei.to_rings(), *boundaries.to_rings(), boxes, _STAIN_LUT)


@jit
def _measure_compartments(
    pixels: Rgb,
    corner: Array,
    nucleus_vertices: Array,
    nucleus_rings: Array,
    nuclei: Array,
    cell_vertices: Array,
    cell_rings: Array,
    cells: Array,
    boxes: Array,
    stain_lut: Array,
) -> Array:
    statistics = np.full((len(boxes), 3, 2, 3), np.nan)
    for cell in range(len(boxes)):
        left, top, width, height = boxes[cell, 0], boxes[cell, 1], boxes[cell, 2], boxes[cell, 3]
        width, height = width - left, height - top
        in_nucleus = _rasterize_rings(nucleus_vertices, nucleus_rings[nuclei[cell] : nuclei[cell + 1] + 1], boxes[cell])
        in_cell = _rasterize_rings(cell_vertices, cell_rings[cells[cell] : cells[cell + 1] + 1], boxes[cell])
        values = np.empty((3, 2, width * height + 1), np.float32)
        nucleus_count = cytoplasm_count = cell_count = 0
        for y in range(height):
            row = pixels[top - corner[1] + y, left - corner[0] :]
            for x in range(width):
                if in_nucleus[y, x] | in_cell[y, x]:
                    red, green, blue = row[x, 0], row[x, 1], row[x, 2]
                    for stain in range(2):
                        value = stain_lut[0, red, stain] + stain_lut[1, green, stain] + stain_lut[2, blue, stain]
                        values[0, stain, nucleus_count] = values[1, stain, cytoplasm_count] = value
                        values[2, stain, cell_count] = value
                    nucleus_count += in_nucleus[y, x]
                    cytoplasm_count += not in_nucleus[y, x]
                    cell_count += in_cell[y, x]
        for compartment, count in enumerate((nucleus_count, cytoplasm_count, cell_count)):
            for stain in range(2 if count else 0):
                _compute_statistics(values[compartment, stain, :count], statistics[cell, compartment, stain])
    return statistics.reshape(len(boxes), 18)


@jit
def _rasterize_rings(vertices: Array, ring_starts: Array, box: Array) -> Mask:
    """Return the pixels of `box` whose centers are inside the rings, with ImageJ's rounding of ties."""
    width, height = box[2] - box[0], box[3] - box[1]
    mask = np.zeros((height, width + 1), np.bool_)
    for ring in range(len(ring_starts) - 1):
        for vertex in range(ring_starts[ring], ring_starts[ring + 1] - 1):
            x, y = vertices[vertex, 0] - box[0], vertices[vertex, 1] - box[1]
            end_y = vertices[vertex + 1, 1] - box[1]
            slope = (vertices[vertex + 1, 0] - vertices[vertex, 0]) / (end_y - y)
            first, last = math.floor(min(y, end_y) + 0.5), math.floor(max(y, end_y) + 0.5)
            for row in range(max(first, 0), min(last, height)):
                column = min(max(math.floor(x + (row + 0.5 - y) * slope + 0.5 + 1e-8), 0), width)
                mask[row, column] = not mask[row, column]
    for row in range(height):
        for column in range(1, width):
            mask[row, column] ^= mask[row, column - 1]
    return mask


@jit
def _compute_statistics(values: Array, statistics: Array) -> None:
    """Store the mean, median and sample standard deviation in `statistics`. This reorders `values`."""
    count, total, square_sum = len(values), 0.0, 0.0
    for value in values:
        total += value
        square_sum += np.float64(value) ** 2
    statistics[0] = total / count
    statistics[2] = math.sqrt(max(square_sum - total**2 / count, 0.0) / max(count - 1, 1))
    upper = _quickselect(values, count // 2)
    statistics[1] = upper if count % 2 else (upper + values[: count // 2].max()) / 2


@jit
def _quickselect(values: Array, rank: int) -> float:
    """Partition `values` around the index `rank`, and return the value there.

    Its inner loop is branchless, which makes it three times faster than NumPy's median.
    """
    low, high = 0, len(values)
    while high - low > 1:
        first, middle, last = values[low], values[(low + high) // 2], values[high - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))
        split = _partition(values, low, high, pivot)
        if split == low:
            split = _partition(values, low, high, np.nextafter(pivot, np.float32(np.inf)))
            if rank < split:
                break
        low, high = (low, split) if rank < split else (split, high)
    return float(values[rank])


@jit
def _partition(values: Array, low: int, high: int, pivot: float) -> int:
    split = low
    for index in range(low, high):
        value = values[index]
        values[index], values[split] = values[split], value
        split += value < pivot
    return split
