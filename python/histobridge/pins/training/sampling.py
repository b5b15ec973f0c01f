"""The choice of the patches that an epoch trains on."""

import numpy as np

from histobridge.core.arrays import Array
from histobridge.pins.settings import FitSettings


def sample_patches(scores: Array, settings: FitSettings, rng: np.random.Generator) -> Array:
    """Return indices into one bag, given the current `scores` of its patches."""
    if settings.method == "naive":
        return np.arange(len(scores))
    if settings.method == "max":
        return rng.choice(np.flatnonzero(scores == scores.max()), 1)
    weights = scores.astype(np.float64) ** settings.alpha + settings.c  # the paper's equation 1
    return rng.choice(len(scores), max(1, round(settings.sample_share * len(scores))), p=weights / weights.sum())
