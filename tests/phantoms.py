"""Synthetic tissue with known scores, in µm; the demo image's pixels; and helpers for commands and their results."""

import json

import numpy as np
import shapely
from PIL import Image
from typer.testing import CliRunner

from histobridge import rescore
from histobridge.cli import app
from histobridge.cli.til import DEMO_IMAGE
from histobridge.core.errors import HistoBridgeError
from histobridge.objects import Cells, Objects, Region
from histobridge.slides import ArraySource, Slide

PIXEL_UM = 0.5


def create_disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius, quad_segs=64)


def create_lattice(area, spacing_um):
    """Return a square lattice of points in `area`, rotated so that its rows are parallel to no edge."""
    left, top, right, bottom = area.bounds
    radius = np.hypot(right - left, bottom - top) / 2
    points = np.stack(np.meshgrid(*[np.arange(-radius, radius, spacing_um)] * 2), -1).reshape(-1, 2)
    points = points @ np.array([[0.8, 0.6], [-0.6, 0.8]]) + [(left + right) / 2, (top + bottom) / 2]
    return points[shapely.contains_xy(area, points)]


def create_nests(area, spacing_um, radius_um):
    return shapely.union_all([create_disc(x, y, radius_um) for x, y in create_lattice(area, spacing_um)])


def convert_to_px(geometry):
    return shapely.transform(geometry, lambda xy: xy / PIXEL_UM)


def create_objects(shapes, tils=None):
    """Return the user's regions `shapes`, by class, with the points `tils`: by default 400 per mm² everywhere."""
    tils = (
        create_lattice(shapely.union_all(list(shapes.values())).envelope, 50)
        if tils is None
        else np.reshape(tils, (-1, 2))
    )
    regions = [Region(name, convert_to_px(shape)) for name, shape in shapes.items()]
    return Objects(regions, Cells(tils / PIXEL_UM, np.zeros(len(tils), np.uint8)))


def score_phantom(shapes, tils=None):
    return rescore(create_objects(shapes, tils), PIXEL_UM)


def get_outline_um(result, name):
    outline = shapely.union_all([region.geometry for region in result.objects.regions if region.class_name == name])
    return shapely.transform(outline, lambda xy: xy * PIXEL_UM)


def create_feature(name, geometry, /, **properties):
    properties = {"classification": {"name": name}} | properties
    return {"type": "Feature", "geometry": shapely.geometry.mapping(geometry), "properties": properties}


def save_features(path, features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def load_demo_pixels(um_per_px=0.5):
    with Image.open(DEMO_IMAGE) as image:
        return np.asarray(image.reduce(round(um_per_px / 0.25)))


def create_slide(pixels, um_per_px=PIXEL_UM):
    return Slide("field", ArraySource(np.ascontiguousarray(pixels)), um_per_px)


def run_cli(*arguments):
    """Run a command in this process, and return its exit status and output."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    if isinstance(result.exception, HistoBridgeError):
        return 1, str(result.exception)
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return result.exit_code, result.output


def load_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def load_features(directory, name=None):
    features = json.loads((directory / "objects.geojson").read_bytes())["features"]
    return [f for f in features if name is None or f["properties"].get("classification", {}).get("name") == name]
