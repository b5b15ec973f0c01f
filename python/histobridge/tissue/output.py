"""The files of a tissue result."""

from pathlib import Path

from histobridge.core.progress import Progress
from histobridge.io.annotations import write_objects
from histobridge.io.results import OBJECTS_FILE, stage_result
from histobridge.slides import Slide
from histobridge.tissue.analysis import TissueResult
from histobridge.tissue.report import write_tissue_report


def write_tissue_result(
    result: TissueResult, output_directory: str | Path, slide: Slide | None = None, progress: Progress | None = None
) -> None:
    """Write summary.json, objects.geojson, regions.png and report.html, or on failure nothing.

    Args:
        result: The result of `analyze_tissue`.
        output_directory: The result directory, which is created if needed.
        slide: The slide, for the figures. Without it they show the regions alone.
        progress: Receives progress, and can cancel the job.

    Raises:
        HistoBridgeError: If the directory is not writable, or holds files of the user or of another job.
    """
    with stage_result(Path(output_directory), result.summary.model_dump()) as stage:
        write_objects(stage / OBJECTS_FILE, result.objects)
        write_tissue_report(result, stage, slide, progress or Progress())
