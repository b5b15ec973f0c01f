"""Rescoring what QuPath exports: the features of `objects.geojson` without its header, complete or not."""

import gzip
import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from histobridge import HistoBridgeError, ScoreSettings, TilSettings, read_objects, rescore, score_slide
from histobridge.io.annotations import write_objects
from phantoms import create_feature, create_slide, load_demo_pixels, load_summary, run_cli, save_features

RELEASED_RESULT = Path(__file__).with_name("release_0_1_0")
MARGIN_UM = 100


def select_type(features, *object_types):
    return [item for item in features if item["properties"]["objectType"] in object_types]


def get_codes(summary):
    return [warning.code for warning in summary.warnings]


@pytest.fixture(scope="module")
def reference():
    return score_slide(create_slide(load_demo_pixels()), TilSettings(margin_um=MARGIN_UM))


@pytest.fixture
def export_features(tmp_path):
    def export(result):
        write_objects(tmp_path / "objects.geojson", result.objects)
        return json.loads((tmp_path / "objects.geojson").read_bytes())["features"]

    return export


@pytest.fixture
def features(reference, export_features):
    return export_features(reference)


@pytest.fixture
def rescore_features(tmp_path):
    return lambda features, **options: rescore(
        read_objects(save_features(tmp_path / "export.geojson", features)), **options
    )


def assert_same_metrics(result, expected):
    assert result.summary.model_dump(exclude={"provenance"}) == expected.summary.model_dump(exclude={"provenance"})


def test_export_keeps_pixel_size_settings_and_models(reference, features, rescore_features):
    result = rescore_features(features)
    assert_same_metrics(result, reference)
    assert result.settings.margin_um == MARGIN_UM
    assert result.summary.provenance["models"] == reference.summary.provenance["models"]


def test_export_keeps_the_settings_of_the_last_rescore(features, rescore_features, export_features):
    changed = rescore_features(features, settings=ScoreSettings(margin_um=70))
    assert rescore_features(export_features(changed)).settings.margin_um == 70


@pytest.mark.parametrize("object_types", [["annotation"], ["annotation", "tile"]])
@pytest.mark.parametrize("user_tils", [[], [create_feature("TIL", shapely.Point(300, 300), objectType="annotation")]])
def test_export_without_detections_is_rejected(features, rescore_features, object_types, user_tils):
    with pytest.raises(HistoBridgeError, match="none of the TILs that were detected"):
        rescore_features([*select_type(features, *object_types), *user_tils])


def test_missing_detections_are_found_again_on_the_slide(reference, features, rescore_features):
    result = rescore_features(select_type(features, "annotation"), slide=create_slide(load_demo_pixels()))
    assert result.summary.stil_count == pytest.approx(reference.summary.stil_count, rel=0.01)
    assert "tils_deleted" not in get_codes(result.summary)


def test_no_tils_inside_the_users_searched_area_scores_zero(features, rescore_features):
    searched_area = create_feature("Cells analyzed", shapely.box(0, 0, 800, 800))
    assert rescore_features([*select_type(features, "annotation"), searched_area]).summary.stil_density_per_mm2 == 0


def test_deleted_tils_are_a_warning_and_reclassified_ones_are_not(features, rescore_features):
    tils, other_features = select_type(features, "detection"), select_type(features, "annotation", "tile")
    assert "tils_deleted" in get_codes(rescore_features([*other_features, *tils[::2]]).summary)
    for til in tils:
        til["properties"]["classification"] = {"name": "Not TIL"}
    summary = rescore_features(features).summary
    assert (summary.stil_density_per_mm2, {"tils_deleted", "unused_classes"} & set(get_codes(summary))) == (0, set())


def test_objects_imported_twice_count_once(reference, features, rescore_features, export_features):
    result = rescore_features(features * 2)
    assert_same_metrics(result, reference)
    assert_same_metrics(rescore_features(export_features(result)), reference)


def test_outlines_of_the_cells_job_do_not_count_beside_the_points(reference, features, rescore_features):
    outlines = deepcopy(select_type(features, "detection"))
    for outline in outlines:
        x, y = outline["geometry"]["coordinates"]
        outline["geometry"] = shapely.geometry.mapping(shapely.box(x - 2, y - 2, x + 10, y + 10))
    assert_same_metrics(rescore_features([*outlines, *features]), reference)


