"""Every per-slide job, by name. A job's module is imported when the job is first requested."""

from pkgutil import resolve_name

from histobridge.core.errors import HistoBridgeError
from histobridge.jobs.definition import AnyJob

JOBS = {
    "til": "histobridge.til.job:TilJob",
    "tissue": "histobridge.tissue.job:TissueJob",
    "cells": "histobridge.cells.job:CellsJob",
    "tma": "histobridge.tma.job:TmaJob",
    "ihc": "histobridge.ihc.job:IhcJob",
    "pins predict": "histobridge.pins.job:PinsJob",
}
ENTRY_POINT_GROUP = "histobridge.jobs"  # for jobs in other distributions


def list_jobs() -> dict[str, str]:
    """Return the `module:class` of each job: those of `JOBS`, then those of installed entry points."""
    from importlib.metadata import entry_points

    return JOBS | {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP) if entry.name not in JOBS}


def load_job_type(name: str) -> type[AnyJob]:
    reference = JOBS.get(name) or list_jobs().get(name)
    if reference is None:
        raise HistoBridgeError(f"There is no job {name!r}; the jobs are {', '.join(list_jobs())}.")
    job_type: type[AnyJob] = resolve_name(reference)
    return job_type
