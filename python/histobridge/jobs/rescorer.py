"""The interface of a job that can compute its result again from stored objects, which a user may have reviewed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from histobridge.core.errors import Parameter
from histobridge.jobs.context import SlideContext, SlideFile


class Rescorer[SummaryT](Protocol):
    def compute_scoring_id(self, slide_file: SlideFile) -> str:
        """Return a digest of the settings that `compute_method_digest` leaves out, since they need no network."""

    def has_current_networks(self, provenance: dict[str, Any]) -> bool:
        """Return whether the job's models and their settings made the result, whatever its `recipe_id`."""

    def has_current_scoring(self, provenance: dict[str, Any]) -> bool:
        """Return whether the result was scored with the job's scoring settings."""

    def has_objects_to_score(self, summary: SummaryT) -> bool:
        """Return False if no scoring setting can change the result."""

    def find_obstacle(self, context: SlideContext, summary: SummaryT) -> Sequence[str | Parameter] | None:
        """Return why the stored objects cannot give the result that `run` would, as parts of an error message."""

    def rescore(self, context: SlideContext, summary: SummaryT, directory: Path, *, is_edited: bool) -> None:
        """Replace the result in `directory`. `is_edited` says that its objects changed after `summary` was written."""
