import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from histobridge.pins.evaluation.metrics import compute_confusion_matrix, compute_metrics, compute_run_metrics


def test_metrics_follow_from_the_papers_confusion_matrix():
    counts = [113, 35, 10, 76]
    positive, predicted = np.repeat([0, 0, 1, 1], counts) > 0, np.repeat([0, 1, 0, 1], counts) > 0
    scores = np.random.default_rng(0).integers(5, size=234) + predicted
    metrics = compute_metrics(positive, scores, predicted)
    assert compute_confusion_matrix(positive, predicted) == [[113, 35], [10, 76]]
    assert metrics.auroc == pytest.approx(roc_auc_score(positive, scores))
    expected = [76 / 86, 113 / 148, 189 / 234, 152 / 197]
    assert [metrics.sensitivity, metrics.specificity, metrics.accuracy, metrics.f1] == pytest.approx(expected)


def test_fold_of_one_class_has_no_auroc_and_is_left_out_of_the_mean():
    positive, scores = np.array([False, False, False, True]), np.array([0.2, 0.8, 0.2, 0.8])
    run = compute_run_metrics(positive, scores, scores > 0.5, [("one class", [0, 1]), ("both", [2, 3])])
    assert [run.folds[0].auroc, run.folds[0].average_precision, run.folds[0].sensitivity] == [None] * 3
    assert [run.mean.auroc, run.sd.auroc, run.folds_counted["auroc"]] == [1, None, 1]
