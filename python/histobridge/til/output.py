"""The files of an sTIL result."""

from functools import partial
from operator import call
from pathlib import Path

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.core.progress import Progress
from histobridge.io.annotations import write_objects
from histobridge.io.provenance import RESCORED_KEY
from histobridge.io.results import OBJECTS_FILE, inherit_identity, read_summary, stage_result
from histobridge.slides import Slide
from histobridge.til.report.core_report import write_core_report
from histobridge.til.report.section_report import write_section_report
from histobridge.til.result import PerCoreResult, TilResult
from histobridge.tma.layout import CORES_KEY


def write_result(
    result: TilResult | PerCoreResult, folder: str | Path, slide: Slide | None = None, progress: Progress | None = None
) -> None:
    """Write summary.json, objects.geojson, heatmap.png and report.html, or on failure nothing.

    Args:
        result: The result of a score or a rescore. One with cores also gets cores.csv and grid.png.
        folder: The result directory, which is created if needed.
        slide: The slide, for the figures. Without it they show the regions alone.
        progress: Receives progress, and can cancel the job.

    Raises:
        HistoBridgeError: If the directory is not writable, or holds files of the user, of another job or, for a
            rescore, of another image.
    """
    directory, progress = Path(folder), progress or Progress()
    report_progress = Progress(lambda *_: progress.raise_if_cancelled())
    if isinstance(result, PerCoreResult):
        record, write_report = result.summary.to_record(), partial(write_core_report, result)
    else:
        record, write_report = result.summary.model_dump(), partial(write_section_report, result)
    if RESCORED_KEY in record["provenance"]:
        if CORES_KEY in read_summary(directory) and CORES_KEY not in record:
            raise HistoBridgeError(
                f"{directory} holds a score for each TMA core, and these objects have no cores; export all objects, "
                "the cores' outlines too, or choose another ",
                Parameter("output_directory"),
                ".",
            )
        record["provenance"] = inherit_identity(record["provenance"], directory)
    with stage_result(directory, record) as stage:
        writers = [
            partial(write_objects, stage / OBJECTS_FILE, result.objects),
            partial(write_report, stage, slide, report_progress),
        ]
        list(progress.map_in_threads("Writing results", call, writers))
