"""Association of scores with survival: Cox models, Kaplan-Meier curves and cut-points."""

from histobridge.statistics.survival.analysis import SurvivalResult, analyze_survival
from histobridge.statistics.survival.output import write_survival

__all__ = ["SurvivalResult", "analyze_survival", "write_survival"]
