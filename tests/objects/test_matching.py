"""Matching of detected points with labeled ones."""

import numpy as np

from histobridge.objects.matching import MatchCounts, match_points


def test_matching_is_one_to_one_and_maximal():
    assert match_points(np.array([[0, 0], [0.5, 0], [50, 0]]), np.array([[0, 0]])) == MatchCounts(1, 3, 1)
    assert match_points(np.array([[0, 0], [3.5, 0]]), np.array([[1, 0], [-2.5, 0]])).f1 == 1
