"""Labels proposed from an immunostained slide."""

from pathlib import Path

import shapely
from pydantic import Field

from histobridge.core.progress import Progress
from histobridge.ihc import propose_labels, write_proposals
from histobridge.ihc.settings import IhcSettings
from histobridge.objects.classes import CELLS_ANALYZED, STROMA, TIL, TUMOR
from histobridge.qupath.service.conversion.objects import ClassifiedShape
from histobridge.qupath.service.host import DisplayedImage, Host, ImageHost
from histobridge.qupath.service.message import Record, TextReply, ValidArea
from histobridge.qupath.service.settings_schema import SchemaReply, SettingsRequest, build_settings_schema, log_device

_CLASSES_BY_MARKER = {"til": [TIL, CELLS_ANALYZED], "cytokeratin": [TUMOR, STROMA]}


class ProposalRequest(SettingsRequest):
    image: DisplayedImage
    ihc: DisplayedImage
    outline: ValidArea | None = None  # None for the whole image
    directory: Path = Field(alias="folder")  # for the report; the marker is appended to its name


class Proposals(Record):
    objects: list[ClassifiedShape]
    replaced_classes: list[str] = Field(alias="replaces")


class ProposalReply(TextReply):
    proposals: Proposals


def describe_settings(request: SettingsRequest, _host: Host, progress: Progress) -> SchemaReply:
    settings = IhcSettings.model_validate(request.settings)
    return build_settings_schema(settings, ["marker", "dab_threshold"], (TUMOR, STROMA, TIL), progress)


def create_proposals(request: ProposalRequest, host: Host, progress: Progress) -> ProposalReply:
    settings = IhcSettings.model_validate(request.settings)
    directory = request.directory.with_name(f"{request.directory.name}-{settings.marker}")
    log_device(settings.device)
    with request.image.open(ImageHost(host, 0)) as he_slide, request.ihc.open(ImageHost(host, 1)) as ihc_slide:
        result = propose_labels(he_slide, ihc_slide, settings, progress, request.outline)
        write_proposals(result, directory)
    shapes = [(region.class_name, region.geometry) for region in result.regions]
    shapes.append((TIL, shapely.MultiPoint(result.til_xy)))
    objects = [ClassifiedShape(class_name=name, shape=shape) for name, shape in shapes if not shape.is_empty]
    return ProposalReply(
        text="\n".join([*result.summary.format_lines(), f"Report: {directory / 'report.html'}"]),
        proposals=Proposals(objects=objects, replaced_classes=_CLASSES_BY_MARKER[settings.marker]),
    )
