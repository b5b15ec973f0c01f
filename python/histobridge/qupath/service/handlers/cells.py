"""Cell detection. Python validates the settings and detects nuclei; QuPath expands and measures them."""

import json
from typing import Any

import shapely

from histobridge.cells import detect_nuclei
from histobridge.cells.analysis import COARSEST_MEASURED_PIXEL_UM
from histobridge.cells.geometry.outlines import MAX_WIDTH_UM
from histobridge.cells.geometry.voronoi import SIMPLIFY_PX
from histobridge.cells.measurements.columns import format_smoothing_label, get_measurement_names
from histobridge.cells.measurements.texture import choose_texture_pixel_um
from histobridge.cells.settings import CellJobSettings, MeasureSettings
from histobridge.core.progress import Progress
from histobridge.objects.classes import CELL_CLASSES
from histobridge.qupath.service.conversion.objects import CellShapes
from histobridge.qupath.service.host import DisplayedImage, Host
from histobridge.qupath.service.message import Record, ValidArea
from histobridge.qupath.service.settings_schema import SchemaReply, SettingsRequest, build_settings_schema, log_device


class CellsRequest(SettingsRequest):
    image: DisplayedImage
    outline: ValidArea | None = None  # None for the whole image


class MeasurementPlan(Record):
    """`MeasureSettings` as they apply to one image."""

    names: list[str]
    parameters: str  # Stored measurements are reused while this text is equal.
    max_width_um: float
    simplify_px: float
    expansion_um: float
    max_cell_scale: float
    smoothing_um: float
    smoothing_label: str
    max_edge_um: float
    texture_diameter_um: float
    texture_pixel_um: float
    texture_bins: int


class PlanReply(Record):
    plan: MeasurementPlan


class NucleiReply(Record):
    nuclei: CellShapes


def describe_settings(request: SettingsRequest, _host: Host, progress: Progress) -> SchemaReply:
    settings = CellJobSettings.model_validate(request.settings)
    return build_settings_schema(settings, [*MeasureSettings.model_fields, "stardist_model"], CELL_CLASSES, progress)


def plan_measurements(request: CellsRequest, host: Host, _progress: Progress) -> PlanReply:
    settings = CellJobSettings.model_validate(request.settings)
    slide = request.image.open_served(host)  # No pixel is read.
    slide.check_resolution(COARSEST_MEASURED_PIXEL_UM, "measure cells")
    parameters = {name: float(getattr(settings, name)) for name in MeasureSettings.model_fields}
    return PlanReply(
        plan=MeasurementPlan(
            names=get_measurement_names(settings),
            parameters=json.dumps(parameters | {"pixel_size_um": slide.pixel_size.xy_um.tolist()}),
            max_width_um=MAX_WIDTH_UM,
            simplify_px=SIMPLIFY_PX,
            expansion_um=settings.expansion_um,
            max_cell_scale=settings.max_cell_scale,
            smoothing_um=settings.smoothing_um,
            smoothing_label=format_smoothing_label(settings),
            max_edge_um=settings.max_edge_um,
            texture_diameter_um=settings.texture_diameter_um,
            texture_pixel_um=choose_texture_pixel_um(slide.pixel_size, settings),
            texture_bins=settings.texture_bins,
        )
    )


def detect_cells(request: CellsRequest, host: Host, progress: Progress) -> NucleiReply:
    settings = CellJobSettings.model_validate(request.settings)
    log_device(settings.device)
    with request.image.open(host) as slide:
        cells = detect_nuclei(slide, settings, progress, request.outline)
    classes = cells.classes.dictionary_encode()
    shapes: list[Any] = [shapely.geometrycollections(chunk.to_geometries()) for chunk in cells.nuclei.iterate_chunks()]
    class_indices = classes.indices.to_numpy(zero_copy_only=False)
    return NucleiReply(
        nuclei=CellShapes(shapes=shapes, class_indices=class_indices, class_names=classes.dictionary.to_pylist())
    )
