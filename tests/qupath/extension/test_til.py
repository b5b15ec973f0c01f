"""The extension and its scripts, in real QuPath. The assertions of a scenario are in its Groovy file."""

import csv
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tifffile

from phantoms import load_summary

SCRIPT_DIRECTORY = Path(__file__).parents[3] / "qupath-scripts"


@pytest.fixture(scope="module")
def command_line_result(qupath_env, slide, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("command-line")
    qupath_env.run_cli("til", slide, "--out", output_directory, "--pixel-size", "0.5")
    return output_directory / slide.stem


def use_full_jdk(qupath_env, directory):
    """Launch QuPath with JAVA_HOME, since its own runtime may lack the locale data for a decimal comma."""
    if "JAVA_HOME" not in os.environ:
        return qupath_env
    launcher, jars = directory / "QuPath", next(qupath_env.qupath.home.rglob("qupath-core-*.jar")).parent
    launcher.write_text(f'#!/bin/sh\nexec "$JAVA_HOME/bin/java" -cp {shlex.quote(f"{jars}/*")} qupath.QuPath "$@"\n')
    launcher.chmod(0o700)
    return replace(qupath_env, qupath=replace(qupath_env.qupath, launcher=launcher))


@pytest.mark.parametrize("name", ["review", "scopes", "failures", "awkward", "editor_window", "generic_job"])
def test_scenario(qupath_env, slide, tmp_path, name):
    assert "Python: The networks run on " in qupath_env.run_scenario(name, tmp_path, SLIDE=slide)


def test_artifacts_aggregates_and_other_stains_are_reported(qupath_env, slide, tissue_pixels, write_slide, tmp_path):
    inked_pixels = tissue_pixels.copy()
    inked_pixels[:, 600:900] = inked_pixels[:, 600:900] * (0.25, 0.6, 0.45)
    inked_slide, gray_slide = (
        write_slide(inked_pixels, "pen.tif"),
        write_slide(tissue_pixels[:750, :750, [1, 1, 1]], "grey.tif"),
    )
    qupath_env.run_scenario("trust", tmp_path, SLIDE=slide, MARKED_SLIDE=inked_slide, GREY_SLIDE=gray_slide)


@pytest.mark.parametrize("locale", ["de_DE", "tr_TR"])
def test_non_english_locale_and_non_latin_paths(qupath_env, slide, command_line_result, tmp_path, locale):
    directory = tmp_path / "Проект İı 組織 مشروع é"
    directory.mkdir()
    locale_directory = tmp_path / f"{locale}.UTF-8"
    is_compiled = (
        shutil.which("localedef")
        and not subprocess.run(["localedef", "-i", locale, "-f", "UTF-8", locale_directory]).returncode
    )
    if not is_compiled:
        pytest.skip(f"needs localedef and the source of {locale}")
    (directory / "ortam 環境").symlink_to(sys.prefix)
    python = directory / "ortam 環境" / Path(sys.executable).relative_to(sys.prefix)
    environment = {"LOCPATH": tmp_path, "LC_ALL": locale_directory.name, "HISTOBRIDGE_PYTHON": python}
    environment |= {
        "SLIDE": shutil.copy(slide, directory / "İşaret 切片 ß.tif"),
        "LANGUAGE_TAG": locale.replace("_", "-"),
    }
    density = load_summary(command_line_result)["stil_density_per_mm2"]
    use_full_jdk(qupath_env, tmp_path).run_scenario("locale", directory, DENSITY=density, **environment)

    qupath_env.run_process(
        python, "-m", "histobridge", "project", "til", directory / "project", "--whole-image", **environment
    )
    with (directory / "project" / "histobridge" / "til" / "cohort.csv").open(encoding="utf-8-sig") as table:
        (row,) = csv.DictReader(table)
    assert (row["slide"], row["status"], row["pixel_size_um"]) == ("İlk görüntü", "scored", "0.5")


def test_objects_align_with_the_displayed_pixels(qupath_env, slide, tissue_pixels, tmp_path):
    # A Leica slide whose scan lies inside a larger area, which gives it `openslide.bounds-*`.
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        '<collection sizeX="2000000" sizeY="3000000"><barcode>MQ==</barcode><image>'
        '<creationDate>2020-01-01</creationDate><device model="SCN400" version="1"/>'
        '<pixels sizeX="896" sizeY="768"><dimension sizeX="896" sizeY="768" r="0" ifd="0"/></pixels>'
        '<view sizeX="448000" sizeY="384000" offsetX="500000" offsetY="700000"/><scanSettings>'
        "<objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>"
        "<numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>"
        "</illuminationSettings></scanSettings></image></collection></scn>"
    )
    bounded_slide = tmp_path / "bounded.scn"
    tifffile.imwrite(bounded_slide, tissue_pixels[:768, :896], tile=(128, 128), description=description, metadata=None)
    qupath_env.run_scenario("images", tmp_path, SLIDE=slide, BOUNDED_SLIDE=bounded_slide)


