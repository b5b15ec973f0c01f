"""The input tables of an analysis, and their reduction to one row for each patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.core.warnings import WarningCode
from histobridge.statistics.exclusions import ExclusionLog
from histobridge.statistics.missing_codes import MissingCodes
from histobridge.statistics.settings import TableSettings
from histobridge.tables import (
    Table,
    TableSource,
    find_patient_column,
    format_list,
    match_ids,
    normalize_text,
    parse_patient_ids,
    read_table,
)
from histobridge.tables.values import DateOrder

_INCOMPLETE_STATUSES = ("incomplete", "failed", "pending")


@dataclass(frozen=True)
class Inputs:
    """The main table and the optional score table, with their declared missing-value codes masked."""

    table: Table
    score_table: Table | None
    patient_column: str | None  # of `table`
    missing_codes: MissingCodes
    log: ExclusionLog

    @property
    def name(self) -> str:
        return self.table.name if self.score_table is None else f"{self.table.name} and {self.score_table.name}"


def read_inputs(
    source: TableSource,
    settings: TableSettings,
    columns: Sequence[str],
    optional_columns: Sequence[str],
    score_columns: Sequence[str],
    date_order: DateOrder | None = None,
) -> Inputs:
    """Read `source` and `settings.scores`. Either may hold the `score_columns`."""
    read_source = partial(read_table, sheet=settings.sheet, decimal=settings.decimal, date_order=date_order)
    tables = [read_source(source, columns, optional_columns=[*score_columns, *optional_columns])]
    if settings.scores is not None:
        tables.append(read_source(settings.scores, optional_columns=score_columns, dataframe_name="scores DataFrame"))
    missing_codes, log = MissingCodes.parse(settings.missing), ExclusionLog()
    tables = missing_codes.mask_tables(tables)
    for table in tables:
        if table.extra_header_rows:
            row_numbers = list(map(str, table.extra_header_rows))
            log.add_warning(WarningCode.SKIPPED_HEADER_ROWS, table=table.name, row_numbers=row_numbers)
        labels = [label or f"(row {row_number})" for row_number, label in table.summary_rows.items()]
        log.exclude_ids(labels, f"summary row of {table.name}")
    score_table = tables[1] if tables[1:] else None
    return Inputs(tables[0], score_table, find_patient_column(tables[0], settings.patient), missing_codes, log)


def merge_patient_rows(
    table: Table,
    patient_column: str | None,
    rows: pd.DataFrame,
    score_keys: list[str],
    log: ExclusionLog,
    *,
    average: bool,
) -> pd.DataFrame:
    """Index `rows`, which were parsed from `table`, by patient.

    A patient's rows are merged if they are equal, and excluded otherwise. With `average`, the columns `score_keys`
    are first replaced by the patient's mean.
    """
    if patient_column is None:
        log.add_warning(WarningCode.NO_PATIENT_COLUMN, table=table.name)
    rows = rows.set_axis(pd.Index(parse_patient_ids(table, patient_column).to_numpy(), name="patient"))
    if score_keys and table.has_column("status"):
        rows = _exclude_incomplete_patients(table, rows, score_keys, log)
    if rows.index.is_unique:
        return rows
    repeated_ids = rows.index[rows.index.duplicated()].unique()
    if average and score_keys:
        rows = rows.assign(**{key: rows[key].groupby(level=0).transform("mean") for key in score_keys})
    differs = rows.groupby(level=0).nunique(dropna=False) > 1
    only_scores_differ = differs[score_keys].any(axis=1) & ~differs.drop(columns=score_keys).any(axis=1)
    rows = rows[~rows.index.duplicated()]
    for is_excluded, reason in (  # The reasons are keys in the JSON output.
        (only_scores_differ, f"duplicate rows in {table.name} with different scores (--average takes their mean)"),
        (differs.any(axis=1), f"duplicate rows in {table.name} that disagree"),
    ):
        rows = log.exclude_rows(rows, is_excluded.reindex(rows.index), reason)
    if merged_ids := list(repeated_ids.intersection(rows.index)):
        code = WarningCode.AVERAGED_SCORES if average and score_keys else WarningCode.DUPLICATE_PATIENTS
        log.add_warning(code, table=table.name, patient_count=len(merged_ids), patients=format_list(merged_ids, 5))
    return rows


def _exclude_incomplete_patients(
    table: Table, rows: pd.DataFrame, score_keys: list[str], log: ExclusionLog
) -> pd.DataFrame:
    """Exclude patients whose score lacks a slide, by the `status` column of a batch's patients.csv or cohort.csv."""
    is_incomplete = table.get_text("status").map(normalize_text).isin(_INCOMPLETE_STATUSES).to_numpy()
    lacks_slide = rows.index.isin(rows.index[is_incomplete])
    has_score = rows.index.isin(rows.index[rows[score_keys].notna().any(axis=1)])
    reason = f"incomplete in {table.name} (a slide failed or is pending)"
    return log.exclude_rows(rows, pd.Series(lacks_slide & has_score, rows.index), reason)


def join_scores(
    inputs: Inputs, rows: pd.DataFrame, columns_by_key: Mapping[str, str], settings: TableSettings
) -> pd.DataFrame:
    """Join columns of the score table, if there is one, to `rows`, which are indexed by the main table's patients."""
    table, score_table, log = inputs.table, inputs.score_table, inputs.log
    if score_table is None:
        return rows
    if inputs.patient_column is None:
        raise create_patient_column_error(table, "patient")
    id_column = find_patient_column(
        score_table, settings.scores_patient or score_table.find_header([inputs.patient_column])
    )
    if id_column is None:
        raise create_patient_column_error(score_table, "scores_patient")
    patient_ids, score_ids = parse_patient_ids(table, inputs.patient_column), parse_patient_ids(score_table, id_column)
    matches = match_ids(score_ids[score_table.parse_labels(id_column) != ""], patient_ids)
    if not matches:
        raise HistoBridgeError(
            f"No patient of {score_table.name} (such as {score_ids.iloc[0]!r}) is in {table.name} (such as "
            f"{patient_ids.iloc[0]!r}); use the same ids, or name their columns with ",
            *(Parameter("patient"), " and ", Parameter("scores_patient"), "."),
        )
    score_log, unmatched_reason = ExclusionLog(warnings=log.warnings), f"not in {table.name}"
    scores = pd.DataFrame(
        {key: inputs.missing_codes.parse_numbers(score_table, column) for key, column in columns_by_key.items()}
    )
    scores = merge_patient_rows(score_table, id_column, scores, [*columns_by_key], score_log, average=settings.average)
    scores = log.exclude_rows(scores, ~scores.index.to_series().isin(matches), unmatched_reason).rename(index=matches)
    for reason, excluded_ids in score_log.ids_by_reason.items():
        rows = log.exclude_rows(rows, rows.index.to_series().isin(list(map(matches.get, excluded_ids))), reason)
        log.exclude_ids((score_id for score_id in excluded_ids if score_id not in matches), unmatched_reason)
    rows = log.exclude_rows(rows, ~rows.index.to_series().isin(scores.index), f"not in {score_table.name}")
    return rows.join(scores)


def create_patient_column_error(table: Table, parameter_name: str) -> HistoBridgeError:
    return HistoBridgeError(
        f"No column of {table.name} is named like a patient or case id; name it with ", Parameter(parameter_name), "."
    )
