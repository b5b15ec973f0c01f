"""The schema of a tissue result's `summary.json`. The field names are its keys."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from histobridge.core.warnings import ResultWarning


class TissueSummary(BaseModel):
    """The area of each tissue class, including its parts under ignored regions."""

    model_config = ConfigDict(defer_build=True)

    format_version: Literal[1] = 1
    job: Literal["tissue"] = "tissue"
    areas_mm2: dict[str, float]
    artefact_share: float | None = None  # the fraction of the tissue under `Ignore*`; release 0.1.0 stored none
    warnings: list[ResultWarning] = []
    provenance: dict[str, Any] = {}
