"""The comparison as text and as HTML. The HTML is stored with the model, so it names no image or patient."""

from collections.abc import Sequence
from pathlib import Path

import cv2

from histobridge.core.arrays import Rgb
from histobridge.models import ModelCard
from histobridge.reports.html import write_html_report
from histobridge.training.finetuning import cell_patches, tissue_patches
from histobridge.training.finetuning.comparison import Comparison, PatchPredictions, pool_match_counts

REPORT_FILE_NAME = "report.html"
_PATCHES_PER_EXTREME = 2  # The report shows the patches with the largest gain and with the smallest.
_MAX_OVERLAY_PX = 560


def format_comparison(comparison: Comparison, notes: Sequence[str]) -> str:
    tables = {"On your labels": comparison.scores, "Found around them": comparison.unlabeled_amounts}
    width = max(len(name) for title, rows in tables.items() for name in (title, *(row.name for row in rows)))
    lines = [comparison.headline]
    for title, rows in tables.items():
        lines.append("")
        for name, before, after, support in [(title, "Before", "After", ""), *(row.format_columns() for row in rows)]:
            lines.append(f"{name:<{width}}  {before:>7}  {after:>7}  {support}".rstrip())
    return "\n".join([*lines, "", *notes])


def write_report(
    path: Path, card: ModelCard, comparison: Comparison, notes: Sequence[str], predictions: Sequence[PatchPredictions]
) -> None:
    ranked = sorted(predictions, key=_compute_patch_gain, reverse=True)
    del ranked[_PATCHES_PER_EXTREME:-_PATCHES_PER_EXTREME]
    write_html_report(
        path,
        "fine_tuning.html",
        card=card,
        comparison=comparison,
        notes=notes,
        colors=(tissue_patches if card.task == "tissue" else cell_patches).LABEL_COLORS,
        patch_count=len(predictions),
        patches=[
            (patch.image.box, [_downscale(patch.render_overlay(prediction)) for prediction in (None, before, after)])
            for _, patch, before, after in ranked
        ],
    )


def _compute_patch_gain(predictions: PatchPredictions) -> int:
    """Return the change in twice the true positives less the false positives."""
    before, after = (
        sum(3 * counts.matched_count - counts.detected_count for counts in by_class.values())
        for by_class in pool_match_counts([predictions])
    )
    return after - before


def _downscale(image: Rgb) -> Rgb:
    scale = min(1, _MAX_OVERLAY_PX / max(image.shape))
    downscaled: Rgb = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA).view("uint8")
    return downscaled
