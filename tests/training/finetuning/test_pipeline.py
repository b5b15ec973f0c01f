"""Fine-tuning from labeled images to a model directory."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from PIL import Image

from histobridge import (
    FineTuneSettings,
    HistoBridgeError,
    LabelledImage,
    Progress,
    detect_cells,
    fine_tune,
)
from histobridge.core.errors import Cancelled
from histobridge.models import load_model, read_card
from histobridge.models.model import SHIPPED_DIRECTORY, read_network
from histobridge.objects import Region
from histobridge.slides import ArraySource, Level, Slide
from histobridge.training.evaluation.perturbations import PERTURBATIONS
from histobridge.training.finetuning import pipeline
from histobridge.training.finetuning.labels import AnnotatedRegion, Labels
from phantoms import create_feature, load_demo_pixels, run_cli, save_features

PIXELS = load_demo_pixels()
LEFT = shapely.box(0, 0, 200, 400)
QUADRANT = shapely.box(0, 0, 376, 376)
ONE_STEP = FineTuneSettings(steps=1, threads=1)


def create_image(class_name=None, geometry=None, *, source=None, patient="", **labels):
    slide = Slide("demo", source or ArraySource(PIXELS), 0.5)
    regions = [AnnotatedRegion(Region(class_name, geometry))] if class_name else []
    return LabelledImage("demo", lambda: nullcontext(slide), Labels(regions, **labels), patient)


@pytest.fixture(scope="module")
def quadrants():
    """Four images with no tissue in common, stained unlike the demo image that fine-tuning replays."""
    pixels = PERTURBATIONS["hematoxylin x0.7 and eosin x1.4"](PIXELS)
    return [pixels[y : y + 376, x : x + 376].copy() for y in (0, 376) for x in (0, 376)]


def test_cell_correction_generalizes_to_a_held_out_patient_and_no_file_names_one(quadrants, tmp_path, monkeypatch):
    """The laboratory counts the model's stromal cells as TILs. All training constants have their real values."""
    patients = ["Hidden A", "hidden a", "Hidden B", "hidden b"]
    for index, pixels in enumerate(quadrants):
        cells = detect_cells(Slide("quadrant", ArraySource(pixels), 0.5))
        tils = shapely.MultiPoint(np.vstack([cells.select_class(name).xy for name in ("TIL", "Stromal")]))
        features = [create_feature("TIL", tils), create_feature("Cells analyzed", QUADRANT)]
        save_features(tmp_path / f"secret{index}.geojson", features)
        Image.fromarray(pixels).save(tmp_path / f"secret{index}.png", compress_level=0)
    rows = [f"secret{index}.png,{patient},0.5" for index, patient in enumerate(patients)]
    (tmp_path / "slides.csv").write_text("\n".join(["file,patient,pixel_size_um", *rows]))
    training_examples, fine_tune_network = [], pipeline.fine_tune_network

    def record_examples(network, card, examples, *arguments):
        training_examples.extend(examples)
        return fine_tune_network(network, card, examples, *arguments)

    monkeypatch.setattr(pipeline, "fine_tune_network", record_examples)
    command = ["train", "cells", tmp_path / "slides.csv", "--out", tmp_path / "model", "--steps", 12, "--threads", 1]
    status, output = run_cli(*command)
    assert status == 0, output

    is_trained_on = [
        any(np.array_equal(example.pixels, pixels) for example in training_examples) for pixels in quadrants
    ]
    assert is_trained_on in ([True, True, False, False], [False, False, True, True])
    assert f"Held out: {', '.join(f'secret{i}.png' for i in range(4) if not is_trained_on[i])}." in output
    assert "The new model is better" in output
    card = read_card(tmp_path / "model")
    assert card.scores["held-out TIL F1, after"] > card.scores["held-out TIL F1, before"] + 0.03
    assert card.thresholds == read_card(SHIPPED_DIRECTORY / "cells").thresholds
    for name in ("card.json", "report.html"):
        text = (tmp_path / "model" / name).read_text("utf-8")
        assert not any(word in text for word in ("secret", "Hidden", "hidden", tmp_path.name))
    old, new = (read_network(directory).state_dict() for directory in (SHIPPED_DIRECTORY / "cells", tmp_path / "model"))
    assert all(old[name].equal(new[name]) for name in old if "running_" in name)
    assert "already holds" in run_cli(*command)[1]


