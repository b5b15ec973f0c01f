"""Matching of detected points to reference points."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from histobridge.core.arrays import Array

MATCH_RADIUS_UM = 3


@dataclass(frozen=True)
class MatchCounts:
    matched_count: int = 0
    detected_count: int = 0
    reference_count: int = 0

    def __add__(self, other: MatchCounts) -> MatchCounts:
        return MatchCounts(
            self.matched_count + other.matched_count,
            self.detected_count + other.detected_count,
            self.reference_count + other.reference_count,
        )

    @property
    def f1(self) -> float:
        return 2 * self.matched_count / max(self.detected_count + self.reference_count, 1)

    @property
    def count_ratio(self) -> float:
        return self.detected_count / max(self.reference_count, 1)


def match_points(detected_um: Array, reference_um: Array) -> MatchCounts:
    """Count the pairs of a maximum one-to-one matching within `MATCH_RADIUS_UM`."""
    pairs = KDTree(detected_um).sparse_distance_matrix(KDTree(reference_um), MATCH_RADIUS_UM, output_type="ndarray")
    adjacency = csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])), (len(detected_um), len(reference_um)))
    return MatchCounts(int((maximum_bipartite_matching(adjacency) >= 0).sum()), len(detected_um), len(reference_um))
