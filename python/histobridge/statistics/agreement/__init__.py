"""Agreement of the model and readers: correlation, ICC, classification, calibration and point matching."""

from histobridge.statistics.agreement.analysis import AgreementResult, compare_points, compare_scores
from histobridge.statistics.agreement.output import write_agreement

__all__ = ["AgreementResult", "compare_points", "compare_scores", "write_agreement"]
