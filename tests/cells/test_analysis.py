"""The measurements, compared with QuPath's."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from cell_samples import (
    SAMPLE_DIRECTORY,
    compute_agreement,
    create_slide,
    decompress_file,
    read_sample_pixels,
)
from histobridge.cells.analysis import analyze_cells, cell_table
from histobridge.cells.measurements.columns import get_measurement_names
from histobridge.cells.reader import read_cells
from histobridge.slides import open_slide

NAMES = get_measurement_names()


def test_sample_measurements_equal_qupath(tmp_path):
    cells = read_cells(decompress_file(SAMPLE_DIRECTORY / "cells.geojson.gz", tmp_path))
    actual = cell_table(create_slide(read_sample_pixels(), 0.499), given=cells).set_index("Object ID")
    expected = pd.read_csv(SAMPLE_DIRECTORY / "measurements.csv.gz", index_col=0).loc[actual.index]
    assert list(actual.columns) == ["x", "y", "class", *expected.columns]
    assert len(expected.columns) == 160

    geometry_columns = [name for name in NAMES if not any(word in name for word in ("Hematoxylin", "Eosin", "OD Sum"))]
    np.testing.assert_allclose(actual[geometry_columns], expected[geometry_columns], rtol=1e-3)
    is_in_image = actual.x.between(590, 830) & (actual.y < 270)
    assert is_in_image.sum() > 15
    assert actual.y[is_in_image].min() < 10  # where the texture's circle leaves the image
    pixel_columns = NAMES[10:28] + NAMES[121:]
    np.testing.assert_allclose(
        actual.loc[is_in_image, pixel_columns], expected.loc[is_in_image, pixel_columns], 1e-3, 1e-4
    )


@pytest.mark.parametrize("prefix", ["", "sparse_"])
def test_input_outlines_agree_with_qupath_in_every_column(shared_data, tmp_path, prefix):
    directory = shared_data / "qupath" / "measurements"
    cells = read_cells(decompress_file(directory / f"{prefix}cells.geojson.gz", tmp_path))
    actual = cell_table(open_slide(directory / "he_crop.png", 0.499), given=cells).set_index("Object ID")
    expected = pd.read_csv(directory / f"{prefix}measurements.tsv.gz", sep="\t", index_col=0).loc[actual.index]
    names = [name for name in NAMES if prefix or not name.startswith("Cluster")]
    assert compute_agreement(actual[names], expected).min() >= 0.99
    assert actual[NAMES].isna().equals(expected[NAMES].isna())


def test_expanded_nuclei_agree_with_qupath(shared_data, tmp_path):
    directory = shared_data / "qupath" / "measurements"
    nuclei = read_cells(decompress_file(directory / "nuclei_input.geojson.gz", tmp_path))
    result = analyze_cells(open_slide(directory / "he_crop.png", 0.499), given=nuclei)
    cells = read_cells(decompress_file(directory / "cells.geojson.gz", tmp_path))
    ids = cells.ids.take(KDTree(cells.xy).query(result.cells.xy)[1]).to_pylist()
    expected = pd.read_csv(directory / "measurements.tsv.gz", sep="\t", index_col=0).loc[ids]
    actual = result.to_arrow().to_pandas()
    assert (np.abs(actual["Cell: Area µm^2"].to_numpy() / expected["Cell: Area µm^2"] - 1) < 0.05).mean() > 0.99
    assert compute_agreement(actual[[name for name in NAMES if not name.startswith("Cluster")]], expected).min() >= 0.95
