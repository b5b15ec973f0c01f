"""The output directories of `pins crossval` and `pins predict`."""

from contextlib import AbstractContextManager
from pathlib import Path

from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.io.output_directory import OutputDirectory, Record
from histobridge.io.results import SUMMARY_FILE

METRICS_FILE, PREDICTIONS_FILE, REPORT_FILE = "metrics.json", "predictions.json", "report.html"
_RECORD_FILES = (METRICS_FILE, PREDICTIONS_FILE, "card.json", "survival.json", "agreement.json", SUMMARY_FILE)
_OUTPUTS_BY_RECORD = {
    METRICS_FILE: (
        "pins crossval",
        ("predictions.csv", "runs.csv", "table1.csv", "patches.csv", "second_opinion.csv", REPORT_FILE),
    ),
    PREDICTIONS_FILE: ("pins predict", ("predictions.csv", "patients.csv", REPORT_FILE)),
}


def check_no_other_result(directory: Path, record_name: str) -> None:
    """Several commands write a report.html, so their results cannot share a directory."""
    for name in _RECORD_FILES:
        if name != record_name and (directory / name).exists():
            raise HistoBridgeError(
                f"{directory} holds another command's result ({name}); choose another ",
                Parameter("output_directory"),
                ".",
            )


def check_output_directory(directory: Path, record_name: str) -> None:
    """Raise `HistoBridgeError` if `stage_output` would, so that a job fails before its work."""
    check_no_other_result(directory, record_name)
    _get_output_directory(directory, record_name).check()


def stage_output(directory: Path, record_name: str, record: Record) -> AbstractContextManager[Path]:
    """Yield a staging directory. On success its files move into `directory`, with `record` as `record_name`."""
    check_no_other_result(directory, record_name)
    return _get_output_directory(directory, record_name).stage(record)


def _get_output_directory(directory: Path, record_name: str) -> OutputDirectory:
    job, file_names = _OUTPUTS_BY_RECORD[record_name]
    return OutputDirectory(directory, job, record_name, file_names)