def test_objects_round_trip_between_qupath_and_the_command_line(qupath_env, slide, command_line_result, tmp_path):
    density = load_summary(command_line_result)["stil_density_per_mm2"]
    objects = command_line_result / "objects.geojson"
    qupath_env.run_scenario("exchange", tmp_path, SLIDE=slide, OBJECTS=objects, DENSITY=density)
    qupath_env.run_cli("rescore", tmp_path / "exported.geojson", "--pixel-size", "0.5", "--out", tmp_path / "out")
    rescored = load_summary(tmp_path / "out")
    assert (rescored["stil_density_per_mm2"], rescored["regions_edited"]) == (density, False)


def test_menu_gives_the_score_of_the_command_line(qupath_env, slide, command_line_result, tmp_path):
    density = load_summary(command_line_result)["stil_density_per_mm2"]
    qupath_env.run_scenario("window", tmp_path, SLIDE=slide, DENSITY=density, SCRIPTS=SCRIPT_DIRECTORY)


def test_every_script_runs_on_a_project_and_its_measurements_are_exported(qupath_env, slide, tmp_path):
    qupath_env.run_scenario("project", tmp_path, SLIDE=slide)
    project = ("--project", tmp_path / "project.qpproj")
    expected_lines = {
        "Score_annotations": ("sTILs per mm", 2),
        "Score_TMA_cores": ("sTILs per mm", 2),
        "Score_whole_image": ("Whole image: ", 2),
        "Print_scores": ("sTILs per mm", 6),
        "Rescore_after_review": (", scored", 6),
        "Write_reports": ("report.html", 6),
        "Detect_and_measure_cells": (" cells", 2),
    }
    tested_elsewhere = {"Find_TMA_cores", "Train_PINS_model", "Subtype_with_PINS"}
    tested_elsewhere |= {"Fine_tune_models", "Propose_labels_from_IHC"}
    assert {*expected_lines, *tested_elsewhere} == {script.stem for script in SCRIPT_DIRECTORY.iterdir()}
    for name, (text, expected_count) in expected_lines.items():
        script = qupath_env.script_directory / f"{name}.groovy"
        assert qupath_env.run_script(*project, "--save", script).count(text) == expected_count, name
    assert len(list(tmp_path.glob("histobridge/*/report.html"))) == 6

    export_script = (
        "new qupath.lib.gui.tools.MeasurementExporter().imageList(getProject().imageList).separator('\\t')"
        ".exportType(qupath.lib.objects.TMACoreObject).exportMeasurements(new File(System.getenv('TABLE')))"
    )
    qupath_env.run_script(*project, "--image", "image 0", "--cmd", export_script, TABLE=tmp_path / "cores.tsv")
    with (tmp_path / "cores.tsv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert [row["sTIL: Stale"] for row in rows] == ["0", "0"]
    assert all(float(row["sTIL: Density per mm^2"]) > 0 for row in rows)
    assert all(row["sTIL status"].startswith("scored") for row in rows)
