"""The content of the IHC job's summary.json."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from histobridge.core.warnings import ResultWarning, format_warning_lines

OVERLAY_FILE, REPORT_FILE = "alignment.jpg", "report.html"


class AlignmentSummary(BaseModel):
    """The affine transform from the H&E to the immunostain, and its error at the validation points."""

    model_config = ConfigDict(defer_build=True)

    error_um: float  # median
    error_p90_um: float
    places_checked: int
    places_matched: int
    matched_at_um_per_px: float | None  # None if only the tissue outlines match
    correlation: float
    shows_same_cells: bool
    rotation_degrees: float
    mirrored: bool
    stretches: list[float]  # singular values
    he_um_to_ihc_um: list[list[float]]  # 2 x 3

    @property
    def description(self) -> str:
        error = f"{self.error_um:.1f} µm (median; nine in ten within {self.error_p90_um:.1f} µm)"
        if self.matched_at_um_per_px is None:
            return f"Only the outlines match, to {error}."
        return f"Aligned to {error}; {self.places_matched} of {self.places_checked} check places match."


class IhcSummary(BaseModel):
    """The alignment and the proposals. A refusal has no `areas_mm2`, and its reason is the first of `notes`."""

    model_config = ConfigDict(defer_build=True)

    format_version: int = 1
    job: str = "ihc"
    alignment: AlignmentSummary
    til_count: int
    areas_mm2: dict[str, float]  # by class name
    notes: list[str]
    warnings: list[ResultWarning] = []
    provenance: dict[str, Any]

    @property
    def description(self) -> str:
        parts = [f"{self.til_count:,} TIL points"] if self.til_count else []
        parts += [f"{area_mm2:.3f} mm² of {name}" for name, area_mm2 in self.areas_mm2.items()]
        return f"Proposed: {', '.join(parts) or 'nothing'}."

    def format_lines(self) -> list[str]:
        return [self.alignment.description, self.description, *format_warning_lines(self.warnings, self.notes)]
