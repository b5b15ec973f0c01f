"""The patches of all bags under one index, in GPU memory if they fit and else memory-mapped."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from histobridge.core.arrays import Array
from histobridge.models import Device, choose_device
from histobridge.pins.data.bags import Bag
from histobridge.pins.data.patches import PATCH_PX

_PATCH_SHAPE = (PATCH_PX, PATCH_PX, 3)
_RESERVED_GPU_BYTES = 5e9  # for the network and its activations
_MAX_MAPPED_FILES = 100


class PatchStore:
    """Holds pixels, to train an encoder on `device`; if that is None, the frozen encoder's features, on the CPU."""

    def __init__(self, bags: Sequence[Bag], device: Device | None = None) -> None:
        self.device = device or choose_device("cpu")
        self.bag_sizes = np.array([len(bag) for bag in bags])
        self._bag_starts = np.cumsum(self.bag_sizes) - self.bag_sizes
        self.morphology = torch.from_numpy(np.concatenate([bag.morphology for bag in bags])).to(self.device.name)
        self._map_pixels = lru_cache(_MAX_MAPPED_FILES)(
            lambda index: np.memmap(str(bags[index].pixel_file), np.uint8, "c").reshape(-1, *_PATCH_SHAPE)
        )
        self._resident: Tensor | None = None
        shape = (int(self.bag_sizes.sum()), *_PATCH_SHAPE)
        if device is None:
            self._resident = torch.from_numpy(np.concatenate([bag.features for bag in bags]))
        elif _fits_in_gpu_memory(math.prod(shape), device):
            self._resident = torch.empty(shape, dtype=torch.uint8, device=device.name)
            for index, bag_pixels in enumerate(self._resident.split(self.bag_sizes.tolist())):
                bag_pixels.copy_(torch.from_numpy(self._map_pixels(index)))

    def close(self) -> None:
        """Unmap the pixel files. Windows cannot delete a mapped file."""
        self._map_pixels.cache_clear()

    def get_patch_indices(self, bag_indices: Sequence[int] | Array) -> Array:
        return np.concatenate([self._bag_starts[index] + np.arange(self.bag_sizes[index]) for index in bag_indices])

    def load_batch(self, patch_indices: Array) -> tuple[Tensor, Tensor]:
        """Return the pixels or features of the patches, and their morphology."""
        device_indices = torch.from_numpy(patch_indices).to(self.device.name, non_blocking=self.device.name != "mps")
        if self._resident is not None:
            return _gather_rows(self._resident, device_indices), self.morphology[device_indices]
        bag_indices = np.searchsorted(self._bag_starts, patch_indices, "right") - 1
        offsets = patch_indices - self._bag_starts[bag_indices]
        pixels = [self._map_pixels(index)[offset] for index, offset in zip(bag_indices, offsets, strict=True)]
        return torch.from_numpy(np.stack(pixels)).to(self.device.name), self.morphology[device_indices]


def _gather_rows(tensor: Tensor, indices: Tensor) -> Tensor:
    if tensor.dtype != torch.uint8:
        return tensor[indices]
    # Gathering eight bytes at a time is several times faster than one.
    return tensor.flatten(1).view(torch.int64)[indices].view(torch.uint8).view(-1, *_PATCH_SHAPE)


def _fits_in_gpu_memory(size_bytes: int, device: Device) -> bool:
    if not device.name.startswith("cuda"):
        return False
    torch.cuda.empty_cache()
    return size_bytes + _RESERVED_GPU_BYTES < torch.cuda.mem_get_info(device.name)[0]
