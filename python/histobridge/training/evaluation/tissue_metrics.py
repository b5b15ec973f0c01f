"""Metrics of tissue classes against masks, points and image labels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from histobridge.core.arrays import Array
from histobridge.objects import morphology
from histobridge.objects.classes import CLASS_REGISTRY, NECROSIS, NON_INVASIVE, STROMA, TIL, TISSUE_CLASSES, TUMOR
from histobridge.objects.matching import MatchCounts
from histobridge.til.settings import ScoreSettings
from histobridge.tissue import TissueMap
from histobridge.training.datasets.catalog import (
    ALL_CLASS_BITS,
    EPITHELIUM_BIT,
    GLASS_BIT,
    NECROSIS_BIT,
    STROMA_BIT,
    get_class_bit,
)
from histobridge.training.datasets.fields import DatasetField

type TissueResults = Sequence[tuple[DatasetField, TissueMap]]

# A lymphocyte is in an aggregate when this many others lie within this distance.
_AGGREGATE_NEIGHBOR_COUNT, _AGGREGATE_RADIUS_UM = 8, 25
_MIN_TUMOR_FRACTION = 0.02  # of a patch, for it to count as holding tumor
_MIN_CELLULARITY = 0.1
_MIN_LABELED_TILE_UM2 = 5000  # half a tile
# By class index.
_CLASS_BITS = np.array([GLASS_BIT, *(get_class_bit(CLASS_REGISTRY[name].channel or name) for name in TISSUE_CLASSES)])
# Each metric's class bit in the labels, and the classes of a result that count as it.
_DICE_CLASSES = {
    "epithelium": (EPITHELIUM_BIT, (TUMOR, NON_INVASIVE)),
    "stroma": (STROMA_BIT, (STROMA,)),
    "tumor": (EPITHELIUM_BIT, (TUMOR,)),
    "necrosis": (NECROSIS_BIT, (NECROSIS,)),
}


def compute_mean(values: Sequence[float] | Array) -> float:
    """Return the mean of `values`, or NaN if there are none."""
    return float(np.mean(values)) if len(values) else np.nan


def iterate_labeled_pixels(field: DatasetField) -> Iterator[tuple[int, Array]]:
    """Yield, for each mask value of `field`, the class bits that it allows and the centers of its pixels."""
    labels = field.read_mask(field.um_per_px)
    for code, allowed in field.dataset.tissue_codes.items():
        yield allowed, np.argwhere(labels == code)[:, ::-1] + 0.5


def _measure_dice(results: TissueResults, names: Sequence[str]) -> dict[str, float]:
    """Return Dice over the pixels whose label says whether they are of the class."""
    counts_by_name: dict[str, MatchCounts] = defaultdict(MatchCounts)
    for field, tissue in results:
        predicted = {
            name: np.logical_or.reduce([tissue.mask(class_name) for class_name in _DICE_CLASSES[name][1]])
            for name in names
        }
        for allowed, centers_px in iterate_labeled_pixels(field):
            for name, mask in predicted.items():
                bit, predicted_count = _DICE_CLASSES[name][0], int(tissue.grid.contains_points(mask, centers_px).sum())
                if allowed == bit:
                    counts_by_name[name] += MatchCounts(predicted_count, predicted_count, len(centers_px))
                elif allowed != ALL_CLASS_BITS - EPITHELIUM_BIT or bit == EPITHELIUM_BIT:
                    counts_by_name[name] += MatchCounts(0, predicted_count, 0)
    return {
        f"{name} Dice": counts.f1 for name, counts in counts_by_name.items() if counts.reference_count
    } | _measure_confidence(results)


def _measure_confidence(results: TissueResults) -> dict[str, float]:
    """Return how well low confidence picks out the tiles whose labeled pixels have the wrong class."""
    confidences, wrong_areas_um2, labeled_areas_um2 = [], [], []
    for field, tissue in results:
        assert tissue.confidence
        areas_um2 = np.zeros((2, *tissue.confidence.values.shape))  # right, wrong
        for allowed, centers_px in iterate_labeled_pixels(field):
            is_wrong = ~tissue.grid.contains_points(_CLASS_BITS[tissue.class_indices] & allowed > 0, centers_px)
            columns, rows = ((centers_px - tissue.confidence.corner_px) // tissue.confidence.tile_px).astype(int).T
            np.add.at(areas_um2, (is_wrong.astype(int), rows, columns), field.um_per_px**2)
        is_used = (areas_um2.sum(0) >= _MIN_LABELED_TILE_UM2) & ~np.isnan(tissue.confidence.values)
        confidences += tissue.confidence.values[is_used].tolist()
        wrong_areas_um2 += areas_um2[1][is_used].tolist()
        labeled_areas_um2 += areas_um2.sum(0)[is_used].tolist()
    error_rates = np.divide(wrong_areas_um2, labeled_areas_um2)[np.argsort(confidences, kind="stable")]
    least_confident, *_, most_confident = np.array_split(error_rates, 5)
    return {
        "error rate in the least confident fifth of tiles": compute_mean(least_confident),
        "error rate in the most confident fifth of tiles": compute_mean(most_confident),
    }


def _measure_invasiveness(results: TissueResults) -> dict[str, float]:
    is_correct, remaining_stroma_fractions = defaultdict(list), []
    for field, tissue in results:
        tumor, non_invasive, stroma = (tissue.mask(name) for name in (TUMOR, NON_INVASIVE, STROMA))
        is_invasive = field.dataset.invasive_labels[field.label]
        excess = int(tumor.sum()) - int(non_invasive.sum())
        is_correct[is_invasive].append(excess > 0 if is_invasive else excess < 0)
        if is_invasive and stroma.any():
            remaining_stroma_fractions.append(
                (stroma & ~morphology.dilate_mask(non_invasive, ScoreSettings().halo_um)).sum() / stroma.sum()
            )
    recalls = [compute_mean(is_correct[is_invasive]) for is_invasive in (True, False)]
    return {
        "invasive recall": recalls[0],
        "non-invasive recall": recalls[1],
        "mean recall": compute_mean(recalls),
        "median share of stroma left after the halo": np.median(remaining_stroma_fractions)
        if remaining_stroma_fractions
        else np.nan,
        "mean share of stroma left after the halo": compute_mean(remaining_stroma_fractions),
    }


def _measure_aggregates(results: TissueResults) -> dict[str, float]:
    in_stroma: list[float] = []
    for field, tissue in results:
        points_um = field.get_class_points_um(TIL)
        neighbor_counts = KDTree(points_um).query_ball_point(points_um, _AGGREGATE_RADIUS_UM, return_length=True)
        aggregated_px = points_um[neighbor_counts > _AGGREGATE_NEIGHBOR_COUNT] / field.um_per_px
        in_stroma += tissue.grid.contains_points(tissue.mask(STROMA), aggregated_px).tolist()
    return {"share of aggregated lymphocytes in Stroma": compute_mean(in_stroma)}


def _measure_tumor_detection(results: TissueResults) -> dict[str, float]:
    cellularity = np.array([float(field.label) for field, _ in results])
    tumor_fractions = []
    for field, tissue in results:
        with field.open_slide() as slide:
            tumor_fractions.append(
                morphology.compute_area_mm2(tissue.mask(TUMOR)) * 1e6 / (slide.width_um * slide.height_um)
            )
    has_tumor = np.array(tumor_fractions) > _MIN_TUMOR_FRACTION
    return {
        "share of tumor-free patches with Tumor": compute_mean(has_tumor[cellularity == 0]),
        "share of cellular patches without Tumor": compute_mean(~has_tumor[cellularity >= _MIN_CELLULARITY]),
    }


TISSUE_METRICS: dict[str, Callable[[TissueResults], dict[str, float]]] = {
    "nki_vgh": lambda results: _measure_dice(results, ("epithelium", "stroma")),
    "bcss_more": lambda results: _measure_dice(results, tuple(_DICE_CLASSES)),
    "bach": _measure_invasiveness,
    "brca_m2c": _measure_aggregates,
    "breastpathq": _measure_tumor_detection,
}
