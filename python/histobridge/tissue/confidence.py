"""The tissue network's confidence in each tile, by which a reviewer can rank the areas to check."""

import cv2
import numpy as np

from histobridge.core.arrays import Array
from histobridge.objects import CONFIDENCE_MEASUREMENT, RASTER_PIXEL_UM, Heatmap, RasterGrid
from histobridge.objects.classes import NON_INVASIVE, TUMOR
from histobridge.objects.raster import sum_blocks
from histobridge.tissue.structures import PixelPredictions
from histobridge.tissue.tissue_map import CLASS_INDICES

TILE_RASTER_PX = 25  # the 100 µm tiles of the density heatmap
_MIN_TISSUE_FRACTION = 0.1


def compute_confidence(grid: RasterGrid, predictions: PixelPredictions, class_indices: Array) -> Heatmap:
    """Return, for each tile with tissue, the mean probability of the classes in `class_indices`.

    That of `Tumor` and `Non-invasive` is the probability of epithelium times that of being invasive or not.
    """
    subclass_probability = np.full(grid.shape, 255, np.uint8)
    np.copyto(subclass_probability, predictions.invasive, where=class_indices == CLASS_INDICES[TUMOR])
    np.copyto(subclass_probability, ~predictions.invasive, where=class_indices == CLASS_INDICES[NON_INVASIVE])
    is_tissue = class_indices > 0
    probability = cv2.multiply(predictions.class_probability * is_tissue, subclass_probability, scale=1 / 255)
    sums, areas = (sum_blocks(plane, TILE_RASTER_PX).astype(float) for plane in (probability, is_tissue))
    values = np.where(areas >= _MIN_TISSUE_FRACTION * TILE_RASTER_PX**2, sums / np.maximum(255 * areas, 1), np.nan)
    tile_px = TILE_RASTER_PX * RASTER_PIXEL_UM / grid.pixel_size.xy_um
    return Heatmap(values.round(2), grid.to_slide_px(np.zeros(2)), tile_px, CONFIDENCE_MEASUREMENT)
