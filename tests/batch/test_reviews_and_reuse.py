"""What a second run does with a stored result: skip it, rescore it, or run the networks again."""

import json
import shutil

import pytest
import shapely
import tifffile
from PIL import Image

from batch_helpers import read_rows, run_batches_in_process
from histobridge.models.model import Model
from histobridge.til.calibration import Calibration
from phantoms import create_feature, load_demo_pixels, load_features, load_summary, run_cli, save_features

DENSITY = "stil_density_per_mm2"
IGNORED_CORNER = create_feature("Ignore*", shapely.box(0, 0, 200, 200))


def save_tiff(path, pixels, pixel_um):
    tifffile.imwrite(path, pixels, resolution=(1e4 / pixel_um,) * 2, resolutionunit="CENTIMETER", photometric="rgb")


@pytest.fixture(scope="module")
def scored_study(tmp_path_factory):
    study = tmp_path_factory.mktemp("study")
    (study / "slides").mkdir()
    save_tiff(study / "slides" / "A.tif", load_demo_pixels(), 0.5)
    save_tiff(study / "slides" / "B.tif", load_demo_pixels()[::-1], 0.5)
    with pytest.MonkeyPatch.context() as patch:
        run_batches_in_process(patch)
        status, output = run_cli("til", study / "slides", "--out", study / "r")
    assert status == 0, output
    return study


@pytest.fixture
def network_runs(monkeypatch):
    """The name of the slide of each run of a network."""
    slide_names, map_tiles = [], Model.map_tiles

    def record_run(model, stage, slide, *arguments):
        slide_names.append(slide.name)
        return map_tiles(model, stage, slide, *arguments)

    monkeypatch.setattr(Model, "map_tiles", record_run)
    run_batches_in_process(monkeypatch)
    return slide_names


