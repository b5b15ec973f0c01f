"""Model directories."""

import json
import shutil

import pytest

from histobridge import HistoBridgeError
from histobridge.models import load_model, read_card, save_model
from histobridge.models.model import SHIPPED_DIRECTORY, read_network
from histobridge.models.store import check_model_directory, stage_model, update_card

SHIPPED_MODEL = SHIPPED_DIRECTORY / "cells"


@pytest.mark.parametrize(
    ("change", "expected_cause"),
    [
        ({"sha256": "0"}, "checksum"),
        ({"format_version": 2}, "can read"),
        ({"task": "tissue"}, "holds a tissue model"),
        ({"pixel_size_um": 0.25}, "`pixel_size_um` is 0.25, expected 0.5"),
        ({"classes": ["TIL", "Epithelial"]}, "`classes` is"),
        ({"classes": ["TIL", "Epithelial", "Stromal", "Macrophage"]}, "upgrade"),
        ({"thresholds": {"centre": 0.3}}, "`thresholds` lacks til_bias"),
    ],
)
def test_invalid_card_is_rejected(tmp_path, change, expected_cause):
    update_card(shutil.copytree(SHIPPED_MODEL, tmp_path / "model"), **change)
    with pytest.raises(HistoBridgeError, match=expected_cause):
        load_model("cells", tmp_path / "model")


def test_card_has_the_manifest_and_keeps_it_when_scores_are_recorded(tmp_path):
    with stage_model(tmp_path, "train") as stage:
        card = save_model(stage, read_card(SHIPPED_MODEL), read_network(SHIPPED_MODEL))
    update_card(tmp_path, scores={"F1": 0.5})
    record = json.loads((tmp_path / "card.json").read_bytes())
    assert record["provenance"]["files"] == {"weights.safetensors": card.sha256}
    assert load_model("cells", tmp_path).card == card.model_copy(update={"scores": {"F1": 0.5}})


def test_model_without_a_manifest_is_not_replaced(tmp_path):
    with pytest.raises(HistoBridgeError, match="already holds a model"):
        check_model_directory(shutil.copytree(SHIPPED_MODEL, tmp_path / "model"), "train")
