"""The figures of the IHC report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from histobridge.core.arrays import Array, Mask, Rgb
from histobridge.ihc.alignment import Alignment
from histobridge.ihc.sections import IDENTITY, Section
from histobridge.ihc.tiles import AlignedTile
from histobridge.objects import Box, RasterGrid
from histobridge.objects.classes import CLASS_COLORS, TIL
from histobridge.reports.figures import SlideView, draw_region_figure

_OVERLAY_PX, _CLOSE_UP_PX = 1100, 520
_CLOSE_UP_COUNT = 3
_MATCHED_COLOR, _UNMATCHED_COLOR = (0, 90, 255), (255, 130, 0)
_FILL_LEGEND = {"H&E alone": (235, 60, 235), "Immunostain alone": (40, 200, 40), "Both": (70, 70, 70)}
_LINE_LEGEND = {"Check place: match": _MATCHED_COLOR, "No match": _UNMATCHED_COLOR}


@dataclass(frozen=True)
class AlignmentFigures:
    overlay: Rgb
    close_ups: list[tuple[Rgb, Rgb]]  # the H&E and the aligned immunostain, both with the proposals


def draw_figures(
    he: Section,
    ihc: Section,
    alignment: Alignment,
    tiles: Sequence[AlignedTile],
    grid: RasterGrid,
    class_masks: Mapping[str, Mask],
    til_xy: Array,
) -> AlignmentFigures:
    """Draw the overlay, and close-ups of tiles that contain every class of `class_masks`."""
    til_xy_um = til_xy * grid.pixel_size.xy_um

    def draw_close_up(section: Section, box: Box, matrix: Array) -> Rgb:
        um_per_px, corner_um = max(box[2:]) / _CLOSE_UP_PX, np.array(box[:2], float)
        pixels = section.read_pixels(um_per_px, corner_um, (_CLOSE_UP_PX, _CLOSE_UP_PX), matrix)
        view = SlideView(pixels, um_per_px, corner_um)
        for name, mask in class_masks.items():
            view.draw_contours(view.resample_mask(grid, mask), CLASS_COLORS[name], 2)
        centers = (til_xy_um - corner_um) / um_per_px
        for center in centers[((centers >= 0) & (centers < _CLOSE_UP_PX)).all(1)].astype(int).tolist():
            cv2.circle(view.pixels, center, 3, CLASS_COLORS[TIL], -1, cv2.LINE_AA)
        return draw_region_figure(view, {}, {})

    def count_rarest_class(tile: AlignedTile) -> int:
        window = grid.get_window(tile.box)
        return min((int(mask[window].sum()) for mask in class_masks.values()), default=tile.box.width_um)

    candidates = sorted(tiles, key=count_rarest_class, reverse=True)[: max(len(tiles) // 3, _CLOSE_UP_COUNT)]
    selected = candidates[:: max(len(candidates) // _CLOSE_UP_COUNT, 1)][:_CLOSE_UP_COUNT]
    close_ups = [(draw_close_up(he, box, IDENTITY), draw_close_up(ihc, box, matrix)) for box, matrix in selected]
    return AlignmentFigures(_draw_overlay(he, ihc, alignment), close_ups)


def _draw_overlay(he: Section, ihc: Section, alignment: Alignment) -> Rgb:
    start_um, stop_um = he.tissue_um.min(0).astype(float), he.tissue_um.max(0)
    um_per_px = float((stop_um - start_um).max()) / _OVERLAY_PX
    width, height = np.maximum((stop_um - start_um) / um_per_px, 1).astype(int).tolist()

    def read_gray(section: Section, matrix: Array) -> Array:
        red = section.read_density(um_per_px, start_um, (width, height), matrix)[..., 0]
        return np.asarray(255 - 235 * (red / max(np.percentile(red, 99.5), 0.01)).clip(0, 1))

    he_gray, ihc_gray = read_gray(he, IDENTITY), read_gray(ihc, alignment.matrix)
    pixels = np.dstack([ihc_gray, he_gray, ihc_gray]).astype(np.uint8)
    for point_um, shift_um in zip(alignment.points_um, alignment.shifts_um, strict=True):
        center = ((point_um - start_um) / um_per_px).astype(int).tolist()
        cv2.circle(pixels, center, 9, _MATCHED_COLOR if np.isfinite(shift_um[0]) else _UNMATCHED_COLOR, 2, cv2.LINE_AA)
    return draw_region_figure(SlideView(pixels, um_per_px, start_um), _FILL_LEGEND, _LINE_LEGEND)
