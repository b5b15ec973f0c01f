"""One sTIL density for each patient of one or more TMAs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from histobridge.core.errors import HistoBridgeError
from histobridge.jobs.metrics import MetricValues
from histobridge.tables import normalize_text
from histobridge.til.calibration import CALIBRATION_KEY, Calibration
from histobridge.til.metrics import extract_til_metrics, pool_metrics
from histobridge.til.result import PerCoreResult
from histobridge.tma.patient_map import TmaMap


def pool_cores(results: Sequence[PerCoreResult], tma_map: TmaMap | None = None) -> dict[str, MetricValues]:
    """Pool the scored cores of one or more TMAs by patient.

    Args:
        results: Results of `score_cores` or `rescore_file`.
        tma_map: The patient of each core. A core that it does not list has the `Case ID` of its outline.

    Returns:
        The metrics of `patients.csv`, by column, for each patient who has a scored core.

    Raises:
        HistoBridgeError: If the results differ in settings, calibration or models, or `tma_map` does not match them.
    """
    provenances = [result.summary.provenance for result in results]
    if not provenances:
        return {}
    for key in ("score_settings", CALIBRATION_KEY, "models"):
        if any(provenance.get(key) != provenances[0].get(key) for provenance in provenances):
            raise HistoBridgeError(f"The results differ in their {key}; score all of them alike before pooling.")
    slide_paths = [Path(provenance.get("image", "")) for provenance in provenances]
    maps_by_slide = tma_map.split_by_slide(slide_paths) if tma_map else {}
    spellings: dict[str, str] = {}
    metrics_by_patient = defaultdict(list)
    for result, slide_path in zip(results, slide_paths, strict=True):
        slide_map, cores = maps_by_slide.get(slide_path), result.summary.cores
        mapped_patients = slide_map.match_cores([c.core for c in cores], result.layout.source) if slide_map else {}
        for core in cores:
            if (patient := mapped_patients.get(core.core) or core.patient) and core.status == "scored":
                metrics_by_patient[spellings.setdefault(normalize_text(patient), patient)].append(
                    extract_til_metrics(core)
                )
    min_stroma_mm2 = provenances[0]["score_settings"]["min_stroma_mm2"]
    calibration = Calibration.model_validate(record) if (record := provenances[0].get(CALIBRATION_KEY)) else None
    return {patient: pool_metrics(parts, min_stroma_mm2, calibration) for patient, parts in metrics_by_patient.items()}
