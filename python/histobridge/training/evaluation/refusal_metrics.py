"""Whether images without invasive carcinoma, of another stain or of a wrong pixel size are refused a score."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from histobridge.core.errors import HistoBridgeError
from histobridge.core.progress import Progress
from histobridge.slides import open_slide
from histobridge.tables import read_table
from histobridge.til.settings import TilSettings
from histobridge.tissue import classify_tissue
from histobridge.training.datasets.fields import read_available_fields
from histobridge.training.evaluation.images import read_image, score_pixels
from histobridge.training.evaluation.tissue_metrics import compute_mean

_UNKNOWN_PIXEL_UM = 0.5


def measure_scored_fields(directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return, by the image label of the test fields in `directory`, the fraction that get a score."""
    is_scored = defaultdict(list)
    for field in read_available_fields(directory.parent, [directory.name]):
        if field.is_test:
            progress.raise_if_cancelled()
            is_scored[field.label].append(_is_scored(field.path, field.um_per_px, settings))
    return {f"share of {label} fields scored": compute_mean(values) for label, values in is_scored.items()}


def measure_other_stains(directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return how many images of the `other_stains` set in `directory` get a score."""
    table = read_table(directory / "manifest.csv", ["file", "um_per_px"])
    sizes_um = np.nan_to_num(table.parse_numbers("um_per_px"), nan=_UNKNOWN_PIXEL_UM)
    images = list(zip(table.get_text("file"), sizes_um, strict=True))
    results = progress.map_in_threads(
        "Scoring other stains", lambda image: _is_scored(directory / image[0], image[1], settings), images, 1
    )
    return {"images": len(images), "images scored": sum(results)}


def measure_pixel_size_check(directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return the fraction of the test fields in `directory` that are refused, by the error of their pixel size."""
    fields = [field for field in read_available_fields(directory.parent, [directory.name]) if field.is_test]
    metrics = {}
    for factor in (0.5, 1, 2):
        refused_count = 0
        for field in fields:
            progress.raise_if_cancelled()
            try:
                with open_slide(field.path, factor * field.um_per_px) as slide:
                    classify_tissue(slide, settings)
            except HistoBridgeError:
                refused_count += 1
        metrics[f"share refused at {factor:g} times the pixel size"] = refused_count / len(fields)
    return metrics


def _is_scored(path: Path, um_per_px: float, settings: TilSettings) -> bool:
    pixels = read_image(path)
    try:
        return score_pixels(pixels, um_per_px, settings).summary.status == "scored"
    except HistoBridgeError:  # The pixel size was refused.
        return False
