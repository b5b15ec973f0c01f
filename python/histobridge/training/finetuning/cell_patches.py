"""Patches with cell labels. Their targets are a center heatmap, then the `CELL_CLASSES` that the labels allow."""

from collections import Counter
from dataclasses import dataclass
from typing import override

import cv2
import numpy as np
import shapely
from scipy.spatial import KDTree
from shapely.geometry.base import BaseGeometry

from histobridge.cells import COARSEST_PIXEL_UM, detect_cells
from histobridge.core.arrays import Array, Mask, Rgb
from histobridge.core.progress import Progress
from histobridge.objects import Cells, RasterGrid, morphology
from histobridge.objects.classes import CELL_CLASSES, CLASS_COLORS, TIL
from histobridge.objects.matching import MATCH_RADIUS_UM, MatchCounts, match_points
from histobridge.slides import Slide
from histobridge.til.settings import TilSettings
from histobridge.training.finetuning.labels import NOT_TIL, POINT_LABELS, LabelledImage
from histobridge.training.finetuning.patches import Patch, PatchImage, read_patch_images
from histobridge.training.finetuning.user_annotations import extract_cell_labels
from histobridge.training.tasks.cell_targets import SIGMA_PX, UM_PER_PX

COMPLETE_AREA = "Complete area"  # the key of its size in µm² in `count_labels`, and of its TILs in `count_matches`
CONFIRMED_TIL = "Confirmed TIL"
LABEL_COLORS = {name: CLASS_COLORS.get(name, (0, 0, 0)) for name in POINT_LABELS}
_INTERIOR_UM, _MARGIN_UM = 256, 64
_POINT_RADIUS_UM = 4  # within which a point labels the class
_NOT_TIL_INDEX = POINT_LABELS.index(NOT_TIL)
_ALLOWED_CLASSES = np.uint8(255) * np.array(  # a row for each of `POINT_LABELS`
    [[name != TIL if label == NOT_TIL else name == label for name in CELL_CLASSES] for label in POINT_LABELS]
)


