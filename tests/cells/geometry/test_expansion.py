"""Expansion of nuclei into cells."""

import numpy as np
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


def test_expansion_is_limited_by_distance_scale_neighbor_and_image_edge(tmp_path):
    squares = [(20, 20, 40, 40), (100, 100, 180, 180), (20, 220, 40, 240), (42, 220, 62, 240), (280, 0, 300, 20)]
    cells = measure_features([shapely.box(*square) for square in squares], tmp_path).cells
    bounds = shapely.bounds(cells.boundaries.to_geometries())
    expected = [(15, 15, 45, 45), (90, 90, 190, 190), (15, 215, 41, 245), (41, 215, 67, 245), (275, 0, 300, 25)]
    np.testing.assert_allclose(bounds, expected, atol=0.4)


@given(seed=st.integers(0, 10**6), is_rounded=st.booleans())
def test_outlines_are_valid_and_cells_contain_their_nuclei(tmp_path_factory, seed, is_rounded):
    nuclei = create_random_nuclei(seed, 60, 120)
    nuclei = shapely.transform(nuclei, np.rint) if is_rounded else nuclei
    cells = measure_features(nuclei, tmp_path_factory.mktemp("cells"), create_slide(create_noise_image(120))).cells
    has_cell = cells.boundaries.is_present
    nucleus_polygons, cell_polygons = cells.nuclei.to_geometries()[has_cell], cells.boundaries.to_geometries()[has_cell]
    assert has_cell.sum() > 45
    assert shapely.is_valid([nucleus_polygons, cell_polygons]).all()
    assert (shapely.area(nucleus_polygons) > 0).all()
    assert shapely.area(shapely.difference(nucleus_polygons, cell_polygons)).max() < 0.2


def test_cells_of_disjoint_nuclei_barely_overlap(tmp_path):
    nuclei = create_random_nuclei(1, 900, 300)
    first, second = shapely.STRtree(nuclei).query(nuclei, "intersects")
    cells = measure_features(np.delete(nuclei, first[first > second]), tmp_path).cells.boundaries.to_geometries()
    assert 0 <= shapely.area(cells).sum() / shapely.union_all(cells).area - 1 < 0.003


def test_input_boundaries_are_preserved_and_limit_expansion(tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "BLOCK_UM", 30)
    input_cells = [create_feature(create_disc(x, 100, 12), "cell", nucleus=create_disc(x, 100)) for x in (50, 280)]
    cells = measure_features([*input_cells, shapely.box(58, 90, 78, 110)], tmp_path).cells
    bounds = shapely.bounds(cells.boundaries.to_geometries())
    np.testing.assert_allclose(bounds[:2], [(38, 88, 62, 112), (268, 88, 292, 112)])
    assert not shapely.intersects_xy(cells.boundaries.to_geometries()[2], 55, 100)
