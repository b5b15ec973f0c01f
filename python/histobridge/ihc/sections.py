"""A slide as optical density under an affine transform, and template matching between two stains of one tissue.

Points are in µm from the image's corner. A matrix is 2 x 3, and maps points of the H&E to the immunostain.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from histobridge.core.arrays import Array, Mask, Rgb
from histobridge.core.errors import HistoBridgeError
from histobridge.core.progress import Progress
from histobridge.objects.morphology import fill_holes
from histobridge.slides import Slide
from histobridge.slides.slide import OVERVIEW_UM
from histobridge.stains.deconvolution import OPTICAL_DENSITY_LUT, compute_optical_density

IDENTITY = np.eye(2, 3)
INTERIOR_LEVEL_UM = 8  # At this pixel size and finer, only the tissue's interior is matched: all edges are similar.
_MIN_CORRELATION = 0.3  # Windows of unrelated tissue rarely reach it.
_MIN_TISSUE_DENSITY = 0.04
_MIN_CONTRAST = 10  # gray levels between adjacent pixels of the overview
_MAX_UNSCANNED_VALUE = 8  # Some scanners fill unscanned areas with black; no stain is that dark in all channels.
_MIN_INTERIOR_PIXEL_COUNT = 1500
_CONTRAST_FLOOR = 0.006  # in optical density; it keeps normalization from amplifying noise


class Match(NamedTuple):
    shift_um: Array  # from the predicted to the matched position, along the H&E's axes
    correlation: float


@dataclass(frozen=True)
class Section:
    """A slide with its background and tissue, estimated from its overview."""

    slide: Slide
    background_density: Array  # by color channel
    tissue_um: Array  # the centers of the overview's tissue pixels
    depth_map_um: Array  # for each overview pixel, the distance to the background around the section

    @classmethod
    def from_slide(cls, slide: Slide, progress: Progress, thread_count: int) -> Self:
        overview = slide.read_overview(progress, thread_count)
        sample = overview.reshape(-1, 3)[:: overview.size // 3_000_000 + 1]
        scanned = sample[(sample.min(1) < 255) & (sample.max(1) > _MAX_UNSCANNED_VALUE)]
        white = np.percentile(scanned, 99, axis=0).astype(int) if len(scanned) else np.full(3, 255)
        green = np.ascontiguousarray(overview[..., 1])
        contrast = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        median = cv2.medianBlur(green, 3)
        is_stained = (median < white[1] * 10**-_MIN_TISSUE_DENSITY) & (median > _MAX_UNSCANNED_VALUE)
        is_tissue = is_stained & (contrast >= _MIN_CONTRAST)  # Tinted glass is dark too, but has no contrast.
        if is_tissue.sum() < 100:
            raise HistoBridgeError(f"{slide.name} shows too little tissue to align; check the image.")
        tissue_um = (np.argwhere(is_tissue)[:, ::-1].astype(np.float32) + 0.5) * OVERVIEW_UM
        closed = cv2.morphologyEx(is_tissue.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)).view(bool)
        depth_map_px = cv2.distanceTransform(fill_holes(closed).view(np.uint8), cv2.DIST_L2, 5).clip(0, 1000)
        return cls(slide, OPTICAL_DENSITY_LUT[white].astype(np.float32), tissue_um, depth_map_px * OVERVIEW_UM)

    def get_depths_um(self, xy_um: Array) -> Array:
        columns, rows = np.moveaxis((xy_um // OVERVIEW_UM).astype(int), -1, 0)
        height, width = self.depth_map_um.shape
        return np.asarray(self.depth_map_um[rows.clip(0, height - 1), columns.clip(0, width - 1)])

    def trace_outline_um(self) -> Array:
        """Return points along the tissue's boundary, except on small components and at the image's edge."""
        opened = cv2.morphologyEx((self.depth_map_um > 0).view(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
        contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        points_um = (np.vstack([np.empty((0, 2)), *(contour[:, 0] for contour in contours)]) + 0.5) * OVERVIEW_UM
        return np.asarray(points_um[self.contains_points(points_um, 3 * OVERVIEW_UM)])

    def read_pixels(
        self, um_per_px: float, corner_um: Array, size_px: tuple[int, int], matrix: Array = IDENTITY
    ) -> Rgb:
        """Resample this slide in a box of the H&E's coordinate frame, which `matrix` maps to this slide's."""
        box_um = corner_um + np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size_px * um_per_px
        corners_px = transform_points(matrix, box_um) / um_per_px
        origin_px = np.floor(corners_px.min(0)).astype(int) - 1
        width, height = np.ceil(corners_px.max(0)).astype(int) + 1 - origin_px
        source = self.slide.read_large_region(um_per_px, origin_px[0], origin_px[1], width, height, Progress())
        offset_px = transform_points(matrix, corner_um + um_per_px / 2) / um_per_px - origin_px - 0.5
        warp, flags = np.column_stack([matrix[:, :2], offset_px]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(source, warp, size_px, flags=flags), np.uint8)

    def read_density(
        self, um_per_px: float, corner_um: Array, size_px: tuple[int, int], matrix: Array = IDENTITY
    ) -> Array:
        """Return `read_pixels` as optical density above the background. Unscanned pixels are 0."""
        pixels = self.read_pixels(um_per_px, corner_um, size_px, matrix)
        density: Array = np.maximum(compute_optical_density(pixels) - self.background_density, 0)
        density[cv2.inRange(pixels, (0, 0, 0), (_MAX_UNSCANNED_VALUE,) * 3) > 0] = 0
        return density

    def contains_points(self, xy_um: Array, inset_um: float = 0) -> Mask:
        size_um = np.array([self.slide.width_um, self.slide.height_um])
        is_inside: Mask = ((xy_um >= inset_um) & (xy_um <= size_um - inset_um)).all(-1)
        return is_inside


def transform_points(matrix: Array, xy: Array) -> Array:
    return np.asarray(xy @ matrix[:, :2].T + matrix[:, 2])


def translate_matrix(matrix: Array, shift_um: Array) -> Array:
    return np.column_stack([matrix[:, :2], transform_points(matrix, shift_um)])


def get_pixel_centers_um(shape: tuple[int, ...], um_per_px: float) -> Array:
    """Return x and y of each pixel of an image of `shape`, relative to its corner."""
    return (np.moveaxis(np.indices(shape)[::-1], 0, -1) + 0.5) * um_per_px


def blur_gaussian(values: Array, sigma_px: float) -> Array:
    return cv2.GaussianBlur(values.astype(np.float32, copy=False), (0, 0), sigma_px)


def extract_pattern(density: Array) -> Array:
    """Return the contrast-normalized band-pass of the red channel, which hematoxylin absorbs and eosin barely does."""
    red = np.ascontiguousarray(density[..., 0])
    band_pass = blur_gaussian(red, 1) - blur_gaussian(red, 4)
    return np.asarray(band_pass / np.sqrt(blur_gaussian(band_pass**2, 6) + _CONTRAST_FLOOR**2))


def match_window(
    he: Section,
    ihc: Section,
    matrix: Array,
    um_per_px: float,
    corner_um: Array,
    size_px: tuple[int, int],
    radius_px: int,
) -> Match | None:
    """Locate a box of the H&E on the immunostain, within `radius_px` of the position that `matrix` predicts."""
    search_size_px = (size_px[0] + 2 * radius_px, size_px[1] + 2 * radius_px)
    template = extract_pattern(he.read_density(um_per_px, corner_um, size_px))
    image = extract_pattern(ihc.read_density(um_per_px, corner_um - radius_px * um_per_px, search_size_px, matrix))
    if um_per_px <= INTERIOR_LEVEL_UM:
        is_interior = he.get_depths_um(corner_um + get_pixel_centers_um(template.shape, um_per_px)) > 6 * um_per_px
        template *= is_interior if is_interior.sum() >= _MIN_INTERIOR_PIXEL_COUNT else 0
    if min(template.std(), image.std()) < 0.1:
        return None
    scores = cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED)
    _, peak_score, _, (x, y) = cv2.minMaxLoc(scores)
    if peak_score < _MIN_CORRELATION or not (0 < x < 2 * radius_px and 0 < y < 2 * radius_px):
        return None
    before, after = scores[[y, y - 1], [x - 1, x]], scores[[y, y + 1], [x + 1, x]]
    subpixel_offset = (after - before) / np.maximum(2 * (2 * peak_score - before - after), 1e-6)
    return Match((np.array([x, y]) + subpixel_offset - radius_px) * um_per_px, peak_score)