@dataclass(frozen=True)
class CellPatch(Patch[Cells]):
    """All coordinates, those of predictions too, are in µm from the corner of `image`."""

    points: dict[str, Array]
    confirmed_tils: Array
    complete_area: BaseGeometry

    @override
    def count_labels(self) -> Counter[str]:
        counts = {name: int(self.image.is_in_interior(xy).sum()) for name, xy in self.points.items()}
        x, y, width, height = self.image.interior
        counts[COMPLETE_AREA] = round(self.complete_area.intersection(shapely.box(x, y, x + width, y + height)).area)
        counts[CONFIRMED_TIL] = int(self.image.is_in_interior(self.confirmed_tils).sum())
        return +Counter(counts)

    @override
    def list_anchors_um(self) -> Array:
        lattice = self._compute_pixel_centers_um()[::32, ::32].reshape(-1, 2)
        anchors = np.vstack([*self.points.values(), lattice[self._is_in_complete_area(lattice)]])
        return anchors[self.image.is_in_interior(anchors)]

    @override
    def predict(self, settings: TilSettings) -> Cells:
        cells = detect_cells(self.image.to_slide(), settings)
        return Cells(cells.xy * UM_PER_PX, cells.classes)

    @override
    def create_targets(self, settings: TilSettings) -> Array:
        points = np.vstack(list(self.points.values()))
        label_indices = np.repeat(np.arange(len(POINT_LABELS)), [len(xy) for xy in self.points.values()])
        # A click is less precise than the network and would widen its peaks, so it snaps to a unique detection.
        detections = self.predict(settings).xy
        distances_um, nearest = KDTree(detections).query(points)
        is_matched = distances_um <= MATCH_RADIUS_UM
        is_snapped = is_matched & (np.bincount(nearest[is_matched], minlength=len(detections) + 1)[nearest] == 1)
        points[is_snapped] = detections[nearest[is_snapped]]

        centers_um = self._compute_pixel_centers_um()
        targets = np.zeros((*centers_um.shape[:2], 1 + len(CELL_CLASSES)), np.uint8)
        is_complete = self._is_in_complete_area(centers_um[::4, ::4]).repeat(4, 0).repeat(4, 1)
        targets[is_complete[: len(targets), : targets.shape[1]], 1:] = _ALLOWED_CLASSES[_NOT_TIL_INDEX]
        distances_um, nearest = KDTree(points).query(centers_um, distance_upper_bound=_POINT_RADIUS_UM)
        is_near = np.isfinite(distances_um)
        label_indices = label_indices[nearest[is_near]]
        heatmap = np.exp(-((distances_um[is_near] / UM_PER_PX / SIGMA_PX) ** 2) / 2)
        heatmap *= label_indices != _NOT_TIL_INDEX  # A rejected TIL may not be a nucleus.
        targets[is_near] = np.column_stack([255 * heatmap, _ALLOWED_CLASSES[label_indices]])
        return targets

    @override
    def count_matches(self, prediction: Cells) -> dict[str, MatchCounts]:
        def is_complete(xy: Array) -> Mask:
            return self.image.is_in_interior(xy) & self._is_in_complete_area(xy)

        tils, labeled_tils = prediction.select_class(TIL).xy, self.points[TIL]
        counts = {COMPLETE_AREA: match_points(tils[is_complete(tils)], labeled_tils[is_complete(labeled_tils)])}
        for name, xy in self.points.items():
            xy = xy[self.image.is_in_interior(xy) & ~(is_complete(xy) & (name == TIL))]
            if name == NOT_TIL:
                correct_count = len(xy) - match_points(tils, xy).matched_count
            else:
                correct_count = match_points(prediction.select_class(name).xy, xy).matched_count
            counts[name] = MatchCounts(correct_count, len(xy), len(xy))  # Sparse points show no false positives.
        return counts

    @override
    def count_unlabeled(self, prediction: Cells) -> Counter[str]:
        distances_um, _ = KDTree(np.vstack(list(self.points.values()))).query(prediction.xy)
        is_complete_til = self._is_in_complete_area(prediction.xy) & (prediction.classes == CELL_CLASSES.index(TIL))
        is_unlabeled = (distances_um > MATCH_RADIUS_UM) & ~is_complete_til
        return Counter(CELL_CLASSES[index] for index in prediction.classes[is_unlabeled])

    @override
    def render_overlay(self, prediction: Cells | None) -> Rgb:
        overlay = self.image.pixels.copy()
        for ring in shapely.get_rings(shapely.get_parts(self.complete_area)):
            cv2.polylines(overlay, [(shapely.get_coordinates(ring) / UM_PER_PX).astype(np.int32)], True, (0, 0, 0), 2)
        points = (
            self.points if prediction is None else {name: prediction.select_class(name).xy for name in CELL_CLASSES}
        )
        for name, xy in points.items():
            for center_px in (xy / UM_PER_PX).astype(int).tolist():
                cv2.circle(overlay, center_px, 7, LABEL_COLORS[name], 2, cv2.LINE_AA)
        return overlay

    def _compute_pixel_centers_um(self) -> Array:
        return (np.moveaxis(np.indices(self.image.pixels.shape[:2])[::-1], 0, -1) + 0.5) * UM_PER_PX

    def _is_in_complete_area(self, xy_um: Array) -> Mask:
        shapely.prepare(self.complete_area)
        return np.asarray(shapely.contains_xy(self.complete_area, xy_um[..., 0], xy_um[..., 1]))


def read_cell_patches(
    image: LabelledImage, slide: Slide, max_count: int, _settings: TilSettings, progress: Progress
) -> tuple[list[CellPatch], int]:
    """Return at most `max_count` patches, and the number of further patches that have labels."""
    slide.check_resolution(COARSEST_PIXEL_UM, "count cells")
    labels, pixel_size_um = extract_cell_labels(image, slide), slide.pixel_size.xy_um
    grid = RasterGrid.from_bounds((0, 0, slide.width_um, slide.height_um), slide.pixel_size)
    is_labeled = morphology.dilate_mask(grid.rasterize_mask([shapely.buffer(labels.complete_area, 0)]), 4)
    columns, rows = grid.to_raster(np.vstack(list(labels.points.values()))).astype(int).T
    is_labeled[rows, columns] = True

    def create_patch(patch_image: PatchImage) -> CellPatch:
        corner_um, size_um = np.reshape(patch_image.box, (2, 2))

        def crop_points(xy_px: Array) -> Array:
            xy_um: Array = xy_px * pixel_size_um - corner_um
            return xy_um.compress(((xy_um >= 0) & (xy_um < size_um)).all(1), axis=0)

        box_px = shapely.box(*corner_um / pixel_size_um, *(corner_um + size_um) / pixel_size_um)
        area_um = shapely.transform(
            labels.complete_area.intersection(box_px), lambda xy: xy * pixel_size_um - corner_um
        )
        points = {name: crop_points(xy) for name, xy in labels.points.items()}
        return CellPatch(patch_image, points, crop_points(labels.confirmed_tils), area_um)

    tiles = grid.plan_tiles(is_labeled, _INTERIOR_UM)
    patch_images = read_patch_images(slide, tiles, UM_PER_PX, _MARGIN_UM, max_count, progress)
    return list(map(create_patch, patch_images)), len(tiles) - len(patch_images)
