"""Metrics of detected nuclei against labeled ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import shapely
from scipy.spatial import KDTree
from scipy.stats import spearmanr

from histobridge.core.arrays import Array
from histobridge.objects import Cells
from histobridge.objects.classes import CELL_CLASSES, EPITHELIAL, TIL
from histobridge.objects.matching import MATCH_RADIUS_UM, MatchCounts, match_points
from histobridge.training.datasets.fields import DatasetField

type CellResults = Sequence[tuple[DatasetField, Cells]]

_MIN_PATIENT_TIL_COUNT = 20


def _measure_all_classes(results: CellResults) -> dict[str, float]:
    by_field = {
        name: [
            match_points(cells.select_class(name).xy * field.um_per_px, field.get_class_points_um(name))
            for field, cells in results
        ]
        for name in CELL_CLASSES
    }
    pooled = {name: sum(field_counts, MatchCounts()) for name, field_counts in by_field.items()}
    return {f"{name} F1": counts.f1 for name, counts in pooled.items()} | {
        "mean F1 of the classes": float(np.mean([counts.f1 for counts in pooled.values()])),
        "any-cell F1": sum(
            (match_points(cells.xy * field.um_per_px, field.get_points_um()) for field, cells in results), MatchCounts()
        ).f1,
        "TIL count over true count": pooled[TIL].count_ratio,
        "log error of a patient's TIL count": _measure_log_error(results, by_field[TIL]),
        "TIL count Spearman": spearmanr(
            [counts.detected_count for counts in by_field[TIL]], [counts.reference_count for counts in by_field[TIL]]
        ).statistic,
    }


def _measure_tils(results: CellResults) -> dict[str, float]:
    """Return TIL F1 where every TIL is marked, and the fraction of each kind of other nucleus that is called a TIL."""
    field_counts = []
    confusions = dict.fromkeys(("epithelial nuclei", "macrophages", "apoptotic bodies"), MatchCounts())
    for field, cells in results:
        tils_um = _clip_to_complete_box(field, cells.select_class(TIL).xy * field.um_per_px)
        reference_um = _clip_to_complete_box(field, field.get_class_points_um(TIL))
        all_points_um, labels = field.get_points_um(), field.points["label"].to_numpy()
        is_near_til, is_near_unknown = (
            KDTree(points_um).query(tils_um)[0] <= MATCH_RADIUS_UM
            for points_um in (field.get_class_points_um(TIL), all_points_um[labels == "unlabeled"])
        )
        field_counts.append(match_points(tils_um[is_near_til | ~is_near_unknown], reference_um))
        others_um = (
            field.get_class_points_um(EPITHELIAL),
            all_points_um[labels == "macrophage"],
            all_points_um[labels == "apoptotic_body"],
        )
        for name, points_um in zip(confusions, others_um, strict=True):
            confusions[name] += match_points(tils_um[~is_near_til], _clip_to_complete_box(field, points_um))
    counts = sum(field_counts, MatchCounts())
    return {
        "log error of a patient's TIL count": _measure_log_error(results, field_counts),
        "marked TILs": counts.reference_count,
        "TIL F1": counts.f1,
        "TIL count over true count": counts.count_ratio,
    } | {
        f"share of {name} called TIL": count.matched_count / count.reference_count
        for name, count in confusions.items()
        if count.reference_count
    }


def _measure_log_error(results: CellResults, field_counts: Sequence[MatchCounts]) -> float:
    """Return the root mean square over patients of log(detected / labeled), less that of random errors."""
    by_patient: dict[str, MatchCounts] = defaultdict(MatchCounts)
    for (field, _), counts in zip(results, field_counts, strict=True):
        by_patient[field.patient] += counts
    excess_squares = [
        np.log(counts.count_ratio) ** 2
        - (counts.detected_count + counts.reference_count - 2 * counts.matched_count)
        / (counts.detected_count * counts.reference_count)
        for counts in by_patient.values()
        if counts.detected_count and counts.reference_count >= _MIN_PATIENT_TIL_COUNT
    ]
    return float(np.sqrt(max(np.mean(excess_squares), 0))) if len(excess_squares) > 2 else np.nan


def _clip_to_complete_box(field: DatasetField, points_um: Array) -> Array:
    if field.complete_box_px is None:
        return points_um
    low_um, high_um = np.reshape(field.complete_box_px, (2, 2)) * field.um_per_px
    return points_um.compress(((points_um >= low_um) & (points_um <= high_um)).all(1), axis=0)


def _measure_outlines(results: CellResults) -> dict[str, float]:
    counts, iou_sum = MatchCounts(), 0.0
    for field, cells in results:
        assert cells.outlines is not None or not len(cells)
        nuclei = field.read_mask(field.um_per_px)
        areas = np.bincount(nuclei.ravel())
        best_ious = np.zeros(len(areas))
        for outline in [] if cells.outlines is None else cells.outlines:
            (left, top), (right, bottom) = outline.min(0).clip(0).astype(int), outline.max(0).astype(int) + 1
            window = nuclei[top:bottom, left:right]
            rows, columns = np.indices(window.shape) + 0.5
            covered = window[shapely.contains_xy(shapely.Polygon(outline), columns + left, rows + top)]
            intersections = np.bincount(covered, minlength=len(areas))
            best_ious = np.maximum(best_ious, intersections / np.maximum(len(covered) + areas - intersections, 1))
        matched = best_ious[1:][best_ious[1:] > 0.5]  # Above a half, an outline can match only one nucleus.
        counts += MatchCounts(len(matched), len(cells), int(np.count_nonzero(areas[1:])))
        iou_sum += matched.sum()
    return {
        "outline F1 at IoU 0.5": counts.f1,
        "panoptic quality": counts.f1 * iou_sum / max(counts.matched_count, 1),
    }


CELL_METRICS: dict[str, Callable[[CellResults], dict[str, float]]] = {
    "brca_m2c": _measure_all_classes,
    "nucls_full": _measure_tils,
    "breastpathq_cells": _measure_tils,
    "monuseg": _measure_outlines,
    "tnbc": _measure_outlines,
}
