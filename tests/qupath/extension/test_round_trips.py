"""Rescoring real QuPath exports, and what the released version stored in a project."""

from pathlib import Path

import pytest

from phantoms import load_demo_pixels, load_summary, run_cli


@pytest.fixture(scope="module")
def export_directory(qupath_env, slide, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    assert run_cli("til", slide, "--margin-um", 100, "--out", directory)[0] == 0
    result_directory = directory / slide.stem
    density = load_summary(result_directory)["stil_density_per_mm2"]
    qupath_env.run_scenario(
        "exports", directory, SLIDE=slide, OBJECTS=result_directory / "objects.geojson", DENSITY=density
    )
    return directory


@pytest.mark.parametrize("name", ["imported", "imported_twice", "rescored"])
def test_export_gives_the_first_score_with_no_options(export_directory, slide, tmp_path, name):
    status, output = run_cli("rescore", export_directory / f"{name}.geojson", "--out", tmp_path)
    assert status == 0, output
    summary, expected = load_summary(tmp_path), load_summary(export_directory / slide.stem)
    for key in ("stil_density_per_mm2", "stil_count", "warnings", "regions_edited"):
        assert summary[key] == expected[key]


def test_export_of_a_scored_annotation_gives_its_score(export_directory, tmp_path):
    assert run_cli("rescore", export_directory / "one_annotation.geojson", "--out", tmp_path)[0] == 0
    expected_density = float((export_directory / "annotation_density.txt").read_text())
    assert load_summary(tmp_path)["stil_density_per_mm2"] == expected_density


@pytest.mark.parametrize(
    ("name", "cause"), [("annotations", "none of the TILs"), ("two_annotations", "2 TMA cores or scored annotations")]
)
def test_export_that_has_no_single_score_is_refused(export_directory, tmp_path, name, cause):
    status, output = run_cli("rescore", export_directory / f"{name}.geojson", "--out", tmp_path)
    assert (status, cause in output, list(tmp_path.iterdir())) == (1, True, [])


def test_image_data_of_release_0_1_0_keeps_its_measurements(qupath_env, write_slide, tmp_path):
    stored_file = Path(__file__).parents[1] / "release_0_1_0" / "reviewed.qpdata"
    qupath_env.run_scenario("released", tmp_path, SLIDE=write_slide(load_demo_pixels(), "demo.tif"), STORED=stored_file)


def test_confidence_and_percentage_are_those_of_the_command_line(qupath_env, slide, tmp_path):
    assert run_cli("til", slide, "--out", tmp_path)[0] == 0
    objects, percent = tmp_path / slide.stem / "objects.geojson", load_summary(tmp_path / slide.stem)["stil_percent"]
    qupath_env.run_scenario("confidence", tmp_path, SLIDE=slide, OBJECTS=objects, PERCENT=percent)
