"""The `cells` command."""

import json
import subprocess
import sys
from uuid import UUID

import pandas as pd
import pyarrow.parquet as pq
import pytest
import shapely
from PIL import Image
from typer.testing import CliRunner

from cell_samples import create_disc, create_feature, create_noise_image, write_features
from histobridge.cells.job import CellsJob
from histobridge.cells.measurements.columns import get_measurement_names
from histobridge.cells.reader import read_cells
from histobridge.cells.settings import CellJobSettings
from histobridge.cells.summary import CellSummary
from histobridge.cli import app
from histobridge.cli.til import DEMO_IMAGE
from histobridge.core.errors import HistoBridgeError


def run_cells(image, output_directory, *options, pixel_um=0.5):
    arguments = ["cells", image, "--out", output_directory, "--pixel-size", pixel_um, "--threads", 1, *options]
    return CliRunner().invoke(app, list(map(str, arguments)))


def read_result(directory):
    features = json.loads((directory / "objects.geojson").read_bytes())["features"]
    return pd.read_parquet(directory / "cells.parquet"), features, json.loads((directory / "summary.json").read_bytes())


@pytest.fixture
def image(tmp_path):
    Image.fromarray(create_noise_image()).save(tmp_path / "field.png")
    return tmp_path / "field.png"


def test_remeasuring_written_cells_gives_the_same_table(tmp_path):
    region = write_features([create_feature(shapely.box(0, 0, 700, 700), "annotation")], tmp_path)
    assert run_cells(DEMO_IMAGE, tmp_path / "one", "--measure", "--region", region, pixel_um=0.25).exit_code == 0
    directory = tmp_path / "one" / DEMO_IMAGE.stem
    table, features, summary = read_result(directory)
    assert list(table.columns) == ["Object ID", "x", "y", "class", *get_measurement_names()]
    assert len(table) == summary["cell_count"] == sum(summary["counts"].values()) > 50
    assert [str(UUID(item["id"])) for item in features] == table["Object ID"].tolist()
    assert table["Object ID"].is_unique
    assert all(shapely.geometry.shape(f[key]).is_valid for f in features for key in ("geometry", "nucleusGeometry"))
    assert json.loads(pq.read_schema(directory / "cells.parquet").metadata[b"histobridge"])["format_version"] == 1

    assert (
        run_cells(DEMO_IMAGE, tmp_path / "two", "--from", directory / "objects.geojson", pixel_um=0.25).exit_code == 0
    )
    pd.testing.assert_frame_equal(read_result(tmp_path / "two" / DEMO_IMAGE.stem)[0], table)

    assert run_cells(DEMO_IMAGE, tmp_path / "three", "--region", region, pixel_um=0.25).exit_code == 0
    unmeasured, nuclei, _ = read_result(tmp_path / "three" / DEMO_IMAGE.stem)
    assert list(unmeasured.columns) == ["Object ID", "x", "y", "class"]
    assert unmeasured["Object ID"].tolist() == table["Object ID"].tolist()
    assert {item["properties"]["objectType"] for item in nuclei} == {"detection"}


def test_blank_image_gives_empty_table_with_all_columns(tmp_path):
    Image.new("RGB", (400, 400), (240, 240, 240)).save(tmp_path / "glass.png")
    assert "no cells" in run_cells(tmp_path / "glass.png", tmp_path, "--measure").output
    assert read_result(tmp_path / "glass")[0].shape == (0, 164)


def test_input_ids_classes_and_boundaries_are_preserved(image, tmp_path):
    bow_tie = shapely.Polygon([(200, 200), (220, 220), (220, 200), (200, 220)])
    input_features = [
        create_feature(shapely.box(0, 0, 290, 290), "annotation", "Tumor"),
        create_feature(shapely.box(10, 10, 60, 60), "tile"),
        create_feature(shapely.box(90, 90, 130, 110), "cell", 'Tumor: "Ki67+" é', create_disc(100, 100), id="first"),
        create_feature(bow_tie, id=7),
        create_feature(shapely.Point(50, 60), class_name="TIL"),
    ]
    result = run_cells(image, tmp_path, "--from", write_features(input_features, tmp_path))
    assert "1 could not be measured" in result.output
    table, features, summary = read_result(tmp_path / "field")
    assert table["Object ID"].tolist()[:2] == ["first", "7"]
    assert table[["x", "y"]].to_numpy()[[0, 2]].tolist() == [[100, 100], [50, 60]]
    assert summary["counts"] == {"TIL": 1, 'Tumor: "Ki67+" é': 1, "Unclassified": 1}
    assert summary["unmeasured_count"] == 1
    assert table["Cell: Area µm^2"][0] == 200
    assert table["Nucleus: Area µm^2"][1] == pytest.approx(50, rel=0.02)
    assert all(shapely.geometry.shape(item["geometry"]).is_valid for item in features)
    assert "metadata" not in features[0]["properties"]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([], "has no outlines"),
        ([shapely.Point(5, 5)], "has no outlines"),
        (
            [create_feature(create_disc(50, 50), id="a"), create_feature(create_disc(90, 50), id="a")],
            "2 cells with the ID a",
        ),
        ([create_disc(5000, 5000)], "No given outline lies on field.png"),
        ([create_disc(1e9, 50)], "beyond any slide"),
    ],
)
def test_invalid_input_outlines_are_rejected(image, tmp_path, features, message):
    result = run_cells(image, tmp_path, "--from", write_features(features, tmp_path))
    assert result.exit_code == 1
    assert message in result.output
    assert not (tmp_path / "field").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["other.png", "--from", "given.geojson"], "one image only"),
        (["--from", "given.geojson", "--stardist-model", "2D_versatile_he"], "takes no model"),
        (["--expansion-um", "3"], "add --measure"),
    ],
)
def test_conflicting_options_are_rejected(image, tmp_path, options, message):
    error = run_cells(image, tmp_path, *options).exception
    assert isinstance(error, HistoBridgeError)
    assert message in str(error)


def test_input_outlines_do_not_import_torch(image, tmp_path):
    script = (
        "import sys; from histobridge.cli import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    )
    options = ["--pixel-size", "0.5", "--out", tmp_path, "--from", write_features([create_disc(50, 50)], tmp_path)]
    subprocess.run([sys.executable, "-c", script, "cells", image, *options], check=True)
    assert len(read_result(tmp_path / "field")[0]) == 1


@pytest.mark.parametrize("name", ["Single_cells", "v0.7_cells_sample_with_measurements"])
def test_read_cells_accepts_real_qupath_exports(shared_data, name):
    cells = read_cells(shared_data / "qupath" / "geojson" / f"{name}.geojson")
    assert len(set(cells.ids.to_pylist())) == len(cells) > 1
    assert (cells.nuclei.is_present | cells.boundaries.is_present).all()


def test_class_counts_are_zero_only_if_the_network_classified_the_cells():
    summary = CellSummary(cell_count=2, counts={"TIL": 2})
    detection, measurement = (CellsJob(CellJobSettings(), existing=existing) for existing in (False, True))
    assert detection.get_metric_values(summary)["stromal_count"] == 0
    metrics = measurement.get_metric_values(summary)
    assert measurement.pool_metrics([metrics, metrics]) == {
        "cell_count": 4,
        "til_count": 4,
        "epithelial_count": None,
        "stromal_count": None,
        "unmeasured_count": None,
    }
