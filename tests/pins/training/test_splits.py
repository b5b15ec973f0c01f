import numpy as np
import pytest

from histobridge.core.errors import HistoBridgeError
from histobridge.pins.data.cores import Core, SourceImage
from histobridge.pins.training.splits import create_folds, create_training_split

pytestmark = pytest.mark.filterwarnings("error")


def create_cores(patients, slides=None):
    return [
        Core(str(index), SourceImage(str(index), str(index), 0.5, None), patient=patient, slide=slide)
        for index, (patient, slide) in enumerate(zip(patients, slides or [""] * len(patients), strict=True))
    ]


@pytest.mark.parametrize("has_slides", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_sets_of_a_split_share_no_patient(has_slides, seed):
    patient_ids = np.random.default_rng(seed).integers(60, size=120)
    slides = [str(index // 30) * has_slides for index in range(120)]
    cores = create_cores([f"{'Pp'[index % 2]} {patient_id}" for index, patient_id in enumerate(patient_ids)], slides)
    splits, notes = create_folds(cores, patient_ids % 3 == 0, 4, seed)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(120))
    assert any("share its patients" in note for note in notes) == has_slides
    for split in splits:
        patient_sets = [set(patient_ids[indices]) for indices in (split.train, split.validation, split.test)]
        assert sum(map(len, patient_sets)) == len(set.union(*patient_sets))
        assert len(split.validation) / (len(split.train) + len(split.validation)) == pytest.approx(0.25, abs=0.05)
        assert len({slides[index] for index in split.test}) == 1


def test_grouped_folds_are_stratified_and_depend_on_the_seed():
    cores, positive = create_cores([str(index // 2) for index in range(48)]), np.arange(48) < 16

    def list_test_sets(seed):
        return [split.test.tolist() for split in create_folds(cores, positive, 4, seed)[0]]

    assert [(len(test), positive[test].sum()) for test in list_test_sets(0)] == [(12, 4)] * 4
    assert list_test_sets(0) == list_test_sets(0) != list_test_sets(1)


@pytest.mark.parametrize(("fold_count", "expected_count"), [(6, 6), (10, 10), (100, 12)])
def test_folds_may_outnumber_the_cores_of_a_class(fold_count, expected_count):
    splits, _ = create_folds(create_cores("abcdefghijkl"), np.arange(12) < 5, fold_count, 0)
    assert len(splits) == expected_count
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(12))


@pytest.mark.parametrize("patients", ["abcd", "aaaabcdd"])
def test_two_patients_of_each_class_suffice_for_training(patients):
    positive = np.isin(list(patients), ["a", "b"])
    split = create_training_split(create_cores(patients), positive, 0)
    assert set(positive[split.train]) == set(positive[split.validation]) == {False, True}


def test_folds_report_missing_patients_and_missing_classes():
    cores = create_cores([""] * 18, "111111222222333333")
    _, notes = create_folds(cores, np.array([0] * 6 + [0, 1] * 6) > 0, 4, 0)
    assert "No core has a patient" in notes[0]
    assert notes[1] == "Slide 1 holds one class only, so it has no AUROC."
    with pytest.raises(HistoBridgeError, match="Without slide 1, there are 0 positive"):
        create_folds(cores, np.arange(18) < 3, 4, 0)
    with pytest.raises(HistoBridgeError, match="too few"):
        create_folds(create_cores("aaaa"), np.arange(4) < 2, 4, 0)
