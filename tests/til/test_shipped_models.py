"""The shipped models, on real tissue."""

import shutil

import cv2
import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree

from histobridge import (
    CellSettings,
    HistoBridgeError,
    Progress,
    TilSettings,
    classify_tissue,
    detect_cells,
    rescore,
    score_slide,
)
from histobridge.core.errors import Cancelled
from histobridge.models import read_card, save_model
from histobridge.models.model import SHIPPED_DIRECTORY
from histobridge.objects import Cells, Objects, Region
from histobridge.objects.morphology import compute_area_mm2
from histobridge.training.augmentation.glass import synthesize_glass
from phantoms import create_slide, load_demo_pixels


def compute_density(pixels, um_per_px=0.5, **settings):
    return score_slide(create_slide(pixels, um_per_px), TilSettings(**settings)).summary.stil_density_per_mm2


@pytest.fixture(scope="module")
def reference():
    return score_slide(create_slide(load_demo_pixels()))


def test_demo_nest_is_tumor_and_its_infiltrate_is_stroma(reference):
    tissue = reference.tissue
    assert tissue.grid.contains_points(tissue.mask("Tumor"), np.array([[350, 350], [480, 550]])).all()
    assert tissue.grid.contains_points(tissue.mask("Stroma"), np.array([[100, 100], [200, 620], [680, 300]])).all()
    assert 4000 < reference.summary.stil_density_per_mm2 < 8000
    assert reference.summary.itil_density_per_mm2 < 1000


@pytest.mark.parametrize("settings", [{"tile_px": 128}, {"tile_px": 300, "threads": 3}, {"threads": 1}])
def test_tile_size_and_thread_count_do_not_change_the_score(reference, settings):
    assert compute_density(load_demo_pixels(), **settings) == pytest.approx(
        reference.summary.stil_density_per_mm2, rel=0.005
    )


# Exact in float32 with ample context. As shipped, rounding can add or remove a faint nucleus.
@pytest.mark.parametrize(
    ("device", "extra_context_px", "max_changed_fraction"), [("cpu:float32", 32, 0), ("cpu", 0, 0.01)]
)
def test_no_cell_is_lost_or_duplicated_at_a_tile_boundary(tmp_path, device, extra_context_px, max_changed_fraction):
    card = read_card(model := shutil.copytree(SHIPPED_DIRECTORY / "cells", tmp_path / "model"))
    card.architecture.context_px += extra_context_px
    save_model(model, card)
    slide = create_slide(load_demo_pixels())
    single_tile, many_tiles = (
        detect_cells(slide, CellSettings(tile_px=px, device=device, cell_model=model)) for px in (1024, 128)
    )
    assert len(single_tile) > 900
    for first, second in ((single_tile, many_tiles), (many_tiles, single_tile)):
        assert np.mean(KDTree(first.xy).query(second.xy)[0] > 1) <= max_changed_fraction
    assert not KDTree(many_tiles.xy).query_pairs(3)
    assert shapely.is_valid(shapely.polygons(many_tiles.outlines.astype(float).round(2))).all()


@pytest.mark.parametrize(
    ("transform", "um_per_px"),
    [(np.rot90, 0.5), (np.fliplr, 0.5), (lambda _: load_demo_pixels(0.25), 0.25)],
    ids=["rotated", "mirrored", "40x"],
)
def test_rotated_mirrored_and_40x_copies_agree(reference, transform, um_per_px):
    assert compute_density(transform(load_demo_pixels()), um_per_px) == pytest.approx(
        reference.summary.stil_density_per_mm2, rel=0.05
    )


@pytest.mark.parametrize("tint", [(255, 255, 255), (240, 190, 222), (200, 205, 200), (0, 0, 0)])
def test_blank_glass_has_no_cells_and_no_score(tint):
    glass = (np.random.default_rng(0).normal(0, 2, (1200, 1200, 3)) + tint).clip(0, 255).astype(np.uint8)
    assert len(detect_cells(create_slide(glass))) == 0
    assert score_slide(create_slide(glass)).summary.reason == "No tissue was found."


def test_pen_and_dust_are_not_tissue():
    fields = [
        synthesize_glass(np.random.default_rng(10**6 + seed)) for seed in range(8)
    ]  # seeds that training never uses
    tissue_maps = (classify_tissue(create_slide(field, 1), TilSettings(check_stain=False)) for field in fields)
    assert sum(compute_area_mm2(tissue.class_indices > 0) for tissue in tissue_maps) < 0.01 * 8 * 0.512**2


def test_region_is_classified_with_its_surroundings(reference):
    region = shapely.box(240, 80, 700, 400)
    result = score_slide(create_slide(load_demo_pixels()), region=region)
    inside = reference.tissue.grid.rasterize_mask([region])
    assert np.array_equal(result.tissue.class_indices, reference.tissue.class_indices * inside)
    assert shapely.intersects_xy(region, result.objects.cells.xy).all()
    assert rescore(result.objects).summary.stil_density_per_mm2 == result.summary.stil_density_per_mm2


def test_region_outside_the_image_is_rejected():
    with pytest.raises(HistoBridgeError, match="outside"):
        score_slide(create_slide(load_demo_pixels()), region=shapely.box(5000, 0, 6000, 100))


def test_rescore_with_the_slide_searches_only_what_is_new(reference):
    half, cells = shapely.box(0, 0, 376, 752), reference.objects.cells
    regions = [r for r in reference.objects.regions if r.class_name != "Cells analyzed"] + [
        Region("Cells analyzed", half)
    ]
    known_cells = cells.select(cells.xy[:, 0] < 376)
    reviewed = Objects(regions, Cells(known_cells.xy[10:], known_cells.classes[10:]))  # ten deleted TILs stay deleted
    assert len(rescore(reviewed, slide=create_slide(load_demo_pixels())).objects.cells) == pytest.approx(
        len(cells) - 10, abs=1
    )


def test_coarse_pixels_give_tissue_but_no_cells():
    slide = create_slide(load_demo_pixels(1), 1)
    assert compute_area_mm2(classify_tissue(slide).mask("Tumor")) > 0.02
    for job in (detect_cells, score_slide):
        with pytest.raises(HistoBridgeError, match="too coarse to count cells"):
            job(slide)


def test_cancel_stops_the_job():
    progress = Progress(lambda stage, *_: stage == "Finding cells" and progress.cancel())
    with pytest.raises(Cancelled):
        score_slide(create_slide(load_demo_pixels()), progress=progress)


def test_fat_is_not_stroma(shared_data):
    fat = cv2.imread(str(shared_data / "bach/images/is056.webp"))[:, 600:, ::-1]
    assert compute_area_mm2(classify_tissue(create_slide(fat, 1)).mask("Stroma")) < 0.1 * fat[..., 0].size / 1e6
