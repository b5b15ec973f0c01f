"""Conversion between masks and polygons, and tiling."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from histobridge.objects import RasterGrid
from histobridge.slides import PixelSize

seeds = st.integers(0, 2**32)
pixel_sizes = st.builds(PixelSize, st.floats(0.1, 2), st.floats(0.1, 2))


@given(seeds, pixel_sizes, st.floats(0.1, 0.9))
def test_mask_round_trips_through_polygons_across_blocks(seed, pixel_size, fraction):
    grid = RasterGrid(pixel_size, 12_000, 200, (1200, 1200))
    mask, noise = grid.create_mask(), np.random.default_rng(seed).random((2, 30, 30)) < fraction
    mask[:30, -30:], mask[985:1015, 985:1015] = noise
    outlines = list(grid.trace_polygons(mask))
    assert shapely.is_valid(outlines).all()
    assert np.array_equal(grid.rasterize_mask(outlines), mask)
    assert np.array_equal(grid.rasterize_mask([grid.trace_geometry(mask)]), mask)


@given(seeds, pixel_sizes)
def test_rasterization_sets_pixels_whose_centers_are_inside(seed, pixel_size):
    grid = RasterGrid(pixel_size, 200, 400, (40, 48))
    vertices = grid.to_slide_px(np.random.default_rng(seed).uniform(-20, 70, (9, 2)))
    polygon = shapely.make_valid(shapely.Polygon(vertices), method="structure")
    centers = grid.to_slide_px(np.stack(np.meshgrid(np.arange(48), np.arange(40)), -1) + 0.5)
    assert np.array_equal(
        grid.rasterize_mask([polygon]), shapely.contains_xy(polygon, centers[..., 0], centers[..., 1])
    )


@given(seeds, st.integers(32, 900), st.integers(0, 128))
def test_tiles_cover_the_mask_without_overlap(seed, tile_um, context_um):
    grid = RasterGrid(PixelSize(0.5, 0.5), 200, 0, (200, 400))
    mask = np.random.default_rng(seed).random(grid.shape) < 0.001
    covered = np.zeros(grid.shape, int)
    for tile in grid.plan_tiles(mask, tile_um, context_um):
        covered[grid.get_window(tile)] += 1
    assert covered.max() == 1
    assert covered[mask].all()


def test_tiles_of_a_diagonal_biopsy_skip_the_background():
    grid = RasterGrid(PixelSize(0.5, 0.5), 0, 0, (1000, 1000))
    mask = np.abs(np.subtract.outer(range(1000), range(1000))) < 50
    assert sum(tile.width_um * tile.height_um for tile in grid.plan_tiles(mask, 4000, 32)) < 0.4 * 4000**2
