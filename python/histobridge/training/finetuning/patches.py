"""The labeled patches of slides, on which fine-tuning trains and compares the models."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass

import numpy as np

from histobridge.core.arrays import Array, Mask, Rgb
from histobridge.core.progress import Progress
from histobridge.objects import Box
from histobridge.objects.matching import MatchCounts
from histobridge.slides import ArraySource, Slide
from histobridge.til.settings import TilSettings


@dataclass(frozen=True)
class PatchImage:
    pixels: Rgb
    um_per_px: float
    box: Box  # on the slide
    interior: Box  # relative to `box`. Boxes overlap, and interiors do not.

    def to_slide(self) -> Slide:
        return Slide("A labelled area", ArraySource(self.pixels), self.um_per_px)

    def is_in_interior(self, xy_um: Array) -> Mask:
        corner_um, size_um = np.reshape(self.interior, (2, 2))
        return np.asarray(((xy_um >= corner_um) & (xy_um < corner_um + size_um)).all(-1))


@dataclass(frozen=True)
class Patch[Prediction](ABC):
    image: PatchImage

    @abstractmethod
    def count_labels(self) -> Counter[str]:
        """Return the labeled area (µm²) or point count of each class in the interior."""

    @abstractmethod
    def list_anchors_um(self) -> Array:
        """Return labeled positions, around which training crops are sampled."""

    @abstractmethod
    def predict(self, settings: TilSettings) -> Prediction:
        """Run the task's ordinary job on this patch."""

    @abstractmethod
    def create_targets(self, settings: TilSettings) -> Array:
        """Return bytes (y, x, channel), which are 0 where there is no label. `settings` name the starting model."""

    @abstractmethod
    def count_matches(self, prediction: Prediction) -> dict[str, MatchCounts]:
        """Compare `prediction` with the labels in the interior, by class."""

    @abstractmethod
    def count_unlabeled(self, prediction: Prediction) -> Counter[str]:
        """Return the predicted area (µm²) or cell count of each class, where there are no labels."""

    @abstractmethod
    def render_overlay(self, prediction: Prediction | None) -> Rgb:
        """Return the pixels with `prediction` drawn on them, or else the labels."""


def read_patch_images(
    slide: Slide, tiles: list[Box], um_per_px: float, margin_um: int, max_count: int, progress: Progress
) -> list[PatchImage]:
    """Read a random sample of at most `max_count` of `tiles`, each with a margin of `margin_um`."""

    def read_image(tile: Box) -> PatchImage:
        progress.raise_if_cancelled()
        x, y = max(tile.x_um - margin_um, 0), max(tile.y_um - margin_um, 0)
        width = min(tile.x_um + tile.width_um + margin_um, round(slide.width_um)) - x
        height = min(tile.y_um + tile.height_um + margin_um, round(slide.height_um)) - y
        box = Box(x, y, max(width, 1), max(height, 1))
        pixels = np.array(slide.read_region(um_per_px, *(round(length_um / um_per_px) for length_um in box)))
        return PatchImage(pixels, um_per_px, box, tile._replace(x_um=tile.x_um - x, y_um=tile.y_um - y))

    return [read_image(tiles[index]) for index in np.sort(np.random.default_rng(0).permutation(len(tiles))[:max_count])]
