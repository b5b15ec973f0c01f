"""Patches with tissue labels. Their targets are a mask for each of `REGION_LABELS`, then the misclassified pixels."""

from collections import Counter
from dataclasses import dataclass
from typing import override

import numpy as np
import shapely

from histobridge.core.arrays import Array, Rgb
from histobridge.core.progress import Progress
from histobridge.objects import RASTER_PIXEL_UM, Box, RasterGrid
from histobridge.objects.classes import BACKGROUND, CLASS_COLORS, TISSUE_CLASSES
from histobridge.objects.matching import MatchCounts
from histobridge.slides import Slide
from histobridge.til.settings import TilSettings
from histobridge.tissue import classify_tissue
from histobridge.tissue.classification import COARSEST_PIXEL_UM
from histobridge.training.finetuning.labels import REGION_LABELS, LabelledImage
from histobridge.training.finetuning.patches import Patch, PatchImage, read_patch_images
from histobridge.training.finetuning.user_annotations import compute_ignored_area, extract_tissue_labels
from histobridge.training.tasks.glass_detection import detect_glass_and_stain, find_wide_glass
from histobridge.training.tasks.tissue_targets import UM_PER_PX

LABEL_COLORS = {name: CLASS_COLORS.get(name, (0, 190, 220)) for name in REGION_LABELS}
_UNLABELED = len(REGION_LABELS)
_INTERIOR_UM, _MARGIN_UM = 512, 192
_RASTER_STRIDE_PX = round(RASTER_PIXEL_UM / UM_PER_PX)


@dataclass(frozen=True)
class TissuePatch(Patch[Array]):
    class_indices: Array  # a raster, like a prediction: indices into `REGION_LABELS`, or `_UNLABELED`

    @override
    def count_labels(self) -> Counter[str]:
        return _compute_areas_um2(self._crop_interior(self.class_indices))

    @override
    def list_anchors_um(self) -> Array:
        raster_xy = np.argwhere(self._crop_interior(self.class_indices) != _UNLABELED)[:, ::-1]
        return np.asarray((raster_xy + 0.5) * RASTER_PIXEL_UM + self.image.interior[:2])

    @override
    def predict(self, settings: TilSettings) -> Array:
        tissue = classify_tissue(self.image.to_slide(), settings)
        rows, columns = np.indices(self.class_indices.shape).reshape(2, -1)
        centers_px = (np.column_stack([columns, rows]) + 0.5) * _RASTER_STRIDE_PX
        prediction = np.zeros(self.class_indices.size, np.uint8)
        for name in TISSUE_CLASSES:
            prediction[tissue.grid.contains_points(tissue.mask(name), centers_px)] = REGION_LABELS.index(name)
        return prediction.reshape(self.class_indices.shape)

    @override
    def create_targets(self, settings: TilSettings) -> Array:
        is_misclassified = (self.class_indices != _UNLABELED) & (self.class_indices != self.predict(settings))
        masks = np.dstack([self.class_indices[..., None] == np.arange(len(REGION_LABELS)), is_misclassified])
        return self._upsample(masks.astype(np.uint8) * 255)

    @override
    def count_matches(self, prediction: Array) -> dict[str, MatchCounts]:
        expected, predicted = self._crop_interior(self.class_indices), self._crop_interior(prediction)
        expected, predicted = expected[expected != _UNLABELED], predicted[expected != _UNLABELED]
        areas_um2 = [_compute_areas_um2(indices) for indices in (expected[expected == predicted], predicted, expected)]
        return {name: MatchCounts(*(areas[name] for areas in areas_um2)) for name in REGION_LABELS}

    @override
    def count_unlabeled(self, prediction: Array) -> Counter[str]:
        return _compute_areas_um2(prediction[self.class_indices == _UNLABELED])

    @override
    def render_overlay(self, prediction: Array | None) -> Rgb:
        class_indices = self._upsample(self.class_indices if prediction is None else prediction)
        overlay = self.image.pixels.copy()
        for index, color in enumerate(LABEL_COLORS.values()):
            overlay[class_indices == index] = overlay[class_indices == index] * 0.55 + np.multiply(color, 0.45)
        return overlay

    def _crop_interior(self, raster: Array) -> Array:
        x, y, width, height = (length_um // RASTER_PIXEL_UM for length_um in self.image.interior)
        return raster[y : y + height, x : x + width]

    def _upsample(self, raster: Array) -> Array:
        height, width = self.image.pixels.shape[:2]
        return raster.repeat(_RASTER_STRIDE_PX, 0).repeat(_RASTER_STRIDE_PX, 1)[:height, :width]


def read_tissue_patches(
    image: LabelledImage, slide: Slide, max_count: int, settings: TilSettings, progress: Progress
) -> tuple[list[TissuePatch], int]:
    """Return at most `max_count` patches, and the number of further patches that have labels."""
    slide.check_resolution(COARSEST_PIXEL_UM, "classify tissue")
    regions = extract_tissue_labels(image, slide, lambda area: classify_tissue(slide, settings, region=area))
    if not regions:
        return [], 0
    bounds_um = shapely.total_bounds([region.geometry for region in regions]) * np.tile(slide.pixel_size.xy_um, 2)
    grid = RasterGrid.from_bounds((*np.maximum(bounds_um[:2] - 256, 0), *bounds_um[2:] + 256), slide.pixel_size)
    raster = np.full(grid.shape, _UNLABELED, np.uint8)
    for region in sorted(regions, key=lambda region: (-region.geometry.area, region.class_name)):  # the smallest last
        grid.rasterize_geometry(raster, region.geometry, REGION_LABELS.index(region.class_name))
    grid.rasterize_geometry(raster, compute_ignored_area(image.labels), _UNLABELED)

    def create_patch(patch_image: PatchImage) -> TissuePatch:
        x, y, *sides_um = patch_image.box
        class_indices = raster[
            grid.get_window(Box(x, y, *(side + -side % RASTER_PIXEL_UM for side in sides_um)))
        ].copy()
        # Users draw across lumina and fat.
        is_glass, _ = detect_glass_and_stain(patch_image.pixels)
        is_glass = find_wide_glass(is_glass)[::_RASTER_STRIDE_PX, ::_RASTER_STRIDE_PX]
        class_indices[is_glass & (class_indices != REGION_LABELS.index(BACKGROUND))] = _UNLABELED
        return TissuePatch(patch_image, class_indices)

    tiles = grid.plan_tiles(raster != _UNLABELED, _INTERIOR_UM)
    patch_images = read_patch_images(slide, tiles, UM_PER_PX, _MARGIN_UM, max_count, progress)
    return list(map(create_patch, patch_images)), len(tiles) - len(patch_images)


def _compute_areas_um2(class_indices: Array) -> Counter[str]:
    areas_um2 = np.bincount(class_indices.ravel(), minlength=_UNLABELED)[:_UNLABELED] * RASTER_PIXEL_UM**2
    return +Counter(dict(zip(REGION_LABELS, areas_um2.tolist(), strict=True)))
