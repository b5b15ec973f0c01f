"""`ExclusionLog`: the patients or cases that an analysis excludes, and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from histobridge.core.warnings import ResultWarning, WarningCode, WarningValue


@dataclass
class ExclusionLog:
    """The exclusions from an analysis, and the warnings about its input."""

    ids_by_reason: dict[str, list[str]] = field(default_factory=dict)  # Each id has one reason.
    warnings: list[ResultWarning] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {reason: len(ids) for reason, ids in self.ids_by_reason.items()}

    @property
    def entries(self) -> list[tuple[str, str]]:
        """Pairs of id and reason."""
        return [(excluded_id, reason) for reason, ids in self.ids_by_reason.items() for excluded_id in ids]

    def exclude_ids(self, ids: Iterable[str], reason: str) -> None:
        for excluded_id in ids:
            self.ids_by_reason.setdefault(reason, []).append(excluded_id)

    def exclude_rows(self, rows: pd.DataFrame, is_excluded: pd.Series[bool], reason: str) -> pd.DataFrame:
        """Record the index of the rows where `is_excluded` is true, and return the other rows."""
        self.exclude_ids(rows.index[is_excluded].unique(), reason)
        return rows[~is_excluded]

    def add_warning(self, code: WarningCode, **values: WarningValue) -> None:
        if (warning := ResultWarning.create(code, **values)) not in self.warnings:
            self.warnings.append(warning)

    def format_lines(self, scope: str = "") -> list[str]:
        return [f"{count:,} left out{scope}: {reason}." for reason, count in self.counts.items()]

    def format_clause(self) -> str:
        """Return the counts in parentheses, for an error about too few patients, or "" if there are none."""
        counts = "; ".join(f"{count:,}: {reason}" for reason, count in self.counts.items())
        return f" (left out, {counts})" if counts else ""