@pytest.fixture
def study(scored_study, tmp_path, monkeypatch, network_runs):
    shutil.copytree(scored_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    curve = Calibration(densities_per_mm2=[0, 1e5], percents=[0, 100], cases=50, cross_validated_error_pct=5)
    (tmp_path / "calibration.json").write_text(curve.model_dump_json())
    return tmp_path


def score_cohort(study, *options, expected_status=0):
    status, output = run_cli("til", "slides", "--out", "r", *options)
    assert status == expected_status, output
    return read_rows(study / "r" / "cohort.csv")


def export_review(study, name="A", *, has_run_record=True):
    """Return a file as QuPath exports it: with no header. The objects of release 0.1.0 had no run record either."""
    features = load_features(study / "r" / name)
    for exported in () if has_run_record else features:
        exported["properties"]["metadata"] = {"HistoBridge": exported["properties"]["metadata"]["HistoBridge"]}
    return save_features(study / "export.geojson", [*features, IGNORED_CORNER])


def review_slide(study, *options, directory="A", has_run_record=True):
    export = export_review(study, has_run_record=has_run_record)
    unreviewed_area_mm2 = load_summary(study / "r" / "A")["stroma_area_mm2"]
    status, output = run_cli("rescore", export, "--out", study / "r" / directory, *options)
    assert (status, "run the cohort's command again" in output) == (0, True), output
    summary = load_summary(study / "r" / directory)
    assert summary["stroma_area_mm2"] < unreviewed_area_mm2
    return summary[DENSITY]


def rewrite_as_release(directory, *dropped_keys):
    """Leave only the keys that release 0.1.0 wrote."""
    summary = load_summary(directory)
    new_keys = ("files", "scoring_id", "region_id", "pixel_size_source", "stated_pixel_size_um", "detected_til_count")
    provenance = {key: value for key, value in summary["provenance"].items() if key not in (*new_keys, *dropped_keys)}
    del summary["warnings"], summary["stil_percent_source"]
    provenance |= {"recipe_id": "d36b32b3b8f71841"} if "recipe_id" in provenance else {}
    (directory / "summary.json").write_text(json.dumps(summary | {"provenance": provenance}))


@pytest.mark.parametrize(
    ("directory", "options", "has_run_record"),
    [
        ("A", ["--image", "slides/A.tif"], False),
        ("A", [], False),
        ("A", [], True),
        ("A-reviewed", [], True),
        ("A-reviewed", ["--image", "slides/A.tif"], False),
    ],
)
def test_review_of_an_export_reaches_the_cohort(study, network_runs, directory, options, has_run_record):
    density = review_slide(study, *options, directory=directory, has_run_record=has_run_record)
    for _ in range(2):
        row = score_cohort(study)["A.tif"]
        assert (float(row[DENSITY]), row["regions_edited"], row["folder"]) == (density, "True", directory)
    assert network_runs == []


def test_objects_edited_in_place_reach_the_cohort(study, network_runs):
    expected_density = review_slide(study, directory="tmp")
    shutil.rmtree(study / "r" / "tmp")
    shutil.copyfile(study / "export.geojson", study / "r" / "A" / "objects.geojson")
    assert (float(score_cohort(study)["A.tif"][DENSITY]), network_runs) == (expected_density, [])


def test_trial_of_other_settings_is_no_review(study):
    expected_rows = score_cohort(study)
    assert run_cli("rescore", "r/A/objects.geojson", "--margin-um", 20, "--out", "r/A-narrow")[0] == 0
    assert score_cohort(study) == expected_rows


def test_only_force_replaces_a_review(study, network_runs):
    unreviewed_density, density = load_summary(study / "r" / "A")[DENSITY], review_slide(study)
    status, output = run_cli("til", "slides/A.tif", "--out", "r")
    assert (status, "reviewed result" in output, load_summary(study / "r" / "A")[DENSITY]) == (0, True, density)

    row = score_cohort(study, "--min-structure-um2", 4000)["A.tif"]
    assert (float(row[DENSITY]), "began with other models or settings" in row["review"]) == (density, True)
    assert set(network_runs) == {"B.tif"}

    save_features(study / "region.geojson", [create_feature("Region*", shapely.box(0, 0, 400, 400))])
    row = score_cohort(study, "--region", "region.geojson", expected_status=1)["A.tif"]
    assert (row["status"], row[DENSITY], "made for another region" in row["reason"]) == ("failed", "", True)

    reviewed_objects = (study / "r" / "A" / "objects.geojson").read_bytes()
    assert float(score_cohort(study, "--force")["A.tif"][DENSITY]) == unreviewed_density
    assert reviewed_objects in [file.read_bytes() for file in (study / "r" / "A").glob("objects-reviewed-*")]


@pytest.mark.parametrize(
    ("out", "options", "has_run_record", "cause"),
    [
        ("r/A", [], True, "holds the result of A.tif"),
        ("r/A", ["--image", "slides/B.tif"], False, "holds the result of A.tif"),
        ("r/A", [], False, "may be of another image"),
        ("r", [], True, "holds a cohort's tables"),
    ],
)
def test_review_cannot_replace_another_slides_result(study, out, options, has_run_record, cause):
    expected_summary = load_summary(study / "r" / "A")
    status, output = run_cli(
        "rescore", export_review(study, "B", has_run_record=has_run_record), "--out", out, *options
    )
    assert (status, cause in output, load_summary(study / "r" / "A")) == (1, True, expected_summary), output


def test_calibration_runs_no_network_and_keeps_a_review(study, network_runs):
    densities = {"A.tif": review_slide(study), "B.tif": load_summary(study / "r" / "B")[DENSITY]}
    for name, row in score_cohort(study, "--calibration", "calibration.json").items():
        assert (float(row[DENSITY]), float(row["stil_percent"])) == pytest.approx(
            (densities[name], densities[name] / 1e3)
        )
    assert [row["stil_percent_source"] for row in score_cohort(study).values()] == ["estimate", "estimate"]
    assert run_cli("til", "slides/B.tif", "--out", "r", "--calibration", "calibration.json")[0] == 0
    summary = load_summary(study / "r" / "B")
    assert (summary["stil_percent_source"], "rescored" in summary["provenance"], network_runs) == (
        "calibration",
        False,
        [],
    )
    assert not list((study / "r" / "B").glob("*-*"))


def test_other_score_settings_give_what_a_new_run_gives(study, network_runs):
    rows = score_cohort(study, "--margin-um", 40)
    assert network_runs == []
    assert score_cohort(study, "--margin-um", 40, "--force") == rows
    assert rows != score_cohort(study)


def test_results_of_release_0_1_0_are_resumed_with_their_review(study, network_runs):
    densities = {"A.tif": review_slide(study), "B.tif": load_summary(study / "r" / "B")[DENSITY]}
    rewrite_as_release(study / "r" / "A", "image_path_id", "image_content_id", "recipe_id", "models", "histobridge")
    rewrite_as_release(study / "r" / "B")
    assert {name: float(row[DENSITY]) for name, row in score_cohort(study).items()} == densities
    assert (network_runs, list((study / "r").glob("**/*-edited-*"))) == ([], [])


def test_pixel_size_option_fills_in_only_what_is_missing_or_implausible(study, network_runs):
    expected_density = load_summary(study / "r" / "A")[DENSITY]
    (study / "slides" / "B.tif").unlink()
    Image.fromarray(load_demo_pixels(0.25)[:600, :600]).save(study / "slides" / "unstated.png")
    save_tiff(study / "slides" / "72dpi.tif", load_demo_pixels(0.25)[:600, :600], 353)
    rows = score_cohort(study, "--pixel-size", 0.25)
    sizes = {name: (row["pixel_size_um"], row["pixel_size_source"]) for name, row in rows.items()}
    assert sizes == {"A.tif": ("0.5", "file"), "unstated.png": ("0.25", "option"), "72dpi.tif": ("0.25", "option")}
    assert (float(rows["A.tif"][DENSITY]), "A.tif" in network_runs) == (expected_density, False)
    assert "Skipped 3" in run_cli("til", "slides", "--out", "r", "--pixel-size", 0.25)[1]


def test_table_and_single_image_override_the_pixel_size(study):
    (study / "slides.csv").write_text("file,pixel_size_um\nslides/A.tif,0.45\n")
    for arguments, expected in (("slides.csv", [0.45, "table"]), ("slides/A.tif", [0.55, "option"])):
        assert run_cli("tissue", arguments, "--pixel-size", 0.55, "--out", "t")[0] == 0
        provenance = load_summary(study / "t" / "A")["provenance"]
        assert [provenance["pixel_size_um"][0], provenance["pixel_size_source"]] == expected
        assert provenance["stated_pixel_size_um"] == [0.5, 0.5]


def test_size_that_release_0_1_0_overrode_is_not_resumed(study, network_runs):
    expected_rows = score_cohort(study)
    assert run_cli("til", "slides/A.tif", "--pixel-size", 0.45, "--out", "r")[0] == 0
    rewrite_as_release(study / "r" / "A")
    assert score_cohort(study, "--pixel-size", 0.45) == expected_rows


def test_mixed_precisions_show_and_the_reference_precision_is_never_skipped(study, network_runs):
    summary = load_summary(study / "r" / "B")
    summary["provenance"]["device"] = "NVIDIA H100 (cuda:0, float16)"
    (study / "r" / "B" / "summary.json").write_text(json.dumps(summary))
    status, output = run_cli("til", "slides", "--out", "r")
    assert (status, "different precisions" in output, network_runs) == (0, True, [])
    assert "1 in float16" in (study / "r" / "cohort.html").read_text("utf-8")
    row = read_rows(study / "r" / "cohort.csv")["B.tif"]
    assert (row["device"], row["precision"]) == ("NVIDIA H100 (cuda:0, float16)", "float16")
    assert {row["precision"] for row in score_cohort(study, "--device", "cpu:float32").values()} == {"float32"}


def test_terminal_table_and_overview_show_the_summarys_warnings(study):
    output = run_cli("til", "slides", "--out", "r", "--margin-um", 200)[1]
    messages = [warning["message"] for warning in load_summary(study / "r" / "A")["warnings"]]
    assert messages
    assert read_rows(study / "r" / "cohort.csv")["A.tif"]["review"] == " ".join(messages)
    page = (study / "r" / "cohort.html").read_text("utf-8")
    assert all(f"Warning: {message}" in output and message in page for message in messages)


def test_cohort_that_writes_beside_its_slides_keeps_them_all(study):
    (study / "slides" / "A").mkdir()
    (study / "slides" / "A.tif").rename(study / "slides" / "A" / "A.tif")
    for _ in range(2):
        assert run_cli("til", "slides", "--out", "slides")[0] == 0
        assert list(read_rows(study / "slides" / "cohort.csv")) == ["A.tif", "B.tif"]
