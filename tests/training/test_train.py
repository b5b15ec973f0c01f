"""Training on public datasets, from a data directory to a model directory."""

from pathlib import Path

import pytest

from histobridge import HistoBridgeError, Progress, TilSettings, score_slide
from histobridge.core.errors import Cancelled
from histobridge.models import load_model
from histobridge.models.model import SHIPPED_DIRECTORY
from histobridge.slides import ArraySource, Slide
from histobridge.training.settings import TrainSettings
from histobridge.training.tasks.tissue_targets import EXTRA_FLAGS
from histobridge.training.train import train_model
from phantoms import load_demo_pixels, run_cli

RELEASED_MODEL = Path(__file__).with_name("release_0_1_0") / "tissue"
SMALL_BATCHES = {"batch_size": 2, "crop_px": 96, "threads": 1}


@pytest.fixture
def without_onednn(monkeypatch):
    """oneDNN corrupts the heap in the backward pass of a strided 1 x 1 convolution as narrow as `RELEASED_MODEL`."""
    monkeypatch.setattr("torch.backends.mkldnn.enabled", False)


def record_training_progress(reports):
    return Progress(lambda stage, done, _: stage == "Training" and reports.append(done))


@pytest.mark.parametrize(("task", "teacher"), [("tissue", RELEASED_MODEL), ("cells", SHIPPED_DIRECTORY / "cells")])
def test_train_writes_a_loadable_model_and_never_reads_the_test_split(data_directory, tmp_path, task, teacher):
    options = ["--data", data_directory, "--out", tmp_path / "model", "--teacher", teacher]
    options += ["--steps", 2, "--batch-size", 2, "--crop-px", 96, "--threads", 1]
    status, output = run_cli("train", task, *options)
    assert status == 0, output
    card = load_model(task, tmp_path / "model").card
    assert "# 2 steps" in card.commands[-1]
    # The dataset's license is open, and the shipped teacher's terms are inherited.
    assert card.terms == {"tissue": "Research use only.", "cells": "Non-commercial research only."}[task]
    assert "already holds a model" in run_cli("train", task, *options)[1]


def test_resumed_run_gives_the_weights_of_an_uninterrupted_run(data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("histobridge.training.loop._CHECKPOINT_INTERVAL_S", 0)
    settings, reports = TrainSettings(steps=4, **SMALL_BATCHES), []
    expected_sha256 = train_model("cells", data_directory, tmp_path / "uninterrupted", settings).sha256
    progress = Progress(lambda stage, done, _: stage == "Training" and done >= 250 and progress.cancel())
    with pytest.raises(Cancelled):
        train_model("cells", data_directory, tmp_path / "model", settings, progress)
    card = train_model("cells", data_directory, tmp_path / "model", settings, record_training_progress(reports))
    assert reports == [0, 750]  # Only the last step is taken.
    assert card.sha256 == expected_sha256
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == ["card.json", "weights.safetensors"]


def test_run_interrupted_during_calibration_leaves_no_model_and_resumes(data_directory, tmp_path):
    settings, reports = TrainSettings(steps=2, start_from=SHIPPED_DIRECTORY / "cells", **SMALL_BATCHES), []
    progress = Progress(lambda stage, *_: stage == "Setting thresholds" and progress.cancel())
    with pytest.raises(Cancelled):
        train_model("cells", data_directory, tmp_path / "model", settings, progress)
    with pytest.raises(HistoBridgeError, match=r"card\.json"):
        load_model("cells", tmp_path / "model")
    card = train_model("cells", data_directory, tmp_path / "model", settings, record_training_progress(reports))
    assert reports == [0]  # No step is repeated.
    assert load_model("cells", tmp_path / "model").card.thresholds == card.thresholds
    assert card.thresholds["til_bias"] == -1.55  # its minimum: the field has one labeled TIL and dozens of real ones


@pytest.mark.usefixtures("without_onednn")
def test_model_of_release_0_1_0_gives_the_same_logits_scores_and_trains(data_directory, tmp_path):
    pixels = load_demo_pixels()
    logits, _ = load_model("tissue", RELEASED_MODEL, "cpu:float32").predict(pixels[:128, :128])
    assert logits.mean((1, 2)).tolist() == pytest.approx([-0.4317, -0.2232, -0.2244, 0.4343, -0.4873, 0.0524], abs=1e-4)
    result = score_slide(Slide("field", ArraySource(pixels), 0.5), TilSettings(tissue_model=RELEASED_MODEL))
    assert result.summary.areas_mm2.tissue == pytest.approx(0.376**2, rel=0.01)
    assert not result.tissue.lymphoid_mask.any()
    settings = TrainSettings(steps=1, start_from=RELEASED_MODEL, **SMALL_BATCHES)
    assert train_model("tissue", data_directory, tmp_path / "model", settings).architecture.extra_flags == EXTRA_FLAGS


@pytest.mark.usefixtures("without_onednn")
def test_teachers_with_and_without_a_context_head_can_be_combined(data_directory, tmp_path):
    settings = TrainSettings(steps=1, start_from=RELEASED_MODEL, **SMALL_BATCHES)
    train_model("tissue", data_directory, tmp_path / "teacher", settings)
    teachers = [RELEASED_MODEL, tmp_path / "teacher"]
    card = train_model("tissue", data_directory, tmp_path / "model", settings, teacher_directories=teachers)
    assert "--teacher tissue --teacher teacher" in card.commands[-1]


def test_users_weights_file_is_not_overwritten(data_directory, tmp_path):
    (weights := tmp_path / "weights.safetensors").write_bytes(b"another model")
    with pytest.raises(HistoBridgeError, match=r"weights\.safetensors"):
        train_model("tissue", data_directory, tmp_path)
    assert weights.read_bytes() == b"another model"
