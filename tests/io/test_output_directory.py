"""An output directory holds the old result or the new one, and loses no file of the user's."""

import itertools
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from file_locks import lock_file
from histobridge.core.errors import HistoBridgeError
from histobridge.io import results
from histobridge.io.atomic import recover_interrupted_commit

NAMES = ("objects.geojson", "heatmap.png", "report.html")
STEPS = {"open", "os.rename", "os.remove", "os.rmdir", "os.mkdir"}


def write_version(directory, version, extra_names=()):
    with results.stage_result(directory, {"job": "til", "version": version, "provenance": {}}) as stage:
        for name in (*NAMES, *extra_names):
            (stage / name).write_text(version)


def read_versions(directory):
    return {results.read_summary(directory)["version"], *((directory / name).read_text() for name in NAMES)}


def list_names(directory):
    return {file.name for file in directory.iterdir()}


def is_killed_at(step, directory):
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -9)
        return bool(status)
    steps = itertools.count()
    sys.addaudithook(lambda event, _: event in STEPS and next(steps) == step and os.kill(os.getpid(), 9))
    try:
        write_version(directory, "new")
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("has_users_file", [False, True])
def test_kill_at_any_step(tmp_path, has_users_file):
    recovered_versions = set()
    for step in itertools.count():
        directory = tmp_path / str(step) / "slide"
        write_version(directory, "old", ["obsolete.csv"])
        if has_users_file:
            (directory / "notes.txt").write_text("mine")
        if not is_killed_at(step, directory):
            break
        assert not (directory / results.SUMMARY_FILE).exists() or len(read_versions(directory)) == 1
        recover_interrupted_commit(directory, results.SUMMARY_FILE)
        (version,) = read_versions(directory)
        recovered_versions.add(version)
        assert list(directory.parent.iterdir()) == [directory]
        extra_names = ["notes.txt"] * has_users_file + ["obsolete.csv"] * (version == "old")
        assert list_names(directory) == {*NAMES, results.SUMMARY_FILE, *extra_names}
    assert recovered_versions == {"old", "new"}


def test_writers_of_one_directory_do_not_mix(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda version: write_version(tmp_path / "slide", str(version)), range(12)))
    assert len(read_versions(tmp_path / "slide")) == 1
    assert list_names(tmp_path / "slide") == {*NAMES, "summary.json"}


def test_disk_that_fills_only_on_flushing_keeps_the_old_result(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    write_version(tmp_path / "slide", "old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_version(tmp_path / "slide", "new")
    assert (read_versions(tmp_path / "slide"), len(list(tmp_path.iterdir()))) == ({"old"}, 1)


def test_edited_files_are_backed_up_and_backups_are_kept(tmp_path):
    write_version(tmp_path, "old", ["obsolete.csv"])
    for name in ("report.html", "obsolete.csv"):
        (tmp_path / name).write_text(f"my {name}")
    for version in ("new", "newer"):
        write_version(tmp_path, version)
    assert read_versions(tmp_path) == {"newer"}
    assert sorted(file.read_text() for file in tmp_path.glob("*-edited-*")) == ["my obsolete.csv", "my report.html"]


def test_users_file_that_appears_during_the_work_is_kept(tmp_path):
    write_version(tmp_path, "old")
    (tmp_path / "cores.csv").write_text("mine")
    with pytest.raises(HistoBridgeError, match=r"cores\.csv is not from an earlier run"):
        write_version(tmp_path, "new", ["cores.csv"])
    assert (read_versions(tmp_path), (tmp_path / "cores.csv").read_text()) == ({"old"}, "mine")


def test_manifest_cannot_name_a_file_outside_the_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("old")
    write_version(tmp_path / "slide", "old")
    summary = results.read_summary(tmp_path / "slide")
    summary["provenance"]["files"]["../notes.txt"] = summary["objects_sha256"]
    (tmp_path / "slide" / results.SUMMARY_FILE).write_text(json.dumps(summary))
    write_version(tmp_path / "slide", "new")
    assert (tmp_path / "notes.txt").read_text() == "old"


@pytest.mark.parametrize(("thumbnail_size", "is_thumbnail_kept"), [((400, 150), False), ((640, 480), True)])
def test_result_of_release_0_1_0_is_replaced_without_a_manifest(tmp_path, thumbnail_size, is_thumbnail_kept):
    write_version(tmp_path, "old")
    (tmp_path / results.SUMMARY_FILE).write_text(json.dumps(results.read_summary(tmp_path) | {"provenance": {}}))
    Image.new("RGB", thumbnail_size).save(tmp_path / results.THUMBNAIL_FILE)
    (tmp_path / "report.html").write_text("my remarks")
    os.utime(tmp_path / "report.html", (2**32, 2**32))
    write_version(tmp_path, "new")
    assert read_versions(tmp_path) == {"new"}
    assert [file.read_text() for file in tmp_path.glob("*-edited-*")] == ["my remarks"]
    assert (tmp_path / results.THUMBNAIL_FILE).exists() == is_thumbnail_kept


@pytest.mark.parametrize("file_name", ["objects.geojson", "summary.json"])
@pytest.mark.parametrize("has_old_result", [False, True])
def test_brief_lock_of_a_virus_scanner_discards_nothing(tmp_path, monkeypatch, file_name, has_old_result):
    if has_old_result:
        write_version(tmp_path / "slide", "old")
    lock_file(monkeypatch, file_name, failure_count=3)
    write_version(tmp_path / "slide", "new")
    assert read_versions(tmp_path / "slide") == {"new"}


def test_lasting_lock_is_named_and_keeps_the_old_result(tmp_path, monkeypatch):
    write_version(tmp_path, "old")
    lock_file(monkeypatch, "report.html", timeout_s=0.1)
    with pytest.raises(HistoBridgeError, match=r"report\.html is open in another program"):
        write_version(tmp_path, "new")
    assert (read_versions(tmp_path), list_names(tmp_path)) == ({"old"}, {*NAMES, results.SUMMARY_FILE})


def test_no_directory_is_created_private(tmp_path, monkeypatch):
    """On Windows, mode 0o700 sets an access list that the files keep after they have moved."""
    modes, make_directory = set(), os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: (make_directory(path, mode), modes.add(mode)))
    for version in ("old", "new"):
        write_version(tmp_path / "out" / "slide", version)
    assert modes == {0o777}
