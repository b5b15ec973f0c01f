"""The metrics of a stored cross-validation with corrected labels."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.pins.data.label_table import LabelTable
from histobridge.pins.evaluation.output import write_evaluation
from histobridge.pins.evaluation.records import EvaluationRecord, PinsEvaluation
from histobridge.pins.output_directories import METRICS_FILE


class _StoredEvaluation(BaseModel):
    format_version: Literal[1]
    evaluation: EvaluationRecord


def reevaluate(source_directory: Path, table: LabelTable, output_directory: Path) -> PinsEvaluation:
    """Write the evaluation of the same scores and thresholds, with the labels of `table` where it has one."""
    if (output_directory / METRICS_FILE).exists() and not _read_record(output_directory).corrected_count:
        raise HistoBridgeError(
            f"{output_directory} holds metrics on the original labels; keep them, and choose another ",
            Parameter("output_directory"),
            ".",
        )
    return write_evaluation(output_directory, _correct_labels(_read_record(source_directory), table), {})


def _read_record(directory: Path) -> EvaluationRecord:
    try:
        return _StoredEvaluation.model_validate_json((directory / METRICS_FILE).read_bytes()).evaluation
    except (OSError, ValidationError) as error:
        raise HistoBridgeError(
            f"{directory} has no {METRICS_FILE} that this version can read; name the result of a cross-validation."
        ) from error


def _correct_labels(record: EvaluationRecord, table: LabelTable) -> EvaluationRecord:
    rows, notes = table.match_cores([(core.name, core.image_name) for core in record.cores])
    cores, classes = list(record.cores), record.classes
    for index, row in rows.items():
        core, is_positive = cores[index], classes.classify_label(row.label)
        if row.label and is_positive is None:
            known_labels = ", ".join((*classes.negative, *classes.positive))
            raise HistoBridgeError(f"{table.name}, row {row.number}: {row.label!r} is none of {known_labels}.")
        if row.label and is_positive != classes.classify_label(core.label):
            original_label = None if core.original_label else core.label  # A second correction restores the class.
            cores[index] = core.model_copy(update={"label": row.label, "original_label": original_label})
    if cores == record.cores:
        raise HistoBridgeError(f"{table.name} moves no core to the other class; fill in the corrected labels.")
    return record.model_copy(update={"cores": cores, "notes": record.notes + notes})
