"""From a head's outputs to patch scores and a bag's score.

`outputs` has a row for each patch: its logit and, from attention MIL, its attention logit.
"""

import numpy as np
from scipy.special import expit, softmax

from histobridge.core.arrays import Array


def compute_patch_scores(outputs: Array) -> Array:
    return np.asarray(expit(outputs[:, 0].astype(np.float64)))


def compute_bag_score(outputs: Array, top_patch_count: int) -> float:
    """Return the attention-pooled score if `outputs` has attention, else the mean of the highest patch scores."""
    if outputs.shape[1] > 1:
        return float(expit(softmax(outputs[:, 1].astype(np.float64)) @ outputs[:, 0]))
    return float(np.sort(compute_patch_scores(outputs))[-top_patch_count:].mean())
