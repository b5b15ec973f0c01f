"""Object IDs in the format that QuPath preserves through import and export."""

import hashlib

import numpy as np
import pyarrow as pa

from histobridge.core.arrays import Array

_UUID_LENGTH = 36


def generate_object_ids(image_name: str, xy: Array) -> pa.StringArray:
    """Return a version 4 UUID for each cell, seeded by `image_name` and `xy` so that a rerun gives the same IDs."""
    seed = hashlib.sha256(image_name.encode() + xy.tobytes()).digest()
    digits = np.random.default_rng(int.from_bytes(seed)).integers(0, 16, (len(xy), _UUID_LENGTH), np.uint8)
    digits[:, 14], digits[:, 19] = 4, 8 + digits[:, 19] % 4
    text = np.frombuffer(b"0123456789abcdef", np.uint8)[digits]
    text[:, [8, 13, 18, 23]] = ord("-")
    return pa.array(text.view(f"S{_UUID_LENGTH}").ravel(), pa.binary()).cast(pa.string())
