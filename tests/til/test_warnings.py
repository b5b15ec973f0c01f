"""Which results get which warnings, and when there is too little stroma to score."""

import json
from dataclasses import replace
from html import escape
from pathlib import Path

import numpy as np
import pytest
from shapely import box

from histobridge import ScoreSettings, rescore
from histobridge.core.warnings import format_warning_lines
from histobridge.objects import Region
from histobridge.til import TilSummary, write_result
from histobridge.til.warnings import read_warnings
from phantoms import (
    PIXEL_UM,
    convert_to_px,
    create_disc,
    create_lattice,
    create_nests,
    create_objects,
    load_summary,
    score_phantom,
)

RELEASED_RESULT = Path(__file__).with_name("release_0_1_0")
SECTION = {"Stroma": box(0, 0, 2000, 2000), "Tumor": create_disc(1000, 1000, 400)}


def get_codes(summary):
    return [warning.code for warning in summary.warnings]


def create_field(stroma_mm2):
    """Return a 500 µm field of tumor with a band of `stroma_mm2` through it."""
    stroma = box(0, 200, 500, 200 + stroma_mm2 * 1e6 / 500)
    return {"Tumor": box(0, 0, 500, 500) - stroma, "Stroma": stroma}


def score_with_artifact(tissue_fraction):
    section = create_objects(SECTION)
    artifact = Region("Ignore*", convert_to_px(box(0, 0, 2000, 2000 * tissue_fraction)), "model")
    regions = [replace(region, origin="model") for region in section.regions]
    return rescore(replace(section, regions=[*regions, artifact]), PIXEL_UM).summary


def test_ordinary_section_has_no_warning():
    assert score_phantom(SECTION).summary.warnings == []


def test_one_til_in_a_sliver_of_stroma_is_not_scored():
    summary = score_phantom(create_field(0.014), [(250, 210)]).summary
    assert (summary.status, summary.stil_density_per_mm2, summary.warnings) == ("not_scored", None, [])
    assert "0.0140 mm²" in summary.reason


def test_field_with_14_percent_stroma_is_scored_with_a_warning():
    summary = score_phantom(create_field(0.035)).summary
    assert (summary.status, get_codes(summary)) == ("scored", ["little_stroma"])
    assert summary.warnings[0].values["stroma_area_mm2"] == pytest.approx(0.035, abs=0.002)


@pytest.mark.parametrize(
    "specimen", [create_disc(400, 400, 300), box(0, 0, 3000, 400)], ids=["tma_core", "needle_biopsy"]
)
def test_small_specimen_is_scored(specimen):
    summary = score_phantom({"Stroma": specimen, "Tumor": create_nests(specimen, 150, 60) & specimen}).summary
    assert summary.stil_density_per_mm2 == pytest.approx(400, rel=0.2)


def test_smallest_heatmap_disc_still_has_values():
    shapes = {"Stroma": box(0, 0, 1000, 1000), "Tumor": create_nests(box(50, 50, 950, 950), 100, 40)}
    heatmap = rescore(create_objects(shapes), PIXEL_UM, ScoreSettings(heatmap_radius_um=100)).objects.heatmap
    assert not np.isnan(heatmap.values[2:8, 2:8]).any()


def test_mostly_non_invasive_epithelium_is_a_warning():
    assert get_codes(score_phantom(SECTION | {"Non-invasive": box(0, 0, 2000, 300)}).summary) == ["mostly_non_invasive"]


@pytest.mark.parametrize(
    ("stroma_spacing_um", "tumor_spacing_um", "expected_codes"),
    [(50, 20, ["high_intratumoral_density"]), (25, 20, []), (200, 70, [])],
)
def test_intratumoral_density_far_above_stromal_is_a_warning(stroma_spacing_um, tumor_spacing_um, expected_codes):
    stromal_tils = create_lattice(SECTION["Stroma"] - SECTION["Tumor"], stroma_spacing_um)
    tils = np.vstack([stromal_tils, create_lattice(SECTION["Tumor"], tumor_spacing_um)])
    assert get_codes(score_phantom(SECTION, tils).summary) == expected_codes


def test_small_artifact_is_measured_and_not_mentioned():
    summary = score_with_artifact(0.004)
    assert (summary.artefact_share, summary.notes) == (pytest.approx(0.004), [])


def test_large_artifact_is_one_warning():
    assert get_codes(score_with_artifact(0.3)) == ["large_artifact_fraction"]


def test_large_ignored_region_is_a_warning():
    assert get_codes(score_phantom(SECTION | {"Fold*": box(0, 0, 2000, 560)}).summary) == ["large_ignored_fraction"]


@pytest.mark.parametrize(("spacing_um", "expected_codes"), [(50, ["lymphoid_aggregates"]), (15, [])])
def test_aggregate_is_a_warning_only_if_it_moves_the_score(spacing_um, expected_codes):
    shapes = {"Stroma": box(0, 0, 2000, 2000), "Tumor": create_disc(300, 300, 200), "Tumor bed": box(0, 0, 2000, 2000)}
    summary = score_phantom(
        shapes,
        np.vstack([create_lattice(shapes["Stroma"], spacing_um), create_lattice(create_disc(1200, 1200, 120), 8)]),
    ).summary
    assert (summary.lymphoid_aggregate_count, get_codes(summary)) == (1, expected_codes)


def test_summary_report_and_terminal_lines_have_each_warning_once(tmp_path):
    result = rescore(replace(create_objects(create_field(0.035)), unused_classes=["<b>{Necrosiss}</b>"]), PIXEL_UM)
    write_result(result, tmp_path)
    stored, html = load_summary(tmp_path), (tmp_path / "report.html").read_text("utf-8")
    assert [warning["code"] for warning in stored["warnings"]] == ["little_stroma", "unused_classes"]
    assert read_warnings(stored) == result.summary.warnings
    lines = format_warning_lines(read_warnings(stored), stored["notes"])
    for warning in result.summary.warnings:
        assert stored["notes"].count(warning.message) == html.count(escape(warning.message)) == 1
        assert [line for line in lines if warning.message in line] == [f"Warning: {warning.message}"]


def test_released_summary_opens_and_gets_its_warnings():
    stored = json.loads((RELEASED_RESULT / "summary.json").read_bytes())
    assert TilSummary.model_validate(stored).notes == stored["notes"]
    stored["areas_mm2"]["non_invasive"] = 1.0
    assert [warning.code for warning in read_warnings(stored)] == ["mostly_non_invasive", "lymphoid_aggregates"]