def test_tissue_correction_moves_the_logits_of_a_held_out_patient(quadrants, tmp_path):
    images = [
        create_image("Necrosis", QUADRANT, source=ArraySource(pixels), patient=str(index))
        for index, pixels in enumerate(quadrants[:2])
    ]
    images = [replace(image, name=image.patient) for image in images]
    result = fine_tune("tissue", images, tmp_path / "model", FineTuneSettings(steps=4, threads=1))
    (held_out_name,) = result.held_out

    @torch.inference_mode()
    def compute_necrosis_log_probability(directory):
        model = load_model("tissue", directory, "cpu:float32")
        logits, _ = model.predict(quadrants[int(held_out_name)][:320:2, :320:2])
        return model.channels.select(model.channels.select_classes(logits).log_softmax(0), "Necrosis").mean()

    assert compute_necrosis_log_probability(tmp_path / "model") > compute_necrosis_log_probability(None) + 0.3


def test_model_output_has_no_labels(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    assert run_cli("til", tmp_path / "a.jpg", "--pixel-size", 0.5, "--out", tmp_path / "results")[0] == 0
    for task in ("tissue", "cells"):
        options = ["--labels", tmp_path / "results", "--out", tmp_path / "model"]
        status, output = run_cli("train", task, tmp_path / "a.jpg", *options)
        assert (status, (tmp_path / "model").exists()) == (1, False)
        assert "No image has labels of yours" in output


def test_one_scan_under_two_names_is_one_patient_and_is_not_validated(tmp_path):
    images = [create_image(points={"TIL": np.array([[90.0, 90]])}, patient=patient) for patient in "AB"]
    result = fine_tune("cells", images, tmp_path / "model", ONE_STEP)
    assert (result.verdict, result.held_out, result.card.scores) == ("not_validated", [], {})


def test_whole_slide_is_read_only_near_its_labels_and_a_cancelled_run_writes_nothing(tmp_path):
    class HugeSource:
        levels, read_pixel_count = (Level(80_000, 60_000, 1),), 0

        def read_region(self, level, x, y, width, height):
            self.read_pixel_count += width * height
            return np.pad(PIXELS, ((0, height), (0, width), (0, 0)), "wrap")[:height, :width]

    source = HugeSource()
    image = create_image(points={"TIL": np.array([[900.0, 900], [79_990, 59_990]])}, source=source)
    progress = Progress(lambda stage, *_: stage == "Comparing the models" and progress.cancel())
    with pytest.raises(Cancelled):
        fine_tune("cells", [image], tmp_path / "model", ONE_STEP, progress)
    assert 0 < source.read_pixel_count < 400_000
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "image",
    [create_image("Tumor", shapely.box(600, 600, 3000, 3000)), create_image("Tumor", LEFT, image_size_px=[9, 9])],
)
def test_labels_of_another_image_are_rejected(tmp_path, image):
    with pytest.raises(HistoBridgeError, match="do not fit"):
        fine_tune("tissue", [image], tmp_path / "model", ONE_STEP)


def test_unknown_task_is_rejected(tmp_path):
    with pytest.raises(HistoBridgeError, match="`task='cell'` is invalid, expected tissue or cells"):
        fine_tune("cell", [], tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "expected_cause"),
    [([], "one source"), (["a.png", "--encoder", "vgg16"], "only with --data"), (["a.png"], "no a.geojson")],
)
def test_invalid_command_fails_with_its_cause(tmp_path, monkeypatch, options, expected_cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").touch()
    status, output = run_cli("train", "tissue", "--out", "model", *options)
    assert (status, expected_cause in output) == (1, True), output
