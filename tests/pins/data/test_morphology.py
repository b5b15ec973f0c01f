import json

import numpy as np
import pytest
import shapely
import torch
from typer.testing import CliRunner

from histobridge.cells.settings import MeasureSettings
from histobridge.cli import app
from histobridge.core.errors import HistoBridgeError
from histobridge.core.progress import Progress
from histobridge.pins.data.cores import MeasuredCells
from histobridge.pins.data.image_files import read_file_cores
from histobridge.pins.data.morphology import compute_patch_features
from histobridge.pins.models.heads import PatchHead
from histobridge.pins.settings import InputSettings


def test_patch_features_skip_nan_and_count_each_cell_once():
    values = np.tile(np.array([[1], [3], [np.nan], [7], [9]], np.float32), 160)
    cells = MeasuredCells(np.array([[1, 1], [2, 2], [3, 3], [10, 5], [99, 99.0]]), values)
    features = compute_patch_features(cells, np.array([[0, 0, 10, 10], [10, 0, 20, 10], [20, 0, 30, 10.0]]))
    assert features.shape == (3, 321)
    np.testing.assert_array_equal(features[:, [0, 160, 320]], [[2, 1, 3], [7, 0, 1], [np.nan, np.nan, 0]])
    empty_features = compute_patch_features(MeasuredCells(np.empty((0, 2)), values[:0]), np.array([[0, 0, 10, 10.0]]))
    assert np.isnan(empty_features[0, :320]).all()
    head = PatchHead(4, uses_cells=True)
    head.cell_scaler.fit(torch.from_numpy(features))
    assert head(torch.ones(4, 4), torch.from_numpy(np.vstack([features, empty_features]))).isfinite().all()


def test_stored_cells_are_reused_or_rejected_with_the_cause(core_directory, tmp_path):
    image, outline_file = core_directory / "1-B.jpg", tmp_path / "nuclei.geojson"
    nuclei = [shapely.Point(x, 100).buffer(8).__geo_interface__ for x in (100, 150, 500)]
    outline_file.write_text(json.dumps([{"geometry": g, "properties": {"objectType": "detection"}} for g in nuclei]))
    command = ["cells", image, "--measure", "--from", outline_file, "--pixel-size", 0.5, "--out", tmp_path]
    assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0

    def load_cells(image=image, pixel_um=0.5, annotations=None, **measure_settings):
        bags = "annotations" if annotations else "images"
        settings = InputSettings(cells=tmp_path, annotations=annotations, bags=bags)
        (core,) = read_file_cores(image, pixel_um, settings, [], Progress())
        return core.load_cells(MeasureSettings(**measure_settings))

    assert load_cells().values.shape == (3, 160)
    annotation = {"geometry": shapely.box(0, 0, 300, 300).__geo_interface__, "properties": {"name": "left"}}
    (tmp_path / "left.geojson").write_text(json.dumps([annotation]))
    assert load_cells(annotations=tmp_path / "left.geojson").xy[:, 0] == pytest.approx([100, 150], abs=0.5)
    for arguments, message in (
        ({"pixel_um": 0.4415}, "pixel size of 0.5"),
        ({"expansion_um": 3}, "expansion_um=3"),
        ({"image": core_directory / "1-A.jpg"}, "no measured cells"),
    ):
        with pytest.raises(HistoBridgeError, match=message):
            load_cells(**arguments)
