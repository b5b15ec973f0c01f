"""Invariants and edge cases of the measurements."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from cell_samples import (
    create_disc,
    create_feature,
    create_noise_image,
    create_random_nuclei,
    create_slide,
    measure_features,
)
from histobridge.cells.geometry import expansion
from histobridge.cells.geometry.outlines import Outlines
from histobridge.cells.measurements import pipeline
from histobridge.cells.measurements.columns import get_measurement_names
from histobridge.cells.measurements.shape import measure_shapes
from histobridge.cells.settings import MeasureSettings
from histobridge.slides import PixelSize

NAMES = get_measurement_names()


@pytest.mark.parametrize("pixel_um", [0.5, 0.31])
def test_values_are_independent_of_block_size_thread_count_and_order(tmp_path, monkeypatch, pixel_um):
    nuclei, slide = create_random_nuclei(2, 700, 600), create_slide(create_noise_image(600), pixel_um)
    expected_values = measure_features(nuclei, tmp_path, slide).values
    for module in (expansion, pipeline):
        monkeypatch.setattr(module, "BLOCK_UM", 30)
    np.testing.assert_array_equal(measure_features(nuclei, tmp_path, slide, threads=3).values, expected_values)
    np.testing.assert_allclose(
        measure_features(nuclei[::-1], tmp_path, slide).values[::-1], expected_values, 1e-4, 1e-5
    )


@given(seed=st.integers(0, 10**6))
def test_shape_measurements_equal_geos(seed):
    shapes = create_random_nuclei(seed, 20, 50_000)
    shapes[0] = shapely.box(0, 0, 10, 6).difference(create_disc(4, 3, 2)).union(create_disc(30, 3, 2))
    outlines = Outlines.from_geometries(shapes)
    polygons_um = shapely.transform(outlines.to_geometries(), lambda xy: xy * (0.25, 0.5))
    area, length = shapely.area(polygons_um), shapely.length(polygons_um)
    circularity = np.append(np.nan, 4 * np.pi * area[1:] / length[1:] ** 2)
    diameters = 2 * shapely.minimum_bounding_radius(polygons_um), shapely.length(shapely.minimum_width(polygons_um))
    expected = np.column_stack([area, length, circularity, *diameters])
    np.testing.assert_allclose(measure_shapes(outlines, PixelSize(0.25, 0.5)), expected, 1e-5)


def test_unmeasurable_cells_are_nan_and_affect_no_other_cell(tmp_path):
    measurable = [create_disc(100, 100), create_disc(120, 104), create_disc(108, 125)]
    unmeasurable = [
        shapely.Point(110, 110),
        shapely.LineString([(90, 90), (99, 99)]),
        create_feature(None),
        create_disc(-50, 100),
    ]
    unmeasurable += [shapely.box(-100, 90, 320, 130), shapely.Polygon([(5, 5), (9, 9), (7, 7)])]
    result = measure_features(measurable + unmeasurable, tmp_path)
    assert result.summary.unmeasured_count == len(unmeasurable)
    assert np.isnan(result.values[3:]).all()
    assert not np.isnan(result.values[:3]).any()
    np.testing.assert_array_equal(result.values[:3], measure_features(measurable, tmp_path).values)


@pytest.mark.parametrize(("count", "nan_columns"), [(1, range(28, 121)), (2, range(57, 121))])
def test_neighborhood_columns_are_nan_for_too_few_cells(tmp_path, count, nan_columns):
    values = measure_features([create_disc(100 + 20 * index, 100) for index in range(count)], tmp_path).values
    assert np.flatnonzero(np.isnan(values).any(0)).tolist() == list(nan_columns)


def test_delaunay_graph_handles_collinear_and_duplicate_points(tmp_path):
    table = measure_features([create_disc(x, 100) for x in (100, 120, 140, 140, 200)], tmp_path).to_arrow()
    assert table["Delaunay: Num neighbors"].to_pylist() == [1, 2, 1, 0, 0]
    np.testing.assert_allclose(table["Delaunay: Max distance"], [10, 10, 10, np.nan, np.nan], atol=0.05)


def test_cell_without_nucleus_is_cytoplasm_and_uniform_pixels_have_nan_correlation(tmp_path):
    flat = create_slide(np.full((100, 100, 3), (120, 80, 160), np.uint8))
    (row,) = measure_features([create_feature(create_disc(50, 50), "cell")], tmp_path, flat).to_arrow().to_pylist()
    assert row["Nucleus: Area µm^2"] is row["Nucleus: Eosin: Mean"] is None
    assert row["Cytoplasm: Eosin: Median"] == pytest.approx(row["Cell: Eosin: Mean"])
    texture = [row[name] for name in NAMES[121:134]]
    assert [index for index, value in enumerate(texture) if value is None] == [2, 11]
    assert texture[0] == 1


def test_measurement_names_include_settings():
    names = get_measurement_names(MeasureSettings(smoothing_um=12.5, texture_diameter_um=30, texture_pixel_um=1.125))
    assert names[56] == "Smoothed: 12.5 µm: Nearby detection counts"
    assert names[122] == "Circle: Diameter 30.0 µm: 1.13 µm per pixel: OD Sum: Haralick Contrast (F1)"
