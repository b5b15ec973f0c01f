"""A classified polygon, and the fingerprint that detects edits to it. Coordinates are full-resolution pixels."""

from dataclasses import dataclass
from typing import Literal, Self
from zlib import crc32

import numpy as np
from shapely.geometry.base import BaseGeometry

from histobridge.objects.geometry import get_edges

FORMAT_VERSION = 1
FINGERPRINT_KEY = "HistoBridge"  # in an object's metadata, which QuPath preserves through import and export
VERTEX_STEP_PX = 0.25  # Its multiples are exact in QuPath's float32, and in its two decimals.

Origin = Literal["model", "edited", "user"]


@dataclass(frozen=True)
class Region:
    class_name: str
    geometry: BaseGeometry
    origin: Origin = "user"
    source_json: bytes | None = None  # the feature that it was read from, which is written back unchanged

    @classmethod
    def from_fingerprint(
        cls, class_name: str, geometry: BaseGeometry, fingerprint: str | None, source_json: bytes | None = None
    ) -> Self:
        """Create a region whose `origin` follows from the `fingerprint` in its metadata."""
        if not fingerprint:
            return cls(class_name, geometry, "user", source_json)
        is_unchanged = fingerprint == cls(class_name, geometry).compute_fingerprint()
        return cls(class_name, geometry, "model" if is_unchanged else "edited", source_json)

    def compute_fingerprint(self) -> str:
        """Hash the class and the vertices, independently of the order and orientation of the rings."""
        x, y = np.rint(get_edges(self.geometry)[0] / VERTEX_STEP_PX).astype(np.int64).view(np.uint64).T
        hashes = (x * np.uint64(0x9E3779B97F4A7C15) + y) * np.uint64(0xBF58476D1CE4E5B9)
        total = int((hashes ^ (hashes >> np.uint64(29))).sum())
        return f"{FORMAT_VERSION}:{total ^ crc32(self.class_name.encode()):016x}"
