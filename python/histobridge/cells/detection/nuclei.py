"""The output of either detector as `OutlinedCells`, and its provenance."""

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry.base import BaseGeometry

from histobridge.cells.detection.network import detect_cells
from histobridge.cells.detection.stardist import detect_with_stardist, load_stardist
from histobridge.cells.geometry.centroids import locate_outlines
from histobridge.cells.geometry.outlines import CHUNK_CELL_COUNT, OutlinedCells, Outlines
from histobridge.cells.object_ids import generate_object_ids
from histobridge.cells.settings import CellJobSettings
from histobridge.core.arrays import Array
from histobridge.core.progress import Progress
from histobridge.io.provenance import describe_image
from histobridge.objects.classes import CELL_CLASSES
from histobridge.slides import Slide


def detect_nuclei(
    slide: Slide, settings: CellJobSettings, progress: Progress, region: BaseGeometry | None
) -> OutlinedCells:
    """Return the nuclei whose center is in `region`, without cell boundaries. StarDist's are unclassified."""
    if settings.stardist_model:
        vertices = detect_with_stardist(slide, settings, progress, region)
        classes = pa.nulls(len(vertices), pa.string())
    else:
        detections = detect_cells(slide, settings, progress, region)
        vertices = np.empty((0, 3, 2)) if detections.outlines is None else detections.outlines
        classes = pa.array(CELL_CLASSES).take(detections.classes)
    chunks = np.split(vertices, range(CHUNK_CELL_COUNT, len(vertices), CHUNK_CELL_COUNT))
    nuclei = Outlines.concatenate([_clip_to_slide(chunk, slide) for chunk in chunks if len(chunk)])
    xy = locate_outlines(nuclei)[0]
    cells = OutlinedCells(
        generate_object_ids(slide.name, xy), classes, xy, nuclei, Outlines.create_empty(len(xy)), is_model_output=True
    )
    return cells if nuclei.is_present.all() else cells.take(np.flatnonzero(nuclei.is_present))


def _clip_to_slide(vertices: Array, slide: Slide) -> Outlines:
    """Star-convex polygons are always valid, so only those that cross the slide's edge need GEOS."""
    rings = np.concatenate([vertices, vertices[:, :1]], axis=1)
    outlines = Outlines.from_rings(rings.reshape(-1, 2), np.arange(len(rings) + 1) * rings.shape[1])
    crossing = np.flatnonzero(((vertices < 0) | (vertices > (slide.width, slide.height))).any((1, 2)))
    slide_box = shapely.box(0, 0, slide.width, slide.height)
    clipped = shapely.intersection(outlines.take(crossing).to_geometries(), slide_box)
    return outlines.replace_at(crossing, Outlines.from_geometries(clipped))


def describe_detection(slide: Slide, settings: CellJobSettings, region: BaseGeometry | None) -> dict[str, object]:
    """Return the provenance of the result of `detect_nuclei`."""
    # With `region_wkt`, point agreement distinguishes a field outside the region from a field without TILs.
    region_record = {} if region is None else {"region_wkt": shapely.to_wkt(region, rounding_precision=2)}
    if not settings.stardist_model:
        from histobridge.models import describe_run

        return describe_run(slide, settings, region) | region_record
    return describe_image(slide, region) | {
        **region_record,
        "models": {"stardist": load_stardist(settings).description},
        "settings": settings.model_dump(exclude={"cell_model", "stardist_model"}),
    }
