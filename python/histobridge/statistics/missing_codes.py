"""Numeric codes for missing values, such as 999 and -99: masking of declared ones, and detection of others."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.tables import Table, format_list, normalize_text
from histobridge.tables.values import is_percentage_header, normalize_header

NO_CODES = "none"
_CODE_PATTERN = re.compile(r"-?(9+[678]?|8{2,}|7{2,}|6{3,}|9{2,}\.9+)|-[1-8]|-10{2,}")
_MIN_REPEAT_COUNT = 3


@dataclass(frozen=True)
class MissingCodes:
    """The parsed `missing` setting."""

    codes_by_column: dict[str, list[str]]

    @classmethod
    def parse(cls, declarations: Iterable[str]) -> MissingCodes:
        codes_by_column: dict[str, list[str]] = {}
        for declaration in declarations:
            column, _, codes = declaration.rpartition("=")
            if not (column and codes):
                raise HistoBridgeError(
                    Parameter("missing", [declaration]),
                    " must name its column, as in COLUMN=999,-99, since a code in one column can be valid in another.",
                )
            codes_by_column.setdefault(normalize_header(column), []).extend(map(str.strip, codes.split(",")))
        return cls(codes_by_column)

    def mask_tables(self, tables: Sequence[Table]) -> list[Table]:
        """Return `tables` with the declared codes emptied. Each declared column must be in one of them."""
        masked_tables = list(tables)
        for column, codes in self.codes_by_column.items():
            if not any(table.has_column(column) for table in tables):
                tables[0].get_header(column)  # raises, with the table's columns
            codes = [code for code in codes if normalize_text(code) != NO_CODES]
            masked_tables = [
                table.mask_values(column, codes) if table.has_column(column) else table for table in masked_tables
            ]
        return masked_tables

    def parse_numbers(self, table: Table, column: str, *, is_duration: bool = False) -> pd.Series[float]:
        """Return the column's numbers, or raise if some look like undeclared codes.

        A negative duration is excluded like a missing one, so it needs no declaration.
        """
        numbers = table.parse_numbers(column)
        checked_numbers = numbers[numbers >= 0] if is_duration else numbers.dropna()
        self.reject_codes(table, column, _find_suspect_values(checked_numbers, column))
        return numbers

    def reject_codes(self, table: Table, column: str, suspect_values: Sequence[float]) -> None:
        declared_codes = self.codes_by_column.get(normalize_header(column), [])
        if not suspect_values or NO_CODES in map(normalize_text, declared_codes):
            return
        header, codes = table.get_header(column), [f"{value:.10g}" for value in suspect_values]
        raise HistoBridgeError(
            f"{table.name}: column {header!r} holds {format_list(codes)}, which look like codes for missing values; ",
            *("give ", Parameter("missing", [f"{header}={','.join(codes[:12])}"]), " to exclude those rows, or "),
            *(Parameter("missing", [f"{header}={NO_CODES}"]), " if the values are real."),
        )


def is_code_like(value: float) -> bool:
    return bool(_CODE_PATTERN.fullmatch(f"{value:.10g}"))


def _find_suspect_values(numbers: pd.Series[float], column: str) -> list[float]:
    """Return the values that are outside the range of the column's unit, and code-like outliers."""
    counts = Counter(numbers)
    suspect_values = {value for value in counts if not 0 <= value <= 100} if is_percentage_header(column) else set()
    code_like_values = set(filter(is_code_like, counts))
    other_values = counts.keys() - code_like_values - suspect_values
    if len(other_values) < 2:
        return sorted(suspect_values, reverse=True)
    low, high = min(other_values), max(other_values)
    max_other_count = max(counts[value] for value in other_values if value)
    for value in code_like_values:
        relative_gap = max(value - high, low - value) / (high - low)  # negative within the range of the other values
        is_large = abs(value) >= 999 or (value >= 99 and counts[value] >= _MIN_REPEAT_COUNT and relative_gap > 0.1)
        is_spike = value >= 888 and counts[value] >= _MIN_REPEAT_COUNT * max_other_count
        if relative_gap > 1 or value < 0 <= low or (is_large and relative_gap > 0) or is_spike:
            suspect_values.add(value)
    return sorted(suspect_values, reverse=True)
