"""The metrics that a job reports, and a result as a row of a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from histobridge.core.warnings import ResultWarning

type MetricValues = dict[str, Any]  # by column; None is no value, which is not 0

# Statuses. A job may report others, such as "not_scored"; such rows have a reason, and are not pooled.
DONE, SCORED, FAILED, PENDING = "done", "scored", "failed", "pending"


@dataclass(frozen=True)
class Metric:
    column: str  # in cohort.csv and patients.csv
    title: str = ""  # in cohort.html, which shows only metrics that have one
    decimals: int = 0  # shown there; the tables are not rounded
    qupath_label: str = ""  # the measurement's full name in QuPath, which gets only metrics that have one
    pooling: Callable[[list[Any]], float] | None = None  # from a patient's values to one, such as `sum` or `max`
    value_type: type = float  # QuPath stores floats, which `int` or `bool` converts back

    def format_value(self, value: float | None) -> str:
        return "none" if value is None else f"{value:,.{self.decimals}f}"

    def pool_values(self, rows: Sequence[MetricValues]) -> float | None:
        """Return None if any of `rows` has no value."""
        values = [row[self.column] for row in rows]
        return None if self.pooling is None or None in values else round(self.pooling(values), 6)


@dataclass(frozen=True)
class ResultRow:
    """The result of a slide, or of one TMA core."""

    status: str = DONE
    reason: str = ""  # why it failed or was not scored
    metrics: MetricValues = field(default_factory=dict)
    warnings: Sequence[ResultWarning] = ()
    core: str = ""
    patient: str | None = None  # None is the slide's patient
    bounds: Sequence[float] | None = None  # of a core in grid.png: left, top, right and bottom, from 0 to 1
