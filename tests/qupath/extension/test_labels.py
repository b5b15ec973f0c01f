"""Labels from IHC and fine-tuning, in real QuPath. The assertions of a scenario are in its Groovy file."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from histobridge import detect_cells, open_slide
from restained import draw_membranes, simulate_immunostain, warp_slide

LIST_LABELS_SCRIPT = """
import json, pathlib, sys
from histobridge.qupath.project.labels import open_labeled_images

with open_labeled_images(pathlib.Path(sys.argv[1])) as images:
    labels = {
        image.name: {
            "patient": image.patient,
            "regions": sorted([d.region.class_name, d.region.origin, d.original_geometry is not None]
                              for d in image.labels.regions if d.region.origin != "model"),
            "points": {name: len(xy) for name, xy in image.labels.points.items()},
            "model_tils": len(image.labels.model_tils),
        }
        for image in images
    }
pathlib.Path(sys.argv[2]).write_text(json.dumps(labels))
"""


@pytest.fixture(scope="module")
def labeled_project(qupath_env, tissue_pixels, write_slide, tmp_path_factory):
    """The immunostain is synthetic: every tenth nucleus of the H&E gets a brown ring, and the image is rotated."""
    directory, pixels = tmp_path_factory.mktemp("labeled"), tissue_pixels[:1300, :1200].copy()
    he = write_slide(pixels, "he.tif")
    with open_slide(he) as slide:
        positive_xy = detect_cells(slide).xy[::10]
    np.savetxt(directory / "positive.txt", positive_xy)
    stained = simulate_immunostain(pixels, draw_membranes(pixels.shape, 0.5, positive_xy * 0.5))
    rotated_slide, _ = warp_slide(stained, 0.5, degrees=12)
    ihc = write_slide(rotated_slide.read_region(0.5, 0, 0, rotated_slide.width, rotated_slide.height), "ihc.tif")
    qupath_env.run_scenario("labels", directory, SLIDE=he, IHC=ihc, POSITIVE=directory / "positive.txt")
    return directory / "project"


@pytest.fixture
def project(labeled_project, tmp_path):
    return Path(shutil.copytree(labeled_project, tmp_path / "project")) / "project.qpproj"


def test_only_user_annotations_are_read_as_labels_with_their_patients(qupath_env, project, tmp_path):
    output = qupath_env.run_process(sys.executable, "-c", LIST_LABELS_SCRIPT, project, tmp_path / "labels.json")
    assert "marked as H-DAB" in output
    labels = json.loads((tmp_path / "labels.json").read_bytes())
    assert [image["patient"] for image in labels.values()] == ["007", "8", "core 370.0", "core 1100.0"]
    assert labels["reviewed"]["regions"] == [["Necrosis", "user", False], ["Tumor", "edited", True]]
    assert labels["reviewed"]["points"] == {"TIL": 2, "Epithelial": 1, "Stromal": 1, "Not TIL": 2}
    # It was scored again after the proposals were accepted, which must not turn the model's TILs into labels.
    assert labels["restained"]["model_tils"] < 0.2 * labels["reviewed"]["model_tils"]


def test_command_line_fine_tunes_on_a_project_without_changing_it(qupath_env, project, tmp_path):
    original_files = {file: file.read_bytes() for file in project.parent.rglob("*") if file.is_file()}
    qupath_env.run_cli("train", "tissue", "--project", project, "--steps", "2", "--out", tmp_path / "model")
    assert json.loads((tmp_path / "model" / "card.json").read_bytes())["task"] == "tissue"
    assert {file: file.read_bytes() for file in project.parent.rglob("*") if file.is_file()} == original_files


def test_scripts_propose_labels_and_fine_tune(qupath_env, project, tmp_path):
    scripts = qupath_env.script_directory
    output = qupath_env.run_script("--project", project, scripts / "Propose_labels_from_IHC.groovy")
    assert (output.count("Skipped: "), output.count("Report: ")) == (4, 1)
    two_step_script = (scripts / "Fine_tune_models.groovy").read_text("utf-8").replace("'minutes', 6", "'steps', 2")
    (tmp_path / "two_steps.groovy").write_text(two_step_script, "utf-8")
    assert "Left out: " in qupath_env.run_script(
        "--project", project, "--image", "reviewed", tmp_path / "two_steps.groovy"
    )
    assert (project.parent / "histobridge" / "tissue-model-1" / "report.html").is_file()


def test_menu_proposes_labels_fine_tunes_and_scores(qupath_env, project, tmp_path):
    qupath_env.run_scenario("labels_window", tmp_path, PROJECT=project)
