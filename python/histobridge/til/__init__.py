"""Stromal TIL density: tumour bed, scored stroma, score and heatmap."""

from histobridge.til.job import TilResult, rescore, score_slide
from histobridge.til.output import write_result
from histobridge.til.summary import Summary

__all__ = ["Summary", "TilResult", "rescore", "score_slide", "write_result"]
