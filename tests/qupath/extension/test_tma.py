"""A TMA gets a score for each core from scripts, the menu and `histobridge project`."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from shapely import box

from histobridge import open_slide
from histobridge.core.progress import Progress
from histobridge.qupath.service.handlers.tma import find_grid_in_scope
from phantoms import load_summary, run_cli
from tma_phantom import PRESENT_CORES, save_tma

DENSITY = "stil_density_per_mm2"


@pytest.fixture(scope="module")
def tma_slide(write_slide, tmp_path_factory):
    with Image.open(save_tma(tmp_path_factory.mktemp("tma") / "tma.png")) as image:
        return write_slide(np.asarray(image), "tma.tif")


@pytest.fixture(scope="module")
def result_directory(tma_slide, tmp_path_factory):
    directory = tmp_path_factory.mktemp("command-line")
    assert run_cli("til", tma_slide, "--out", directory)[0] == 0
    return directory / tma_slide.stem


@pytest.fixture
def project(qupath_env, tma_slide, tmp_path):
    (tmp_path / "slides.csv").write_text(f"file,patient\n{tma_slide},TMA block 1\n")
    qupath_env.run_cli("project", "create", tmp_path / "slides.csv", "--out", tmp_path / "project")
    return tmp_path / "project"


def read_densities(result_directory):
    return [core[DENSITY] for core in load_summary(result_directory)["cores"] if not core["missing"]]


def check_cohort_table(project, result_directory):
    table = pd.read_csv(project / "histobridge" / "til" / "cohort.csv", keep_default_na=False)
    cores = [core for core in load_summary(result_directory)["cores"] if not core["missing"]]
    assert list(table["slide"]) == [f"tma.tif: {name}" for name in PRESENT_CORES]
    assert list(table[DENSITY]) == pytest.approx(read_densities(result_directory), rel=0.02)
    assert list(table["core"]) == list(PRESENT_CORES)
    assert set(table["patient"]) == {""}
    for review, core in zip(table["review"], cores, strict=True):
        assert all(warning["message"][:25] in review for warning in core["warnings"])


@pytest.mark.parametrize(
    ("outline", "is_found"),
    [(None, True), (box(-50, -50, 2800, 1900), True), (box(0, 0, 900, 900), False), (box(400, 400, 402, 402), False)],
)
def test_grid_is_found_in_a_scope_of_several_cores(tma_slide, outline, is_found):
    with open_slide(tma_slide) as slide:
        assert (find_grid_in_scope(slide, outline, Progress(), 1) is not None) == is_found


def test_scripts_score_each_core(qupath_env, tma_slide, result_directory, tmp_path):
    densities = read_densities(result_directory)
    objects = result_directory / "objects.geojson"
    qupath_env.run_scenario(
        "tma_scores", tmp_path, SLIDE=tma_slide, OBJECTS=objects, DENSITIES=",".join(map(str, densities))
    )
    status, output = run_cli("rescore", tmp_path / "cores.geojson", "--out", tmp_path / "out")
    assert status == 0, output
    assert read_densities(tmp_path / "out") == pytest.approx(densities, rel=0.02)


def test_menu_scores_each_core(qupath_env, tma_slide, tmp_path):
    qupath_env.run_scenario("tma_window", tmp_path, SLIDE=tma_slide)


def test_project_til_scores_each_core_once(qupath_env, project, result_directory):
    assert "5 of 5 scored" in qupath_env.run_cli("project", "til", project)
    assert "finished earlier" in qupath_env.run_cli("project", "til", project)
    check_cohort_table(project, result_directory)


def test_imported_core_scores_count_as_finished(qupath_env, project, result_directory):
    assert "5 of 5 scored" in qupath_env.run_cli("project", "import", project, result_directory)
    assert "finished earlier" in qupath_env.run_cli("project", "til", project)
    check_cohort_table(project, result_directory)


def test_project_tma_creates_the_grid_and_keeps_it(qupath_env, project, tma_slide, tmp_path):
    assert run_cli("tma", tma_slide, "--out", tmp_path / "out")[0] == 0
    summary = load_summary(tmp_path / "out" / tma_slide.stem)
    qupath_env.run_cli("project", "tma", project)
    assert "finished earlier" in qupath_env.run_cli("project", "tma", project)
    table = pd.read_csv(project / "histobridge" / "tma" / "cohort.csv")
    expected = [len(PRESENT_CORES), len(summary["cores"]) - len(PRESENT_CORES), summary["rows"], summary["columns"]]
    assert table[["cores", "empty_places", "rows", "columns"]].to_numpy().tolist() == [expected]
