"""The content of the cell job's summary.json."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from histobridge.core.warnings import ResultWarning

TABLE_FILE = "cells.parquet"
UNCLASSIFIED = "Unclassified"


class CellSummary(BaseModel):
    """Cell counts. `measurement_settings` and `unmeasured_count` are None if the cells were not measured."""

    model_config = ConfigDict(defer_build=True)

    format_version: int = 1
    pixel_size_um: list[float] = []
    measurement_settings: dict[str, Any] | None = None
    job: str = "cells"
    cell_count: int
    counts: dict[str, int]  # by class name
    unmeasured_count: int | None = None
    warnings: list[ResultWarning] = []
    provenance: dict[str, Any] = {}
