"""Tissue against glass, and the tissue classes."""

from histobridge.tissue.classify import classify_tissue
from histobridge.tissue.tissue_map import TissueMap

__all__ = ["TissueMap", "classify_tissue"]
