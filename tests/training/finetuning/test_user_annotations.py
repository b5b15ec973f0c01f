"""Which annotations are labels, and the patches that are read for them."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import shapely

from histobridge import HistoBridgeError, LabelledImage, Progress, TilSettings, classify_tissue, read_labels
from histobridge.objects import Region
from histobridge.slides import ArraySource, Slide
from histobridge.training.finetuning.cell_patches import read_cell_patches
from histobridge.training.finetuning.labels import NOT_TIL, AnnotatedRegion, Labels
from histobridge.training.finetuning.tissue_patches import read_tissue_patches
from histobridge.training.finetuning.user_annotations import extract_cell_labels, extract_tissue_labels
from phantoms import create_feature, load_demo_pixels, save_features

SLIDE = Slide("demo", ArraySource(load_demo_pixels()), 0.5)
LEFT, RIGHT, STROKE = shapely.box(0, 0, 200, 400), shapely.box(200, 0, 400, 400), shapely.box(200, 96, 280, 160)
MODEL_DETECTION = {"objectType": "detection", "metadata": {"HistoBridge": "1"}}


def create_image(*regions, **labels):
    return LabelledImage("demo", lambda: nullcontext(SLIDE), Labels(regions, **labels))


def create_user_region(name, geometry):
    return AnnotatedRegion(Region(name, geometry))


def create_model_region(name, geometry, edited_geometry=None, edited_name=None, stores_original=False):
    fingerprint = Region(name, geometry).compute_fingerprint()
    region = Region.from_fingerprint(edited_name or name, edited_geometry or geometry, fingerprint)
    return AnnotatedRegion(region, fingerprint, geometry if stores_original else None)


def list_label_areas(*regions, classify=None):
    labels = extract_tissue_labels(create_image(*regions), SLIDE, classify)
    return [(region.class_name, round(region.geometry.area)) for region in labels]


def test_only_the_stroke_of_an_edited_region_is_a_label():
    brushed, stroma = LEFT.union(STROKE).difference(shapely.box(0, 0, 50, 50)), create_model_region("Stroma", RIGHT)
    expected = [("Tumor", STROKE.area)]
    assert list_label_areas(create_model_region("Tumor", LEFT), stroma) == []
    assert list_label_areas(create_model_region("Tumor", LEFT, brushed, stores_original=True)) == expected
    assert list_label_areas(create_model_region("Tumor", LEFT, brushed), stroma) == expected
    assert list_label_areas(create_model_region("Tumor", LEFT, brushed)) == []
    reclassified = create_model_region("Tumor", LEFT, edited_name="Non-invasive")
    assert list_label_areas(reclassified) == [("Non-invasive", LEFT.area)]


def test_overlap_of_two_edited_regions_has_the_class_that_the_model_does_not_predict():
    tissue = classify_tissue(SLIDE)
    tissue.rasterize_regions([Region("Tumor", LEFT), Region("Stroma", RIGHT)])
    stroma_stroke = shapely.box(160, 300, 200, 380)
    tumor = create_model_region("Tumor", LEFT, LEFT.union(STROKE))
    stroma = create_model_region("Stroma", RIGHT, RIGHT.union(stroma_stroke))
    expected = [("Tumor", STROKE.area), ("Stroma", stroma_stroke.area)]
    assert list_label_areas(tumor, stroma, classify=lambda _: tissue) == expected


def test_smaller_region_takes_precedence_and_ignored_areas_are_unlabeled():
    geometries = {"Stroma": RIGHT, "Tumor": STROKE, "Ignore*": shapely.box(0, 200, 400, 400)}
    image = create_image(*(create_user_region(*item) for item in geometries.items()))
    (patch,), _ = read_tissue_patches(image, SLIDE, 9, TilSettings(), Progress())
    expected_um2 = {"Tumor": STROKE.area / 4, "Stroma": (40_000 - STROKE.area) / 4}
    assert patch.count_labels() == pytest.approx(expected_um2, rel=0.05)


def test_model_tils_are_labels_only_inside_the_users_complete_area(tmp_path):
    features = [
        create_feature("TIL", shapely.Point(50, 50), **MODEL_DETECTION),
        create_feature("TIL", shapely.Point(300, 50), **MODEL_DETECTION),
        create_feature("Debris", shapely.Point(320, 90), **MODEL_DETECTION),
        create_feature("Epithelial", shapely.Point(90, 90).buffer(8), **MODEL_DETECTION),
        create_feature("tils", shapely.MultiPoint([(51, 50), (350, 350)])),
        create_feature("TIL", shapely.Point(100, 300), **MODEL_DETECTION),
        create_feature("Cells analyzed", LEFT),
    ]
    labels = read_labels(save_features(tmp_path / "a.geojson", features))
    labels = replace(labels, regions=[*labels.regions, create_model_region("Cells analyzed", LEFT.union(RIGHT))])
    image = replace(create_image(), labels=labels)
    cell_labels = extract_cell_labels(image, SLIDE)
    assert {name: xy.tolist() for name, xy in cell_labels.points.items() if len(xy)} == {
        "TIL": [[51, 50], [350, 350], [100, 300]],
        NOT_TIL: [[320, 90]],
    }
    assert cell_labels.complete_area.equals(LEFT)
    assert extract_cell_labels(replace(image, roi=RIGHT), SLIDE).points["TIL"].tolist() == [[350, 350]]
    with pytest.raises(HistoBridgeError, match="export the detections too"):
        extract_cell_labels(create_image(*labels.regions), SLIDE)


def test_scored_outlines_and_tma_cores_are_not_labels(tmp_path):
    features = [
        create_feature("Tumor", LEFT, measurements={"sTIL density per mm^2": 310}),
        create_feature("Tumor", RIGHT, objectType="tmaCore"),
        create_feature("tumour", STROKE),
    ]
    (annotation,) = read_labels(save_features(tmp_path / "a.geojson", features)).regions
    assert (annotation.region.class_name, annotation.region.geometry) == ("Tumor", STROKE)


def test_single_point_does_not_label_its_neighbors():
    image = create_image(points={"TIL": np.array([[300.0, 300]])})
    (patch,), _ = read_cell_patches(image, SLIDE, 9, TilSettings(), Progress())
    targets = patch.create_targets(TilSettings())
    assert 150 < targets.any(2).sum() < 250  # a disc with a radius of 4 µm
    assert not targets[..., 2:].any()
