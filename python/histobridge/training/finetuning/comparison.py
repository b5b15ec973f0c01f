"""The metrics of the starting model and of the fine-tuned one, and the verdict that they support."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from histobridge.models import Task
from histobridge.objects.classes import CELL_CLASSES, TIL
from histobridge.objects.matching import MatchCounts
from histobridge.training.finetuning.cell_patches import COMPLETE_AREA
from histobridge.training.finetuning.labels import NOT_TIL, REGION_LABELS
from histobridge.training.finetuning.patches import Patch

Verdict = Literal["better", "no_better", "worse", "not_validated"]
type ClassCounts = dict[str, MatchCounts]

_MIN_SCORE_CHANGE = 0.02
_MIN_LABEL_AMOUNTS = {"tissue": 2000, "cells": 10}  # µm² or cells. A class with less is shown, but not judged.


class PatchPredictions(NamedTuple):
    patient: int
    patch: Patch[Any]
    before: Any
    after: Any


@dataclass(frozen=True)
class MetricRow:
    name: str
    before: float
    after: float
    support: str = ""  # the amount of labels
    decimals: int = 3

    def format_columns(self) -> tuple[str, str, str, str]:
        return self.name, f"{self.before:,.{self.decimals}f}", f"{self.after:,.{self.decimals}f}", self.support


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    headline: str
    scores: list[MetricRow]
    unlabeled_amounts: list[MetricRow]  # what each model predicts where there are no labels
    is_held_out: bool


def compare_models(task: Task, predictions: Sequence[PatchPredictions], is_held_out: bool) -> Comparison:
    before, after = pool_match_counts(predictions)
    scores = [row for name in before for row in _create_score_rows(task, name, before[name], after[name])]
    judged_names = [name for name, counts in before.items() if counts.reference_count >= _MIN_LABEL_AMOUNTS[task]]
    if not is_held_out:
        verdict, headline = _withhold_verdict(
            "no patient could be held out, so the figures are of the labels it was trained on"
        )
    elif not judged_names:
        verdict, headline = _withhold_verdict("the held-out patients have too few labels to tell")
    else:
        by_patient = defaultdict(list)
        for patch_predictions in predictions:
            by_patient[patch_predictions.patient].append(patch_predictions)
        gains = [_compute_gain(patient_predictions, judged_names) for patient_predictions in by_patient.values()]
        score_before, score_after = (_compute_mean_score(counts, judged_names) for counts in (before, after))
        verdict, headline = _decide_verdict(task, judged_names, score_before, score_after, gains)
    return Comparison(verdict, headline, scores, _create_unlabeled_rows(task, predictions), is_held_out)


def pool_match_counts(predictions: Sequence[PatchPredictions]) -> tuple[ClassCounts, ClassCounts]:
    """Return the match counts by class over all `predictions`, before and after fine-tuning."""
    before: ClassCounts = defaultdict(MatchCounts)
    after: ClassCounts = defaultdict(MatchCounts)
    for _, patch, *pair in predictions:
        for pooled, prediction in zip((before, after), pair, strict=True):
            for name, counts in patch.count_matches(prediction).items():
                pooled[name] += counts
    return before, after


def _decide_verdict(
    task: Task, names: Sequence[str], before: float, after: float, gains: list[float]
) -> tuple[Verdict, str]:
    patients = f"{len(gains)} held-out patient{'s' * (len(gains) > 1)}"
    change = f"on {patients}, the mean score went from {before:.3f} to {after:.3f}"
    if after <= before - _MIN_SCORE_CHANGE:
        return "worse", f"The new model is worse: {change}. Keep the starting model."
    if after < before + _MIN_SCORE_CHANGE:
        return "no_better", f"The new model is no better: {change}. Keep the starting model, or add labels."
    if sum(gain < -_MIN_SCORE_CHANGE for gain in gains) >= sum(gain > 0 for gain in gains):
        return "no_better", f"The new model is not reliably better: {change}, but as many patients lost as gained."
    # A model that predicts the only labeled class everywhere would score 1.
    if task == "tissue" and len(names) == 1:
        return _withhold_verdict(f"{change}, but labels of {names[0]} alone cannot show what it now wrongly calls that")
    if task == "cells" and COMPLETE_AREA not in names and (TIL not in names or len(names) == 1):
        return _withhold_verdict(f"{change}, but these points cannot show both missed and false TILs")
    return "better", f"The new model is better: {change}."


def _withhold_verdict(reason: str) -> tuple[Verdict, str]:
    return "not_validated", f"The new model is not validated: {reason}."


def _compute_score(counts: MatchCounts) -> float:
    return counts.f1 if counts.reference_count or counts.detected_count else 1


def _compute_mean_score(counts: ClassCounts, names: Sequence[str]) -> float:
    return float(np.mean([_compute_score(counts[name]) for name in names]))


def _compute_gain(predictions: Sequence[PatchPredictions], names: Sequence[str]) -> float:
    before, after = pool_match_counts(predictions)
    names = [name for name in names if before[name].reference_count or name == COMPLETE_AREA]
    return _compute_mean_score(after, names) - _compute_mean_score(before, names) if names else 0


def _create_score_rows(task: Task, name: str, before: MatchCounts, after: MatchCounts) -> list[MetricRow]:
    scores = _compute_score(before), _compute_score(after)
    if name == COMPLETE_AREA and (before.reference_count or before.detected_count or after.detected_count):
        support = f"{before.reference_count:,} TILs in complete areas"
        return [
            MetricRow("TIL F1", *scores, support),
            MetricRow("TILs found", before.detected_count, after.detected_count, support, decimals=0),
        ]
    if not before.reference_count:
        return []
    if task == "tissue":
        return [MetricRow(f"{name} Dice", *scores, f"{before.reference_count / 1e6:.3f} mm²")]
    title = "Share of rejected TILs no longer found" if name == NOT_TIL else f"Share of {name} points found"
    return [MetricRow(title, *scores, f"{before.reference_count:,} points")]


def _create_unlabeled_rows(task: Task, predictions: Sequence[PatchPredictions]) -> list[MetricRow]:
    before = sum((patch.count_unlabeled(prediction) for _, patch, prediction, _ in predictions), Counter[str]())
    after = sum((patch.count_unlabeled(prediction) for _, patch, _, prediction in predictions), Counter[str]())
    if task == "tissue":
        names = [name for name in REGION_LABELS if before[name] or after[name]]
        return [MetricRow(f"{name} (mm²)", before[name] / 1e6, after[name] / 1e6) for name in names]
    return [MetricRow(f"{name} (cells)", before[name], after[name], decimals=0) for name in CELL_CLASSES]
