"""Decision thresholds from validation scores. A score above a threshold is positive."""

import numpy as np
from sklearn.metrics import roc_curve

from histobridge.core.arrays import Array, Mask

# A patch has only its core's label. If half of a positive core's patches are truly positive, this weight minimizes
# the misclassified patches; equal weights overestimate fractions.
_PATCH_SPECIFICITY_WEIGHT = 2


def compute_youden_threshold(positive: Mask, scores: Array, specificity_weight: float = 1) -> float:
    """Return the midpoint of two consecutive `scores` that maximizes sensitivity plus weighted specificity."""
    false_positive_rates, true_positive_rates, thresholds = roc_curve(positive, scores, drop_intermediate=False)
    if len(thresholds) < 3:
        return float(thresholds[-1])
    youden_values = (true_positive_rates - specificity_weight * false_positive_rates)[1:-1]
    best_indices = np.flatnonzero(np.isclose(youden_values, youden_values.max())) + 1
    index = best_indices[len(best_indices) // 2]
    return float((thresholds[index] + thresholds[index + 1]) / 2)


def compute_patch_threshold(is_in_positive_core: Mask, scores: Array) -> float:
    """Return Youden's threshold, or the midpoint of the mean scores on its two sides if that is higher.

    Positive cores hold negative patches too, so Youden's threshold can fall among the negative ones by chance.
    """
    threshold = compute_youden_threshold(is_in_positive_core, scores, _PATCH_SPECIFICITY_WEIGHT)
    is_above = scores > threshold
    if is_above.all() or not is_above.any():
        return threshold
    return max(threshold, float(scores[is_above].mean() + scores[~is_above].mean()) / 2)
