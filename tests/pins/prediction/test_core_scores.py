import numpy as np
import pytest

from histobridge.models.model import SHIPPED_DIRECTORY
from histobridge.models.store import read_card
from histobridge.pins.api import predict_pins, train_pins
from histobridge.pins.data.morphology import MorphologyExtractor
from histobridge.pins.models.store import load_pins_model, read_pins_card
from histobridge.pins.prediction.core_scores import collect_model_warnings
from histobridge.pins.settings import InferenceSettings, PinsTrainSettings

SHIPPED_SHA256 = read_card(SHIPPED_DIRECTORY / "cells").sha256


@pytest.mark.parametrize(
    ("cell_detector", "training_settings", "settings", "expects_warning"),
    [
        (SHIPPED_SHA256, {}, {}, False),
        (SHIPPED_SHA256, {}, {"cell_model": SHIPPED_DIRECTORY / "cells"}, False),
        (SHIPPED_SHA256, {}, {"stardist_model": "2D_versatile_he"}, True),
        ("0" * 64, {}, {}, True),
        # Cards of release 0.1.0, which shipped another cell network.
        (None, {}, {}, True),
        (None, {"stardist_model": "2D_versatile_he"}, {"stardist_model": "2D_versatile_he"}, False),
        (None, {"cell_model": "fine-tuned"}, {}, True),
    ],
)
def test_another_cell_detector_gives_a_warning(
    release_directory, cell_detector, training_settings, settings, expects_warning
):
    changes = {"cell_measuring": {"expansion_um": 5}, "cell_detector": cell_detector, "settings": training_settings}
    card = read_pins_card(release_directory / "model").model_copy(update=changes)
    codes = [warning.code for warning in collect_model_warnings(card, InferenceSettings(**settings))]
    assert ("other_cell_detector" in codes) == expects_warning


def test_pins_m_records_its_cell_detector(core_directory, encoder_settings, tmp_path, monkeypatch):
    def extract_random_features(_extractor, _core, _slide, boxes, _progress):
        return np.random.default_rng(0).random((len(boxes), 321), np.float32)

    monkeypatch.setattr(MorphologyExtractor, "extract_features", extract_random_features)
    (tmp_path / "labels.csv").write_text("core,label\n1-A,E\n1-B,B\n1-C,E\n1-D,S\n")
    settings = PinsTrainSettings(method="pins-m", frozen=True, epochs=2, **encoder_settings)
    card = train_pins(core_directory, tmp_path / "labels.csv", tmp_path / "model", settings, pixel_size=0.5)
    assert card.cell_detector == SHIPPED_SHA256
    prediction = predict_pins(core_directory / "2-A.jpg", load_pins_model(tmp_path / "model", "cpu"), pixel_size=0.5)
    assert 0 < prediction.cores[0].score < 1
    assert not any("another model" in note for note in prediction.notes)
