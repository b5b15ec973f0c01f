"""Partitions of cores into training, validation and test sets that share no patient."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from histobridge.core.arrays import Array, Mask
from histobridge.core.errors import HistoBridgeError
from histobridge.pins.data.cores import Core
from histobridge.tables import normalize_text

_VALIDATION_FOLD_COUNT = 4  # One of these is the validation set.
_MIN_MEAN_CORES_PER_SLIDE = 2  # With fewer, a slide is a bag and not a TMA.


@dataclass(frozen=True)
class Split:
    """Indices of cores."""

    name: str
    train: Array
    validation: Array
    test: Array


def describe_missing_patients(cores: Sequence[Core]) -> list[str]:
    missing_count = sum(not core.patient for core in cores)
    if not missing_count:
        return []
    finding = f"{missing_count} of {len(cores)} cores have no patient"
    if missing_count == len(cores):
        finding = "No core has a patient"
    return [f"{finding}, so one patient's cores may lie on two sides of a split, which would flatter the figures."]


def create_training_split(cores: Sequence[Core], positive: Mask, seed: int) -> Split:
    """Return a split with no test set."""
    return _create_split("", np.arange(len(cores)), np.empty(0, int), _assign_groups(cores), positive, seed)


def create_folds(cores: Sequence[Core], positive: Mask, fold_count: int, seed: int) -> tuple[list[Split], list[str]]:
    """Return one split for each TMA slide, or else up to `fold_count` splits of whole patients; and notes."""
    groups, slides = _assign_groups(cores), np.array([core.slide for core in cores])
    slide_names, notes = list(dict.fromkeys(slides.tolist())), describe_missing_patients(cores)
    if "" in slide_names and len(slide_names) > 1:
        raise HistoBridgeError(
            f"Core {cores[slides.tolist().index('')].name} has no slide, while others have; "
            "give every core its slide, or none."
        )
    if 1 < len(slide_names) <= len(cores) / _MIN_MEAN_CORES_PER_SLIDE:
        test_sets = {f"Slide {name}": np.flatnonzero(slides == name) for name in slide_names}
    else:
        if len(slide_names) > 1:
            groups = _merge_groups_by_slide(groups, slides)
        folds = _partition_groups(groups, positive, fold_count, seed)
        test_sets = {f"Fold {number}": np.flatnonzero(fold) for number, fold in enumerate(folds, start=1)}
        notes.append(f"There are no slides of several cores to hold out, so {len(folds)} grouped folds were used.")
    splits = []
    for name, test in test_sets.items():
        development = np.flatnonzero(~np.isin(groups, groups[test]))
        if excluded_count := len(cores) - len(test) - len(development):
            notes.append(f"{name}: {excluded_count} cores on other slides share its patients, and were not trained on.")
        if len(set(positive[test])) == 1:
            notes.append(f"{name} holds one class only, so it has no AUROC.")
        splits.append(_create_split(name, development, test, groups, positive, seed))
    return splits, notes


def _assign_groups(cores: Sequence[Core]) -> Array:
    """Return each core's group: its patient or, if it has none, its section or its own position in a TMA."""
    keys = [
        normalize_text(core.patient) or (core.image.identity, core.name if core.is_in_grid else "") for core in cores
    ]
    indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    return np.array([indices[key] for key in keys])


def _merge_groups_by_slide(groups: Array, slides: Array) -> Array:
    groups = groups.copy()
    for slide in np.unique(slides):
        slide_groups = groups[slides == slide]
        groups[np.isin(groups, slide_groups)] = slide_groups[0]
    return groups


def _create_split(name: str, development: Array, test: Array, groups: Array, positive: Mask, seed: int) -> Split:
    """Divide the `development` indices into training and validation sets that each have both classes."""
    groups, positive = groups[development], positive[development]
    # With few patients, only a larger fold may have both classes.
    for fold_count in range(_VALIDATION_FOLD_COUNT, 1, -1):
        folds = _partition_groups(groups, positive, fold_count, seed)
        if folds := [fold for fold in folds if len(set(positive[fold])) == len(set(positive[~fold])) == 2]:
            # Ties are broken at random, since the first fold always has the largest group.
            np.random.default_rng(seed).shuffle(folds)
            validation = min(folds, key=lambda fold: _compute_balance_error(fold, positive))
            return Split(name, development[~validation], development[validation], test)
    raise HistoBridgeError(
        f"{f'Without {name.lower()}, there' if name else 'There'} are {positive.sum()} positive and "
        f"{(~positive).sum()} negative cores, too few to both train and validate on each class from "
        "different patients; label more cores."
    )


def _compute_balance_error(validation: Mask, positive: Mask) -> float:
    """Return the squared error of the fraction of each class that is in `validation`."""
    return float(sum((validation[mask].mean() - 1 / _VALIDATION_FOLD_COUNT) ** 2 for mask in (positive, ~positive)))


def _partition_groups(groups: Array, positive: Mask, fold_count: int, seed: int) -> list[Mask]:
    """Return the masks of up to `fold_count` non-empty folds of whole groups, stratified by `positive`."""
    fold_count = min(fold_count, len(set(groups)))
    if fold_count < 2:
        return [np.ones(len(groups), bool)]
    splitter_type = StratifiedGroupKFold if fold_count <= np.bincount(positive).max() else GroupKFold
    splitter = splitter_type(fold_count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # `create_folds` notes each one-class fold.
        return [np.isin(groups, groups[test]) for _, test in splitter.split(groups, positive, groups) if len(test)]
