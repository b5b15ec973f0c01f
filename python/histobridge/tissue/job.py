"""The definition of the `tissue` job."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, override

from histobridge.core.warnings import format_warning_lines
from histobridge.jobs.context import SlideContext
from histobridge.jobs.definition import JobDefinition, ModelTask
from histobridge.jobs.metrics import Metric, MetricValues
from histobridge.objects.classes import TISSUE_CLASSES
from histobridge.tissue.settings import TissueSettings
from histobridge.tissue.summary import TissueSummary

if TYPE_CHECKING:
    from histobridge.tissue.analysis import TissueResult

_AREA_METRICS = {
    name: Metric(
        f"{name.lower().replace('-', '_').replace(' ', '_')}_area_mm2", f"{name}, mm²", 2, f"Tissue: {name} mm^2", sum
    )
    for name in TISSUE_CLASSES
}


class TissueJob(JobDefinition[TissueSettings, TissueSummary, "TissueResult"]):
    """Outline Tumor, Stroma, Necrosis and Non-invasive."""

    name, title = "tissue", "Tissue classes"
    settings_type, summary_type = TissueSettings, TissueSummary
    metrics = tuple(_AREA_METRICS.values())
    file_names = thumbnail_source, report_file = "regions.png", "report.html"

    @property
    @override
    def required_models(self) -> Sequence[ModelTask]:
        return ("tissue",)

    @override
    def run(self, context: SlideContext) -> TissueResult:
        from histobridge.tissue import analyze_tissue

        result = analyze_tissue(context.slide, self.settings, context.progress, context.region)
        result.summary.provenance |= context.identity
        return result

    @override
    def write(self, result: TissueResult, directory: Path, context: SlideContext) -> None:
        from histobridge.tissue import write_tissue_result

        write_tissue_result(result, directory, context.slide, context.progress)

    @override
    def get_metric_values(self, summary: TissueSummary) -> MetricValues:
        """A result that is older than a class has no value for it."""
        return {metric.column: summary.areas_mm2.get(name) for name, metric in _AREA_METRICS.items()}

    @override
    def format_summary(self, summary: TissueSummary) -> list[str]:
        headline = ", ".join(f"{name} {area_mm2:.3f} mm²" for name, area_mm2 in summary.areas_mm2.items())
        return [headline, *format_warning_lines(summary.warnings, ())]
