"""The files of an IHC result."""

from pathlib import Path

from PIL import Image

from histobridge.ihc.result import IhcResult
from histobridge.ihc.summary import OVERLAY_FILE, REPORT_FILE
from histobridge.io.annotations import write_objects
from histobridge.io.results import OBJECTS_FILE, stage_result
from histobridge.reports.html import write_html_report


def write_proposals(result: IhcResult, folder: str | Path) -> None:
    """Write objects.geojson, summary.json, alignment.jpg and report.html atomically.

    Args:
        result: The result of `propose_labels`, or of its `NoProposalsError`.
        folder: The result's directory, which is created if necessary.

    Raises:
        HistoBridgeError: `folder` is not writable, or holds files of these names from another source.
    """
    summary = result.summary
    with stage_result(Path(folder), summary.model_dump()) as staging_directory:
        write_objects(staging_directory / OBJECTS_FILE, result.objects)
        Image.fromarray(result.figures.overlay).save(staging_directory / OVERLAY_FILE, quality=90, subsampling=0)
        write_html_report(staging_directory / REPORT_FILE, "ihc.html", summary=summary, figures=result.figures)
