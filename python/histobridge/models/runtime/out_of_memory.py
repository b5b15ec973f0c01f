"""Recovery from a GPU's out-of-memory error, by serializing and splitting tiles, or by splitting batches."""

from collections.abc import Callable
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from histobridge.core.arrays import Array, Rgb

_SIZE_MULTIPLE_PX = 32  # The networks take sides that are multiples of this.
_MIN_SUBTILE_PX = 64


class OutOfMemoryRetry:
    """Retries a tile in subtiles. They overlap by `context_px`, so the result is that of a smaller tile size."""

    def __init__(self, predict: Callable[[Rgb], tuple[Tensor, Tensor]], context_px: int) -> None:
        self._predict, self._context_px = predict, context_px
        self._lock = Lock()
        self._subtile_px: int | None = None  # the side_px without context; None until memory runs out

    def run[Decoded](self, pixels: Rgb, decode: Callable[[Tensor, Tensor], Decoded]) -> Decoded:
        if self._subtile_px is None:
            try:
                return decode(*self._predict(pixels))
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
        with self._lock:
            self._subtile_px = self._subtile_px or max(pixels.shape) - 2 * self._context_px
            while True:
                torch.cuda.empty_cache()
                try:
                    return decode(*self._predict_subtiles(pixels, self._subtile_px))
                except RuntimeError as error:
                    if not _is_out_of_memory(error) or self._subtile_px <= _MIN_SUBTILE_PX:
                        raise
                self._subtile_px = max(self._subtile_px // 2, _MIN_SUBTILE_PX)

    def _predict_subtiles(self, pixels: Rgb, subtile_px: int) -> tuple[Tensor, Tensor]:
        axis = int(pixels.shape[1] > pixels.shape[0])
        side_px = pixels.shape[axis]
        if side_px - 2 * self._context_px <= max(subtile_px, _MIN_SUBTILE_PX):
            return self._predict(pixels)
        split_px = side_px // (2 * _SIZE_MULTIPLE_PX) * _SIZE_MULTIPLE_PX
        outputs: tuple[list[Tensor], list[Tensor]] = ([], [])
        for start, stop in ((0, split_px), (split_px, side_px)):
            low, high = max(start - self._context_px, 0), min(stop + self._context_px, side_px)
            subtile = pixels[:, low:high] if axis else pixels[low:high]
            for parts, output in zip(outputs, self._predict_subtiles(subtile, subtile_px), strict=True):
                stride_px = (high - low) // output.shape[axis - 2]
                parts.append(output.narrow(axis - 2, (start - low) // stride_px, (stop - start) // stride_px))
        return torch.cat(outputs[0], axis - 2), torch.cat(outputs[1], axis - 2)


def run_with_batch_splitting(run: Callable[[Array], Array], batch: Array) -> Array:
    """Return `run(batch)`, halving `batch` when memory runs out. `run` must treat items independently."""
    try:
        return run(batch)
    except RuntimeError as error:
        if not _is_out_of_memory(error) or len(batch) == 1:
            raise
    return np.concatenate([run_with_batch_splitting(run, half) for half in np.array_split(batch, 2)])


def _is_out_of_memory(error: RuntimeError) -> bool:
    """MPS, cuDNN and cuBLAS raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
