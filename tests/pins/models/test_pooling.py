import pytest
from scipy.special import logit

from histobridge.pins.models.pooling import compute_bag_score


def test_bag_score_is_the_mean_of_the_top_patches():
    logits = logit([0.1, 0.9, 0.5, 0.6, 0.7, 0.8, 0.2])[:, None]
    assert compute_bag_score(logits, 5) == pytest.approx(0.7)
    assert compute_bag_score(logits[:2], 5) == pytest.approx(0.5)
