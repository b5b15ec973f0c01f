"""The verdict on a fine-tuned model."""

from collections import Counter

import pytest

from histobridge.objects.matching import MatchCounts
from histobridge.training.finetuning.cell_patches import COMPLETE_AREA
from histobridge.training.finetuning.comparison import PatchPredictions, compare_models


class MockPatch:
    """A patch whose prediction is its score for each class, in percent."""

    def count_matches(self, prediction):
        return {name: MatchCounts(100 * score, 10_000, 10_000) for name, score in prediction.items()}

    def count_unlabeled(self, prediction):
        return Counter()


@pytest.mark.parametrize(
    ("task", "names", "changes", "expected_verdict"),
    [
        ("tissue", ["Tumor", "Stroma"], [10, 5], "better"),
        ("tissue", ["Tumor", "Stroma"], [1, 1], "no_better"),
        ("tissue", ["Tumor", "Stroma"], [30, -10], "no_better"),
        ("tissue", ["Tumor"], [-10], "worse"),
        ("tissue", ["Tumor"], [30], "not_validated"),
        ("cells", ["TIL"], [30], "not_validated"),
        ("cells", [COMPLETE_AREA], [30], "better"),
    ],
)
def test_verdict_claims_no_more_than_the_labels_show(task, names, changes, expected_verdict):
    predictions = [
        PatchPredictions(patient, MockPatch(), dict.fromkeys(names, 60), dict.fromkeys(names, 60 + change))
        for patient, change in enumerate(changes)
    ]
    assert compare_models(task, predictions, is_held_out=True).verdict == expected_verdict
