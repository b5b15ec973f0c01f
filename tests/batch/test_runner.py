"""Resume, locks and the cohort's tables."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from batch_helpers import RecordingListener, read_rows, run_batches_in_process, run_toy_batch, save_slides
from file_locks import lock_file
from histobridge.batch.cohort_tables import CohortRow, build_tables
from histobridge.core.errors import HistoBridgeError
from histobridge.io.results import read_summary
from histobridge.jobs.metrics import ResultRow
from toy_job import ToyJob, ToySettings


@pytest.fixture
def in_process(monkeypatch):
    run_batches_in_process(monkeypatch)


def read_brightness(output_directory):
    return {name: row["brightness"] for name, row in read_rows(output_directory / "cohort.csv").items()}


def test_resume_redoes_only_what_changed(tmp_path, monkeypatch):
    table, output = save_slides(tmp_path / "in", a=1, b=2, c=3, d=4, e=5), tmp_path / "out"
    run_toy_batch(table, output)
    assert len({read_summary(output / name)["process_id"] for name in "abcde"}) == 1  # One worker, with its models.
    run_batches_in_process(monkeypatch)
    expected_table = (output / "cohort.csv").read_bytes()
    table = table.parent.rename(tmp_path / "moved") / table.name
    os.utime(table.parent / "a.png", (0, 0))
    assert run_toy_batch(table, output).started_names == []
    assert (output / "cohort.csv").read_bytes() == expected_table

    save_slides(table.parent, b=20)
    (output / "c" / "objects.geojson").write_text("[3")
    (output / "d" / "objects.geojson").write_text("[44]")
    table.write_text(table.read_text().replace("e.png,0.5", "e.png,0.25"))
    assert sorted(run_toy_batch(table, output).started_names) == ["b.png", "c.png", "e.png"]
    assert (output / "d" / "objects.geojson").read_text() == "[44]"
    assert "edited" in read_rows(output / "cohort.csv")["d.png"]["review"]

    assert len(run_toy_batch(table, output, ToySettings(factor=2)).started_names) == 5
    assert list(read_brightness(output).values()) == ["2", "40", "6", "8", "10"]
    assert [file.read_text() for file in (output / "d").glob("objects-reviewed-*")] == ["[44]"]


def test_result_with_an_invalid_summary_is_redone(tmp_path, in_process):
    table, summary_file = save_slides(tmp_path / "in", a=1, b=2), tmp_path / "out" / "a" / "summary.json"
    run_toy_batch(table, tmp_path / "out")
    summary_file.write_text(summary_file.read_text().replace('"brightness": 1', '"brightness": "high"'))
    assert run_toy_batch(table, tmp_path / "out").started_names == ["a.png"]


def test_two_runs_on_one_directory_are_serialized(tmp_path):
    table, output = save_slides(tmp_path / "in", a=1, b=2, c=3), tmp_path / "out"
    with ThreadPoolExecutor(2) as threads:
        listeners = list(threads.map(lambda _: run_toy_batch(table, output), range(2)))
    assert sorted(len(listener.started_names) for listener in listeners) == [0, 3]
    assert any("Waiting for another run" in line for listener in listeners for line in listener.lines)
    assert list(read_brightness(output).values()) == ["1", "2", "3"]
    assert not list(output.glob(".*"))


def test_interrupted_run_lists_what_is_pending(tmp_path):
    class InterruptingListener(RecordingListener):
        def finish_slide(self, name, line, failed):
            raise KeyboardInterrupt

    table, output = save_slides(tmp_path / "in", a=1, b=2, c=3), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        run_toy_batch(table, output, listener=InterruptingListener())
    assert sorted(row["status"] for row in read_rows(output / "cohort.csv").values()) == ["done", "pending", "pending"]


def test_patient_whose_annotations_overlap_is_not_pooled(tmp_path):
    result = ResultRow(metrics={"brightness": 1})
    rows = [CohortRow(str(index), name, result, is_overlapping=name == "x") for index, name in enumerate("xxyY")]
    _, patients = build_tables(ToyJob(ToySettings()), rows, tmp_path)
    assert patients[["status", "brightness"]].to_numpy().tolist() == [["not_pooled", None], ["done", 2]]


def test_users_tables_are_never_lost(tmp_path, in_process):
    table, output = save_slides(tmp_path / "in", a=1), tmp_path / "out"
    (table.parent / "patients.csv").write_text("mine")
    with pytest.raises(HistoBridgeError, match=r"patients\.csv is not from an earlier run"):
        run_toy_batch(table, table.parent)
    run_toy_batch(table, output)
    (output / "cohort.csv").write_text("with my comments")
    run_toy_batch(table, output)
    assert [file.read_text() for file in output.glob("cohort-edited-*.csv")] == ["with my comments"]


def test_users_thumbnail_is_neither_replaced_nor_deleted(tmp_path, in_process):
    table, thumbnail = save_slides(tmp_path / "in", a=1), tmp_path / "out" / "a" / "thumbnail.jpg"
    thumbnail.parent.mkdir(parents=True)
    thumbnail.write_text("mine")
    for factor in (1, 2):
        run_toy_batch(table, tmp_path / "out", ToySettings(factor=factor))
        assert (read_brightness(tmp_path / "out"), thumbnail.read_text()) == ({"a.png": str(factor)}, "mine")


def test_table_open_in_excel_stops_no_slide_and_is_named(tmp_path, monkeypatch, in_process):
    table, output = save_slides(tmp_path / "in", a=1), tmp_path / "out"
    run_toy_batch(table, output)
    save_slides(table.parent, b=2, c=3)
    listener = RecordingListener()
    with monkeypatch.context() as patch:
        patch.setattr("histobridge.batch.cohort_tables._WRITE_INTERVAL_S", 0)
        lock_file(patch, "cohort.csv", timeout_s=0.1)
        with pytest.raises(HistoBridgeError, match=r"cohort\.csv is open in another program, such as Excel"):
            run_toy_batch(table, output, listener=listener)
    assert sorted(listener.started_names) == ["b.png", "c.png"]
    assert any("open in another program" in line for line in listener.lines)
    assert run_toy_batch(table, output).started_names == []
    assert list(read_brightness(output).values()) == ["1", "2", "3"]


def test_worker_refuses_a_model_that_changed_during_the_run(tmp_path, in_process):
    class ModelReplacingListener(RecordingListener):
        def start_batch(self, slide_count):
            model.write_text("retrained")

    model, table = tmp_path / "model", save_slides(tmp_path / "in", a=1)
    model.write_text("first")
    run_toy_batch(table, tmp_path / "out", ToySettings(model=model), ModelReplacingListener())
    assert "another version or model" in read_rows(tmp_path / "out" / "cohort.csv")["a.png"]["reason"]
