"""A registered job needs no further code to run on the command line, in batches and in the Python API."""

import pandas as pd
import pytest
import shapely

import histobridge as hb
from batch_helpers import read_rows, run_batches_in_process, save_slides
from histobridge.jobs.registry import JOBS, load_job_type
from phantoms import create_feature, load_features, load_summary, run_cli, save_features
from toy_job import ToySettings, install_toy_job


@pytest.fixture(autouse=True)
def _register_toy_job(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install_toy_job(tmp_path / "site"))


@pytest.mark.parametrize("name", JOBS)
def test_definition_is_consistent(name):
    job_type = load_job_type(name)
    columns = [metric.column for metric in job_type.metrics]
    labels = [metric.qupath_label for metric in job_type.metrics if metric.qupath_label]
    assert (job_type.name, len(set(columns)), len(set(labels))) == (name, len(columns), len(labels))
    assert {job_type.thumbnail_source, job_type.report_file} <= {None, *job_type.file_names}
    status, output = run_cli(*name.split(), "--help")
    assert (status, "--scheduler" in output, "--region" in output) == (0, True, job_type.accepts_region)


def test_help_shows_the_job_with_its_settings_and_options():
    assert "Measure the brightness" in run_cli("--help")[1]
    status, output = run_cli("toy", "--help")
    assert (status, "--factor" in output, "--limit" in output) == (0, True, True)
    status, output = run_cli("toys")
    assert (status, "'toy'" in output) == (2, True), output


def test_command_runs_on_one_image(tmp_path):
    image = save_slides(tmp_path / "in", a=0).with_name("a.png")
    region = save_features(tmp_path / "region.geojson", [create_feature("Region*", shapely.box(0, 0, 8, 4))])
    status, output = run_cli("toy", image, "--pixel-size", 0.5, "--region", region, "--out", tmp_path / "out")
    assert (status, "a.png: Brightness: 0\n  Warning: The slide is black." in output) == (0, True), output
    summary, (feature,) = load_summary(tmp_path / "out" / "a"), load_features(tmp_path / "out" / "a", "Bright")
    assert (summary["job"], summary["brightness"], summary["provenance"]["pixel_size_um"]) == ("toy", 0, [0.5, 0.5])
    assert shapely.geometry.shape(feature["geometry"]).area == 32


def test_command_runs_a_cohort_resumes_it_and_spells_a_workers_parameter_as_its_flag(tmp_path):
    table, output_directory = save_slides(tmp_path / "in", a=0, b=2, c=3, d=200), tmp_path / "out"
    table.write_text("file,patient\na,P1\nb,P1\nc,P1\nd,P2\n")
    arguments = ["toy", table, "--pixel-size", 0.5, "--factor", 2, "--limit", 99, "--out", output_directory]
    status, output = run_cli(*arguments, "--workers", 1)
    message = "d.png is too bright; give --limit 400."
    assert (status, "3 done, 1 failed" in output, message in output) == (1, True, True), output
    rows = read_rows(output_directory / "cohort.csv")
    assert [row["brightness"] for row in rows.values()] == ["0", "4", "6", ""]
    assert (rows["a.png"]["review"], rows["d.png"]["reason"]) == ("The slide is black.", message)
    patients = read_rows(output_directory / "patients.csv")
    assert [(row["status"], row["brightness"]) for row in patients.values()] == [("done", "10"), ("failed", "")]
    assert "Brightness of 4 slides" in (output_directory / "cohort.html").read_text("utf-8")
    (tmp_path / "in" / "d.png").unlink()
    assert "Skipped 3 finished slides; --force would" in run_cli(*arguments)[1]


def test_run_batch_takes_a_data_frame_and_returns_the_tables(tmp_path, monkeypatch):
    run_batches_in_process(monkeypatch)
    monkeypatch.chdir(save_slides(tmp_path / "in", a=1, b=2, c=200).parent)
    slides = pd.DataFrame({"file": ["a.png", "b", "c.png"], "patient": ["007", "007", "P2"], "mpp": [0.5, None, 0.5]})
    result = hb.run_batch("toy", slides, str(tmp_path / "out"), ToySettings(factor=3), pixel_size=1, max_brightness=99)
    assert result.slides["pixel_size_um"].tolist()[:2] == [0.5, 1]
    assert result.slides["reason"].tolist() == ["", "", "c.png is too bright; give `max_brightness=600`."]
    assert result.patients.set_index("patient")["brightness"].dropna().to_dict() == {"007": 9}
    assert list(result.slides.columns) == list(read_rows(tmp_path / "out" / "cohort.csv")["a.png"])


def test_changed_option_redoes_the_slides(tmp_path, monkeypatch):
    run_batches_in_process(monkeypatch)
    arguments = ["toy", save_slides(tmp_path / "in", a=5), "--out", tmp_path / "out"]
    assert [run_cli(*arguments, "--limit", limit)[0] for limit in (9, 1)] == [0, 1]
