"""A spatial index of square blocks, the unit of parallel work. It keeps the cost linear in the number of cells."""

from itertools import product

import numpy as np

from histobridge.core.arrays import Array

BLOCK_UM = 512


class BlockIndex:
    """The indices of the points of `xy` that are not NaN, by block (row, column)."""

    def __init__(self, xy: Array, side_px: float, radius_px: float = 0) -> None:
        self._xy, self._radius_px = xy, radius_px
        self._side_px = max(side_px, radius_px)
        indices = np.flatnonzero(~np.isnan(xy[:, 0]))
        keys = (xy[indices, ::-1] // self._side_px).astype(np.int64)  # row, column
        order = np.lexsort(keys.T[::-1])
        starts = np.flatnonzero(np.diff(keys[order], axis=0).any(1)) + 1
        self._members = {
            tuple(keys[group[0]].tolist()): indices[group] for group in np.split(order, starts) if len(group)
        }
        self.keys = list(self._members)

    def get_members(self, key: tuple[int, int]) -> Array:
        return self._members[key]

    def get_neighborhood(self, key: tuple[int, int]) -> tuple[Array, Array]:
        """Return the sorted indices of the points within `radius_px` of the block, and its members' positions there."""
        adjacent_keys = product(range(key[0] - 1, key[0] + 2), range(key[1] - 1, key[1] + 2))
        indices = np.concatenate([self._members[adjacent] for adjacent in adjacent_keys if adjacent in self._members])
        center = (np.array(key[::-1]) + 0.5) * self._side_px
        x, y = np.abs(self._xy[indices] - center).T
        indices = np.sort(indices[np.maximum(x, y) <= self._side_px / 2 + self._radius_px + 1])
        return indices, np.searchsorted(indices, self._members[key])
