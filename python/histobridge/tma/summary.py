"""The schema of a TMA grid's `summary.json`. The field names are its keys."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from histobridge.core.warnings import ResultWarning


class CoreRecord(BaseModel):
    """One position of the grid, and a row of `cores.csv`. Lengths are in full-resolution pixels."""

    model_config = ConfigDict(defer_build=True)

    core: str
    row: int  # from 1
    column: int  # from 1
    x: float
    y: float
    diameter: float
    missing: bool


class TmaSummary(BaseModel):
    """The summary of a TMA's grid."""

    model_config = ConfigDict(defer_build=True)

    format_version: Literal[1] = 1
    job: Literal["tma"] = "tma"
    histobridge: str
    created: str
    rows: int
    columns: int
    warnings: list[ResultWarning]
    notes: list[str]  # the messages of `warnings`
    strays: list[list[float]]  # x and y of unnamed tissue above or left of the grid
    cores: list[CoreRecord]
    provenance: dict[str, Any]

    @property
    def missing_count(self) -> int:
        return sum(core.missing for core in self.cores)

    @property
    def present_count(self) -> int:
        return len(self.cores) - self.missing_count

    @property
    def description(self) -> str:
        """The size of the grid, in one sentence."""
        size = f"{self.present_count} cores in {self.rows} rows and {self.columns} columns"
        return f"{size}; empty places: {self.missing_count}."
