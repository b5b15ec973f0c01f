"""One tile of the H&E: its local alignment, and the segmentation of the immunostain there."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from histobridge.core.arrays import Array, Mask
from histobridge.ihc.alignment import WINDOW_PX, Alignment
from histobridge.ihc.dab import fill_nuclei, find_positive_cells, threshold_dab_and_eosin
from histobridge.ihc.sections import (
    Section,
    blur_gaussian,
    get_pixel_centers_um,
    match_window,
    transform_points,
    translate_matrix,
)
from histobridge.ihc.settings import IhcSettings
from histobridge.objects import RASTER_PIXEL_UM, Box
from histobridge.objects.morphology import dilate_mask

_CONTEXT_UM = 16
_STAIN_PIXEL_UM = {"til": 0.5, "cytokeratin": 1.0}


class AlignedTile(NamedTuple):
    box: Box
    matrix: Array  # the slide's matrix, with the tile's local translation


@dataclass(frozen=True)
class TileSegmentation:
    """The masks are on the raster."""

    matched_mask: Mask  # where the immunostain has the H&E's tissue too
    tissue_mask: Mask
    dab_mask: Mask
    eosin_pixel_count: int
    til_xy_um: Array


def align_tile(he: Section, ihc: Section, alignment: Alignment, box: Box, um_per_px: float) -> AlignedTile | None:
    """Return None if the slides do not match in `box`."""
    slide_size_um = np.array([he.slide.width_um, he.slide.height_um])
    min_side_um = WINDOW_PX * um_per_px  # A narrower window gives false matches.
    start_um = np.array(box[:2], float)
    stop_um = np.minimum(start_um + box[2:], slide_size_um)
    start_um = np.maximum(np.minimum(start_um, stop_um - min_side_um), 0)
    stop_um = np.minimum(np.maximum(stop_um, start_um + min_side_um), slide_size_um)
    width, height = ((stop_um - start_um) // um_per_px).astype(int).tolist()
    radius_px = alignment.get_search_radius_px(um_per_px)
    match = match_window(he, ihc, alignment.matrix, um_per_px, start_um, (width, height), radius_px)
    return AlignedTile(box, translate_matrix(alignment.matrix, match.shift_um)) if match else None


def segment_tile(
    he: Section, ihc: Section, tile: AlignedTile, nuclei_um: KDTree, settings: IhcSettings
) -> TileSegmentation:
    """Threshold the immunostain in `tile`. For the marker til, also find the positive cells among `nuclei_um`."""
    box, um_per_px = tile.box, _STAIN_PIXEL_UM[settings.marker]
    corner_um, size_um = np.subtract(box[:2], _CONTEXT_UM), np.add(box[2:], 2 * _CONTEXT_UM)
    column_count, row_count = (size_um // RASTER_PIXEL_UM).tolist()

    def resize_to_raster(values: Array) -> Array:
        return cv2.resize(values.astype(np.float32), (column_count, row_count), interpolation=cv2.INTER_AREA)

    size_px = round(size_um[0] / um_per_px), round(size_um[1] / um_per_px)
    ihc_density = ihc.read_density(um_per_px, corner_um, size_px, tile.matrix)
    dab_mask, eosin_mask = threshold_dab_and_eosin(ihc_density, settings.dab_threshold)
    til_xy_um = np.empty((0, 2))
    if settings.marker == "til":
        indices = nuclei_um.query_ball_point(corner_um + size_um / 2, size_um.max() / 2, np.inf)
        local_xy_um = nuclei_um.data[indices] - corner_um
        local_xy_um = local_xy_um[((local_xy_um >= 0) & (local_xy_um < size_um)).all(1)]
        til_xy_um = find_positive_cells(dab_mask, um_per_px, local_xy_um) + corner_um
        til_xy_um = til_xy_um[((til_xy_um >= box[:2]) & (til_xy_um < np.add(box[:2], box[2:]))).all(1)]

    # Restaining washes off some tissue, which must not be labeled negative.
    he_density = he.read_density(RASTER_PIXEL_UM, corner_um, (column_count, row_count))
    is_blank = blur_gaussian(resize_to_raster(ihc_density[..., 0]), 2) < 0.01
    is_washed_off = (blur_gaussian(he_density[..., 0], 2) > 0.1) & is_blank
    centers_um = corner_um + get_pixel_centers_um((row_count, column_count), RASTER_PIXEL_UM)
    is_on_ihc = ihc.contains_points(transform_points(tile.matrix, centers_um), RASTER_PIXEL_UM)
    matched_mask = ~dilate_mask(is_washed_off, 3 * RASTER_PIXEL_UM) & is_on_ihc
    is_positive = blur_gaussian(resize_to_raster(fill_nuclei(dab_mask, um_per_px)), 0.7) > 0.5
    padding = _CONTEXT_UM // RASTER_PIXEL_UM
    interior = np.s_[padding:-padding, padding:-padding]
    return TileSegmentation(
        matched_mask=matched_mask[interior],
        tissue_mask=he_density[interior][..., 1] > 0.05,
        dab_mask=is_positive[interior],
        eosin_pixel_count=int((resize_to_raster(eosin_mask)[interior] > 0.5).sum()),
        til_xy_um=til_xy_um,
    )
