"""PINS-M's 321 features of a patch: the mean and standard deviation of 160 cell measurements, and the cell count."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import shapely

from histobridge.cells.settings import CellJobSettings, MeasureSettings
from histobridge.core.arrays import Array
from histobridge.core.progress import Progress
from histobridge.models.store import read_card
from histobridge.pins.data.cores import MORPHOLOGY_FEATURE_COUNT, Core, MeasuredCells
from histobridge.pins.data.stored_cells import convert_cell_table
from histobridge.pins.settings import InferenceSettings
from histobridge.slides import Slide


@dataclass(frozen=True)
class MorphologyExtractor:
    settings: CellJobSettings

    @classmethod
    def from_settings(cls, settings: InferenceSettings, overrides: Mapping[str, object], thread_count: int) -> Self:
        """`overrides`, the measurement settings of a model card, take precedence over `settings`."""
        cell_settings = settings.model_dump(include=set(CellJobSettings.model_fields))
        return cls(CellJobSettings(**cell_settings | {**overrides, "threads": thread_count}))

    @property
    def measure_settings(self) -> MeasureSettings:
        return MeasureSettings(**self.settings.model_dump(include=set(MeasureSettings.model_fields)))

    def extract_features(self, core: Core, slide: Slide, boxes: Array, progress: Progress) -> Array:
        from histobridge.cells.analysis import cell_table  # Only PINS-M needs numba.

        if not len(boxes):
            return np.empty((0, MORPHOLOGY_FEATURE_COUNT), np.float32)
        cells = core.load_cells and core.load_cells(self.measure_settings)
        if not cells:
            silent_progress = Progress(lambda *_: progress.raise_if_cancelled())
            table = cell_table(slide, self.settings, silent_progress, core.outline)
            cells = convert_cell_table(table, self.measure_settings)
        return compute_patch_features(cells, boxes)


def identify_cell_detector(settings: InferenceSettings) -> str:
    """Return the name of the StarDist model, or else the SHA-256 of the cell network's weights."""
    if settings.stardist_model:
        return Path(settings.stardist_model).name
    from histobridge.models.model import SHIPPED_DIRECTORY

    return read_card(settings.cell_model or SHIPPED_DIRECTORY / "cells").sha256


def compute_patch_features(cells: MeasuredCells, boxes: Array) -> Array:
    """Return the features of the cells whose centroids are in each of `boxes`. NaN measurements are skipped."""
    tree = shapely.STRtree(np.asarray(shapely.box(*boxes.T)))
    cell_indices, patch_indices = tree.query(shapely.points(cells.xy.reshape(-1, 2)))
    is_inside = (cells.xy[cell_indices] < boxes[patch_indices, 2:]).all(1)  # A centroid on a shared edge counts once.
    values, patch_indices = cells.values[cell_indices[is_inside]], patch_indices[is_inside]
    groups = pd.DataFrame(np.where(np.isfinite(values), values, np.nan)).groupby(patch_indices)
    moments = [table.reindex(range(len(boxes))) for table in (groups.mean(), groups.std(ddof=0))]
    return np.column_stack([*moments, np.bincount(patch_indices, minlength=len(boxes))]).astype(np.float32)
