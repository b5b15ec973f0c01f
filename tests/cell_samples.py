"""Cell fixtures, and the agreement metric for comparisons with QuPath."""

import gzip
import json
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from histobridge.cells.analysis import analyze_cells
from histobridge.cells.reader import read_cells
from histobridge.cells.settings import CellJobSettings
from histobridge.slides import ArraySource, Slide

SAMPLE_DIRECTORY = Path(__file__).parent / "cells" / "qupath_sample"


def decompress_file(path, directory):
    target = directory / path.stem
    target.write_bytes(gzip.decompress(path.read_bytes()))
    return target


def create_noise_image(side=300, seed=0):
    return np.random.default_rng(seed).integers(60, 250, (side, side, 3), np.uint8)


def create_slide(pixels, pixel_um=0.5):
    return Slide("field", ArraySource(pixels), pixel_um)


def read_sample_pixels():
    pixels = np.full((1000, 1000, 3), 255, np.uint8)
    pixels[:300, 560:860] = Image.open(SAMPLE_DIRECTORY / "pixels_from_x_560.png")
    return pixels


def create_disc(x, y, radius=6):
    return shapely.Point(x, y).buffer(radius)


def create_random_nuclei(seed, count, side):
    """Return irregular nuclei that often overlap each other and the image's edge."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    rays = rng.uniform(0.6, 9, (count, 1)) * rng.uniform(0.5, 1.5, (count, 16))
    vertices = rng.uniform(0, side, (count, 1, 2)) + rays[..., None] * np.c_[np.cos(angles), np.sin(angles)]
    return shapely.polygons(vertices)


def create_feature(geometry, object_type="detection", class_name=None, nucleus=None, **members):
    if nucleus is not None:
        members["nucleusGeometry"] = nucleus.__geo_interface__
    properties = {"objectType": object_type} | ({"classification": {"name": class_name}} if class_name else {})
    geometry_json = None if geometry is None else geometry.__geo_interface__
    return {"type": "Feature", "geometry": geometry_json, "properties": properties, **members}


def write_features(features, directory):
    features = [item if isinstance(item, dict) else create_feature(item) for item in features]
    path = directory / "given.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def measure_features(features, directory, slide=None, **settings):
    input_cells = read_cells(write_features(features, directory))
    return analyze_cells(
        slide or create_slide(create_noise_image()), CellJobSettings(**{"threads": 1} | settings), given=input_cells
    )


def compute_agreement(actual, expected):
    """Return by column the fraction of cells within 0.1 standard deviations of `expected`, or NaN like it."""
    actual, expected = actual.reset_index(drop=True), expected[actual.columns].reset_index(drop=True)
    return ((actual - expected).abs().le(0.1 * expected.std() + 1e-6) | (actual.isna() & expected.isna())).mean()