def test_two_different_runs_are_rejected(features, rescore_features, export_features):
    other_run = export_features(rescore_features(features, settings=ScoreSettings(margin_um=70)))
    with pytest.raises(HistoBridgeError, match="2 different runs"):
        rescore_features([*features, *other_run])


def test_several_tma_cores_are_not_pooled(features, rescore_features):
    cores = [create_feature("", shapely.box(x, 0, x + 300, 700), objectType="tmaCore") for x in (0, 400)]
    with pytest.raises(HistoBridgeError, match="2 TMA cores"):
        rescore_features([*features, *cores])


@pytest.mark.parametrize(
    "transform",
    [np.fliplr, np.rot90, lambda p: np.roll(p, 30, 1), lambda p: np.full_like(p, 240), lambda p: p[:700]],
    ids=["flipped", "rotated", "shifted", "glass", "cropped"],
)
def test_another_slide_is_rejected(features, rescore_features, transform):
    with pytest.raises(HistoBridgeError, match="was not made on"):
        rescore_features(features, slide=create_slide(transform(load_demo_pixels())))


def test_converted_copy_of_the_slide_is_accepted(reference, features, tmp_path):
    Image.fromarray(load_demo_pixels()).save(tmp_path / "copy.jpg", quality=50)
    export = save_features(tmp_path / "export.geojson", features)
    status, output = run_cli("rescore", export, "--image", tmp_path / "copy.jpg", "--out", tmp_path / "out")
    assert status == 0, output
    assert load_summary(tmp_path / "out")["stil_density_per_mm2"] == reference.summary.stil_density_per_mm2


def test_search_with_another_cell_model_is_a_warning(reference):
    slide, regions = create_slide(load_demo_pixels()), reference.objects.regions
    unsearched = replace(reference.objects, regions=[r for r in regions if r.class_name != "Cells analyzed"])
    assert "mixed_cell_models" not in get_codes(rescore(unsearched, slide=slide).summary)
    provenance = unsearched.provenance | {"models": {"cells": {"sha256": "0" * 64}}}
    assert "mixed_cell_models" in get_codes(rescore(replace(unsearched, provenance=provenance), slide=slide).summary)


@pytest.fixture
def released_path(tmp_path):
    path = tmp_path / "released.geojson"
    path.write_bytes(gzip.decompress((RELEASED_RESULT / "objects.geojson.gz").read_bytes()))
    return path


def test_invalid_recorded_setting_is_named(reference):
    provenance = reference.objects.provenance | {"score_settings": {"margin_um": -5}}
    with pytest.raises(HistoBridgeError, match="`score_settings`: `margin_um` cannot be -5") as caught:
        rescore(replace(reference.objects, provenance=provenance))
    assert caught.value.parameter is None


def test_released_objects_give_every_stored_metric(released_path):
    stored, summary = load_summary(RELEASED_RESULT), rescore(read_objects(released_path)).summary
    for key in ("stil_density_per_mm2", "stroma_area_mm2", "tumor_area_mm2", "itil_count", "areas_mm2"):
        assert summary.model_dump()[key] == stored[key]


def test_released_objects_give_their_score_with_the_present_stroma_limit(released_path):
    result = rescore(read_objects(released_path))
    assert result.summary.stil_count == load_summary(RELEASED_RESULT)["stil_count"]
    assert result.settings.min_stroma_mm2 == ScoreSettings().min_stroma_mm2
    lowered = rescore(result.objects, settings=ScoreSettings(min_stroma_mm2=0.01))
    assert rescore(lowered.objects).settings.min_stroma_mm2 == 0.01


def test_export_of_released_objects_is_checked_too(released_path, rescore_features):
    features = json.loads(released_path.read_bytes())["features"]
    assert "settings_unknown" in get_codes(rescore_features(features, pixel_size=0.5).summary)
    with pytest.raises(HistoBridgeError, match="none of the TILs"):
        rescore_features(select_type(features, "annotation"), pixel_size=0.5)
    with pytest.raises(HistoBridgeError, match="was not made on"):
        rescore_features(features, slide=create_slide(np.fliplr(load_demo_pixels())))
