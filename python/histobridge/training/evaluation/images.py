"""Score an image that is held in memory."""

from pathlib import Path

from histobridge.cells.detection.network import COARSEST_PIXEL_UM, NETWORK_PIXEL_UM
from histobridge.core.arrays import Rgb
from histobridge.slides import ArraySource, Slide, open_slide
from histobridge.til import TilResult, score_section
from histobridge.til.settings import TilSettings


def read_image(path: Path) -> Rgb:
    """Return all of the image at `path`, in its own pixels."""
    with open_slide(path, 1) as slide:
        return slide.read_level_region(0, 0, 0, slide.width, slide.height).copy()


def score_pixels(pixels: Rgb, um_per_px: float, settings: TilSettings) -> TilResult:
    """Score `pixels`, enlarged first if `um_per_px` is too coarse for the job to accept."""
    slide = Slide("A test image", ArraySource(pixels), um_per_px)
    if um_per_px > COARSEST_PIXEL_UM:
        width, height = (int(side_um / NETWORK_PIXEL_UM) for side_um in (slide.width_um, slide.height_um))
        slide = Slide(
            slide.name, ArraySource(slide.read_region(NETWORK_PIXEL_UM, 0, 0, width, height)), NETWORK_PIXEL_UM
        )
    return score_section(slide, settings)
