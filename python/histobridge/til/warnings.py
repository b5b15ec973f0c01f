"""The rules that decide which warnings an sTIL result gets. The limits are prompts for review, and not validated."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from histobridge.core.warnings import ResultWarning, WarningCode
from histobridge.til.summary import TilSummary

# Provenance keys, so that the next rescore keeps these findings.
NOT_HE_KEY = "not_he"  # the reason for which the stain check failed
SETTINGS_UNKNOWN_KEY = "settings_unknown"
OTHER_CELL_MODEL_KEY = "other_cell_model_sha256"

_SMALL_STROMA_MM2 = 0.1
_LARGE_DELETED_TIL_FRACTION = 0.1
_LARGE_ARTIFACT_FRACTION = 0.1
_LARGE_IGNORED_FRACTION = 0.25
_LARGE_AGGREGATE_TIL_FRACTION = 0.1
_HIGH_INTRATUMORAL_RATIO = 2
# Below these, the ratio compares two densities that are both low, or a few cells.
_MIN_INTRATUMORAL_DENSITY_PER_MM2 = 500
_MIN_INTRATUMORAL_COUNT = 20


def find_warnings(
    summary: TilSummary,
    *,
    aggregate_til_fraction: float | None = None,
    deleted_til_fraction: float = 0,
    unused_classes: Sequence[str] = (),
) -> Iterator[ResultWarning]:
    """Yield the warnings of `summary`.

    `aggregate_til_fraction` is the fraction of the counted TILs that lie in lymphoid aggregates, or None if unknown.
    `deleted_til_fraction` is the fraction of the network's TILs that the input no longer has.
    `unused_classes` are the classes of the input objects that the score does not use.
    """
    if summary.stil_density_per_mm2 is not None:
        yield from _find_score_warnings(summary, summary.stil_density_per_mm2, aggregate_til_fraction)
    if summary.artefact_share >= _LARGE_ARTIFACT_FRACTION:
        yield ResultWarning.create(WarningCode.LARGE_ARTIFACT_FRACTION, fraction=summary.artefact_share)
    areas = summary.areas_mm2
    ignored_fraction = (
        round((areas.ignored - summary.lymphoid_tissue_area_mm2) / areas.tissue, 6) if areas.tissue else 0
    )
    if ignored_fraction > _LARGE_IGNORED_FRACTION and round(ignored_fraction - summary.artefact_share, 2) > 0:
        yield ResultWarning.create(WarningCode.LARGE_IGNORED_FRACTION, fraction=ignored_fraction)
    if deleted_til_fraction >= _LARGE_DELETED_TIL_FRACTION:
        yield ResultWarning.create(WarningCode.TILS_DELETED, fraction=round(deleted_til_fraction, 6))
    if SETTINGS_UNKNOWN_KEY in summary.provenance:
        yield ResultWarning.create(WarningCode.SETTINGS_UNKNOWN)
    if OTHER_CELL_MODEL_KEY in summary.provenance:
        yield ResultWarning.create(WarningCode.MIXED_CELL_MODELS)
    if unused_classes:
        yield ResultWarning.create(WarningCode.UNUSED_CLASSES, class_names=list(unused_classes))


def read_warnings(stored_summary: Mapping[str, Any]) -> list[ResultWarning]:
    """Return the warnings of a parsed `summary.json`. Release 0.1.0 stored none, so they are derived from metrics."""
    if "warnings" in stored_summary:
        return [ResultWarning.model_validate(warning) for warning in stored_summary["warnings"]]
    return list(find_warnings(TilSummary.model_validate(stored_summary)))


def _find_score_warnings(
    summary: TilSummary, density_per_mm2: float, aggregate_til_fraction: float | None
) -> Iterator[ResultWarning]:
    areas = summary.areas_mm2
    if summary.stroma_area_mm2 < _SMALL_STROMA_MM2:
        yield ResultWarning.create(
            WarningCode.LITTLE_STROMA, stroma_area_mm2=summary.stroma_area_mm2, limit_mm2=_SMALL_STROMA_MM2
        )
    if areas.non_invasive > areas.tumor:
        yield ResultWarning.create(
            WarningCode.MOSTLY_NON_INVASIVE, non_invasive_area_mm2=areas.non_invasive, tumor_area_mm2=areas.tumor
        )
    itil_density_per_mm2 = summary.itil_density_per_mm2 or 0
    itil_limit_per_mm2 = max(_HIGH_INTRATUMORAL_RATIO * density_per_mm2, _MIN_INTRATUMORAL_DENSITY_PER_MM2)
    if itil_density_per_mm2 > itil_limit_per_mm2 and (summary.itil_count or 0) >= _MIN_INTRATUMORAL_COUNT:
        yield ResultWarning.create(
            WarningCode.HIGH_INTRATUMORAL_DENSITY,
            itil_density_per_mm2=itil_density_per_mm2,
            stil_density_per_mm2=density_per_mm2,
        )
    are_aggregates_minor = aggregate_til_fraction is not None and aggregate_til_fraction < _LARGE_AGGREGATE_TIL_FRACTION
    if summary.lymphoid_aggregate_count and not are_aggregates_minor:
        yield ResultWarning.create(WarningCode.LYMPHOID_AGGREGATES, aggregate_count=summary.lymphoid_aggregate_count)
