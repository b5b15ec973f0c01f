"""Reading regions, TILs and outlines from GeoJSON."""

import json

import numpy as np
import pytest
import shapely

from histobridge import HistoBridgeError, read_objects, read_outlines
from phantoms import create_feature, save_features

SQUARE = shapely.box(0, 0, 100, 100)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "objects.geojson"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: [f], lambda f: {"type": "FeatureCollection", "features": [f]}])
def test_all_export_formats_and_encodings_give_the_same_regions(path, encoding, wrap):
    path.write_text(
        json.dumps(wrap(create_feature("Tumor", SQUARE, name="5 µm")), ensure_ascii=False, indent=2), encoding
    )
    assert [(r.class_name, r.geometry.area) for r in read_objects(path).regions] == [("Tumor", 10_000)]


@pytest.mark.parametrize(
    ("classification", "name"),
    [
        ({"name": " tumour"}, "Tumor"),
        ({"names": ["Tumor", "Positive"]}, "Tumor"),
        ({"name": "Non invasive"}, "Non-invasive"),
        ({"name": "Tumor: Ignore*"}, "Ignore*"),
        ({"name": "Stroma*"}, "Stroma*"),
        ({"name": "Cells analysed"}, "Cells analyzed"),
        ("STROMA", "Stroma"),
    ],
)
def test_class_names_are_normalized(path, classification, name):
    save_features(path, [create_feature("", SQUARE, classification=classification)])
    assert read_objects(path).regions[0].class_name == name


def test_tils_are_read_from_points_and_nuclei_and_detections_are_not_regions(path):
    cell = create_feature("TIL", shapely.box(0, 0, 40, 40), objectType="cell")
    cell["nucleusGeometry"] = shapely.geometry.mapping(shapely.box(0, 0, 10, 10))
    points = [
        create_feature("TIL", shapely.MultiPoint([(1, 2), (3, 4)])),
        create_feature("til", shapely.Point(7, 8, 0)),
    ]
    objects = read_objects(save_features(path, [cell, *points, create_feature("Tumor", SQUARE, objectType="cell")]))
    assert objects.cells.xy.tolist() == [[5, 5], [1, 2], [3, 4], [7, 8]]
    assert (objects.regions, objects.unused_classes) == ([], ["Tumor (detections)"])


def test_region_of_class_til_is_rejected(path):
    with pytest.raises(HistoBridgeError, match="far larger than a cell"):
        read_objects(save_features(path, [create_feature("TIL", shapely.box(0, 0, 900, 900))]))


def test_self_intersecting_outline_keeps_both_parts(path):
    save_features(path, [create_feature("Tumor", shapely.Polygon([(0, 0), (100, 100), (100, 0), (0, 100)]))])
    assert read_objects(path).regions[0].geometry.area == read_outlines(path).area == 5000


def test_read_outlines_subtracts_ignored_areas(path):
    save_features(path, [create_feature("Region*", SQUARE), create_feature("Ignore*", shapely.box(0, 0, 50, 100))])
    assert read_outlines(path).bounds == (50, 0, 100, 100)
    with pytest.raises(HistoBridgeError, match="outlines no area"):
        read_outlines(save_features(path, [create_feature("", shapely.Point(1, 1))]))


@pytest.mark.parametrize(
    "text",
    ["", '{"type":"FeatureCollection","features":[{"ty', "x,y\n1,2", "[1]", '{"type":"Polygon","coordinates":[[[0]]]}'],
)
def test_parse_error_names_the_file(path, text):
    path.write_text(text)
    with pytest.raises(HistoBridgeError, match=r"objects\.geojson is not valid GeoJSON"):
        read_outlines(path)


def test_later_format_version_is_rejected(path):
    path.write_text('{"type":"FeatureCollection","histobridge":{"format_version":2},"features":[]}')
    with pytest.raises(HistoBridgeError, match="later HistoBridge"):
        read_objects(path)


def test_files_of_every_qupath_version_are_read(shared_data):
    paths = sorted((shared_data / "qupath/geojson").iterdir())
    assert len(paths) >= 9
    for path in paths:
        document = json.loads(path.read_bytes())
        count = len(document if isinstance(document, list) else document.get("features", [document]))
        objects = read_objects(path)
        assert len(objects.regions) + len(list(objects.stored_features)) == count
        assert np.all([region.geometry.is_valid for region in objects.regions])
