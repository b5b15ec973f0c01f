"""Run the jobs on held-out images, and gather their metrics."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from histobridge.cells import detect_cells
from histobridge.core.errors import HistoBridgeError
from histobridge.core.progress import Progress
from histobridge.models import Task
from histobridge.objects import Cells
from histobridge.objects.classes import TIL
from histobridge.slides import ArraySource, Slide
from histobridge.til.settings import TilSettings
from histobridge.tissue import TissueMap, classify_tissue
from histobridge.training.datasets.fields import DatasetField, read_fields
from histobridge.training.evaluation.cell_metrics import CELL_METRICS
from histobridge.training.evaluation.expert_metrics import measure_expert_agreement
from histobridge.training.evaluation.perturbations import PERTURBATIONS
from histobridge.training.evaluation.refusal_metrics import (
    measure_other_stains,
    measure_pixel_size_check,
    measure_scored_fields,
)
from histobridge.training.evaluation.stability_metrics import (
    measure_ffpe_perturbations,
    measure_frozen_perturbations,
    measure_scanner_pairs,
    measure_serial_sections,
)
from histobridge.training.evaluation.tissue_metrics import TISSUE_METRICS

_METRICS: dict[Task, Mapping[str, Callable[[Any], dict[str, float]]]] = {
    "tissue": TISSUE_METRICS,
    "cells": CELL_METRICS,
}
_SCORE_METRICS: tuple[tuple[str, Callable[[Path, TilSettings, Progress], dict[str, float]]], ...] = (
    ("htt_feedback", measure_expert_agreement),
    ("her2st", measure_serial_sections),
    ("her2st", measure_frozen_perturbations),
    ("nki_vgh", measure_ffpe_perturbations),
    ("scanner_pairs", measure_scanner_pairs),
    ("bach", measure_scored_fields),
    ("other_stains", measure_other_stains),
    ("nki_vgh", measure_pixel_size_check),
)


def evaluate_score(data_directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return the metrics of the whole sTIL job on those datasets that `data_directory` holds."""
    metrics: dict[str, dict[str, float]] = defaultdict(dict)
    for dataset_name, measure in _SCORE_METRICS:
        if (data_directory / dataset_name).is_dir():
            metrics[dataset_name] |= measure(data_directory / dataset_name, settings, progress)
    if not metrics:
        raise HistoBridgeError(f"{data_directory} holds none of the data sets {', '.join(dict(_SCORE_METRICS))}.")
    return flatten_metrics(metrics)


def evaluate_network(
    task: Task, data_directory: Path, settings: TilSettings, progress: Progress, fold: int | None = None
) -> dict[str, float]:
    """Return the metrics of the `task` network on the test splits, or on a `fold` of the training patients."""
    fields = [
        field
        for field in read_fields(data_directory, _METRICS[task])
        if (field.is_test if fold is None else not field.is_test and field.fold == fold)
    ]
    if not fields:
        raise HistoBridgeError(f"{data_directory} has no fields in that split or fold; check its manifests.")
    return evaluate_fields(task, fields, settings, progress)


def evaluate_fields(
    task: Task, fields: Sequence[DatasetField], settings: TilSettings, progress: Progress
) -> dict[str, float]:
    settings = settings.model_copy(update={"check_stain": False, "check_pixel_size": False})  # measured separately

    def run_job(field: DatasetField) -> TissueMap | Cells:
        with field.open_slide() as slide:
            return classify_tissue(slide, settings) if task == "tissue" else detect_cells(slide, settings)

    results = defaultdict(list)
    for field, result in zip(fields, progress.map_in_threads("Scoring fields", run_job, fields, 1), strict=True):
        results[field.dataset.name].append((field, result))
    metrics = {name: {"fields": len(pairs)} | _METRICS[task][name](pairs) for name, pairs in results.items()}
    if task == "cells" and "brca_m2c" in results:
        metrics["brca_m2c"] |= _measure_count_changes([field for field, _ in results["brca_m2c"]], settings, progress)
    return flatten_metrics(metrics)


def flatten_metrics(metrics: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Return rounded, finite metrics under the keys "SET METRIC"."""
    return {
        f"{dataset_name} {key}": round(float(value), 4)
        for dataset_name, values in metrics.items()
        for key, value in values.items()
        if np.isfinite(value)
    }


def _measure_count_changes(
    fields: Sequence[DatasetField], settings: TilSettings, progress: Progress
) -> dict[str, float]:
    def count_tils(field: DatasetField) -> list[int]:
        pixels = field.read_pixels(field.um_per_px)
        versions = [pixels, *(perturb(pixels) for perturb in PERTURBATIONS.values())]
        slides = (Slide(field.path.name, ArraySource(version), field.um_per_px) for version in versions)
        return [len(detect_cells(slide, settings).select_class(TIL)) for slide in slides]

    baseline_count, *perturbed_counts = np.sum(
        list(progress.map_in_threads("Perturbing fields", count_tils, fields, 1)), axis=0
    )
    return {
        f"change in TIL count with {name}": count / max(baseline_count, 1) - 1
        for name, count in zip(PERTURBATIONS, perturbed_counts, strict=True)
    }
