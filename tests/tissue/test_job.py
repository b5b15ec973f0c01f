"""The summary, warnings and files of the `tissue` job."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from histobridge import HistoBridgeError, TissueSettings, read_objects
from histobridge.io.results import is_result_image
from histobridge.jobs.context import SlideContext, SlideFile
from histobridge.tissue import analyze_tissue, write_tissue_result
from histobridge.tissue.analysis import summarize_tissue
from histobridge.tissue.job import TissueJob
from phantoms import create_slide, load_demo_pixels, load_summary

JOB, SLIDE_FILE = TissueJob(TissueSettings()), SlideFile(Path("field"))


@pytest.fixture(scope="module")
def context():
    return SlideContext(create_slide(load_demo_pixels(1), 1), SLIDE_FILE, identity={"recipe_id": "digest"})


@pytest.fixture(scope="module")
def result(context):
    return JOB.run(context)


def test_summary_objects_report_and_row_agree(context, result, tmp_path):
    JOB.write(result, tmp_path, context)
    record, objects = load_summary(tmp_path), read_objects(tmp_path / "objects.geojson")
    assert set(record["provenance"]["files"]) == {"objects.geojson", *JOB.file_names}
    assert record["provenance"]["recipe_id"] == objects.provenance["recipe_id"] == "digest"
    tumor_mm2 = sum(region.geometry.area for region in objects.regions if region.class_name == "Tumor") / 1e6
    (row,) = JOB.build_rows(JOB.parse_summary(record), SLIDE_FILE)
    assert row.metrics["tumor_area_mm2"] == record["areas_mm2"]["Tumor"] == pytest.approx(tumor_mm2, rel=0.02)
    assert f"<td>{record['areas_mm2']['Tumor']:.3f}</td>" in (tmp_path / "report.html").read_text("utf-8")
    assert (record["warnings"], is_result_image(tmp_path / "regions.png")) == ([], True)


@pytest.mark.parametrize(("row_count", "expected_codes"), [(5, []), (30, ["artifacts_in_areas"])])
def test_large_artifact_is_a_warning(result, row_count, expected_codes):
    artifact_mask = result.tissue.grid.create_mask()
    artifact_mask[:row_count] = True
    summary = summarize_tissue(replace(result.tissue, artifact_mask=artifact_mask))
    assert summary.artefact_share == pytest.approx(row_count / 94, rel=0.15)
    assert [warning.code for warning in summary.warnings] == expected_codes
    assert summary.areas_mm2 == result.summary.areas_mm2


def test_blank_slide_has_a_warning_and_a_report(tmp_path):
    write_tissue_result(analyze_tissue(create_slide(np.full((300, 300, 3), 240, np.uint8), 1)), str(tmp_path))
    assert [warning["code"] for warning in load_summary(tmp_path)["warnings"]] == ["no_tissue"]
    assert "No tissue was found." in (tmp_path / "report.html").read_text("utf-8")


def test_result_of_release_0_1_0_opens_and_the_users_report_beside_it_is_kept(result, tmp_path):
    areas_mm2 = {"Tumor": 1.5, "Stroma": 2.0, "Necrosis": 0.0, "Non-invasive": 0.25}
    record = {"format_version": 1, "job": "tissue", "areas_mm2": areas_mm2, "provenance": {"image": "field"}}
    assert JOB.get_metric_values(JOB.parse_summary(record))["non_invasive_area_mm2"] == 0.25
    (tmp_path / "report.html").write_text("the user's")
    (tmp_path / "summary.json").write_text(json.dumps(record))
    with pytest.raises(HistoBridgeError, match=r"report\.html"):
        write_tissue_result(result, tmp_path)
    assert (tmp_path / "report.html").read_text() == "the user's"


def test_unknown_class_name_lists_the_tissue_classes(result):
    with pytest.raises(HistoBridgeError, match="expected Tumor, Stroma"):
        result.tissue.mask("Fat")
