"""A measurement on a regular grid of tiles. Coordinates are full-resolution pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from histobridge.core.arrays import Array

DENSITY_MEASUREMENT = "sTIL density per mm^2"
CONFIDENCE_MEASUREMENT = "Tissue confidence"


@dataclass(frozen=True)
class Heatmap:
    values: Array  # row, column; NaN where undefined
    corner_px: Array  # x, y of the first tile
    tile_px: Array  # width, height
    measurement: str = DENSITY_MEASUREMENT

    def get_defined_tiles(self) -> tuple[Array, Array]:
        """Return the boxes (left, top, right, bottom) and the values of the tiles that are not NaN."""
        rows, columns = np.nonzero(~np.isnan(self.values))
        indices = np.column_stack([columns, rows])
        boxes = np.hstack([self.corner_px + (indices + side) * self.tile_px for side in (0, 1)])
        return boxes.round(2), self.values[rows, columns]

    @staticmethod
    def merge(parts: Sequence[Heatmap]) -> Heatmap:
        """Return one heatmap with the defined tiles of all `parts`, which share one tile grid."""
        corner_px, tile_px = np.min([part.corner_px for part in parts], 0), parts[0].tile_px
        offsets = [np.rint((part.corner_px - corner_px) / tile_px).astype(int)[::-1] for part in parts]
        parts_with_offsets = list(zip(parts, offsets, strict=True))
        values = np.full(np.max([offset + part.values.shape for part, offset in parts_with_offsets], 0), np.nan)
        for part, (row, column) in parts_with_offsets:
            window = values[row:, column:][: part.values.shape[0], : part.values.shape[1]]
            np.copyto(window, part.values, where=~np.isnan(part.values))
        return Heatmap(values, corner_px, tile_px, parts[0].measurement)
