"""Any registered job that has no Java class of its own, through `HistoBridge.job(name)`."""

from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.core.progress import Progress
from histobridge.core.warnings import ResultWarning
from histobridge.io.annotations.run_record import encode_run_record
from histobridge.jobs.context import SlideContext, SlideFile
from histobridge.jobs.definition import AnyJob
from histobridge.jobs.registry import load_job_type
from histobridge.qupath.service.conversion.measurements import convert_to_measurements
from histobridge.qupath.service.conversion.objects import CellShapes, ClassifiedShape, HeatmapTiles, RecordWithClasses
from histobridge.qupath.service.handlers.batch import FingerprintReply, ImageFilesRequest
from histobridge.qupath.service.host import DisplayedImage, Host
from histobridge.qupath.service.message import Record, ValidArea
from histobridge.qupath.service.settings_schema import SchemaReply, SettingsRequest, build_settings_schema, log_device


class JobRequest(SettingsRequest):
    job: str

    def create_job(self) -> AnyJob:
        """Create the job from `settings`, which also holds the values of its options."""
        job_type = load_job_type(self.job)
        if job_type.paired_slide_name:
            raise HistoBridgeError(f"The job {self.job} takes two slides; run it with `histobridge {self.job}`.")
        values, annotations = dict(self.settings), get_type_hints(job_type)
        options: dict[str, Any] = {}
        for field in fields(job_type)[1:]:
            if field.name in values:
                options[field.name] = _validate_option(field.name, annotations[field.name], values.pop(field.name))
            elif field.default is MISSING and field.default_factory is MISSING:
                raise HistoBridgeError(f"The job {self.job} needs set('{field.name}', ...).")
        return job_type(job_type.settings_type.model_validate(values), **options)


class JobFingerprintRequest(JobRequest, ImageFilesRequest):
    pass


class RunRequest(JobRequest):
    image: DisplayedImage
    outline: ValidArea | None = None  # None for the whole image


class RunResult(RecordWithClasses):
    prefix: str  # of each measurement's name, before ": "
    text: str
    measurements: dict[str, float | None] = Field(alias="figures")
    warnings: list[ResultWarning]
    summary_json: str = Field(alias="summary")  # Java stores it, and returns it in the outcome of a batch.
    regions: list[ClassifiedShape]
    cells: CellShapes | None = None
    heatmaps: list[HeatmapTiles]
    run_record: str | None = None


class RunReply(Record):
    result: RunResult


def describe_settings(request: JobRequest, _host: Host, progress: Progress) -> SchemaReply:
    return build_settings_schema(request.create_job().settings, [], [], progress)


def compute_fingerprint(request: JobFingerprintRequest, _host: Host, _progress: Progress) -> FingerprintReply:
    return request.build_reply(request.create_job().compute_method_digest())


def run_job(request: RunRequest, host: Host, progress: Progress) -> RunReply:
    job = request.create_job()
    if request.outline is not None and not job.accepts_region:
        raise HistoBridgeError(f"The job {job.name} takes no annotation or TMA core; run it on the whole image.")
    if job.device:
        log_device(job.device)
    with request.image.open(host) as slide:
        slide_file = SlideFile(Path(slide.name))
        result = job.run(SlideContext(slide, slide_file, request.outline, progress))
        summary, objects = result.summary, result.objects
    (row,) = job.build_rows(summary, slide_file)
    measurements = convert_to_measurements(job.metrics, row.metrics)
    return RunReply(
        result=RunResult(
            prefix=next(iter(measurements), job.title).partition(": ")[0],
            text=job.format_summary(summary)[0],
            measurements=measurements,
            warnings=list(row.warnings),
            summary_json=summary.model_dump_json(),
            regions=[
                ClassifiedShape(class_name=region.class_name, shape=region.geometry)
                for region in objects.regions
                if not region.geometry.is_empty
            ],
            cells=CellShapes.from_cells(objects.cells) if len(objects.cells) else None,
            heatmaps=[
                HeatmapTiles.from_heatmap(heatmap) for heatmap in (objects.heatmap, objects.confidence) if heatmap
            ],
            run_record=encode_run_record(objects.provenance) if objects.provenance else None,
        )
    )


def _validate_option(name: str, annotation: Any, value: object) -> object:
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise HistoBridgeError(Parameter(name), f" cannot be {value}. {error.errors()[0]['msg']}.") from error
