"""The one answer to "is this result current?": digests of the slide, the models and the settings."""

import hashlib
import json
from collections.abc import Collection, Mapping
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from histobridge import __version__
from histobridge.core.errors import HistoBridgeError
from histobridge.core.settings import RunSettings, Settings
from histobridge.io.checksums import compute_file_sha256

_READ_WHOLE_BYTES = 64 << 20
_SHIPPED_MODELS = {"tissue_model": "tissue", "cell_model": "cells"}
_MODEL_SUFFIXES = (".json", ".safetensors", ".h5")


class Fingerprint(NamedTuple):
    """All that a result depends on. The field names are keys of its provenance.

    A result with another `recipe_id` needs the networks again. One with only another `scoring_id` needs a rescore.
    """

    recipe_id: str
    scoring_id: str | None

    @classmethod
    def from_provenance(cls, provenance: Mapping[str, Any]) -> Fingerprint:
        return cls(provenance.get("recipe_id", ""), provenance.get("scoring_id"))

    def to_provenance(self) -> dict[str, str]:
        return {key: digest for key, digest in self._asdict().items() if digest}


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def compute_settings_digest(settings: Settings, *options: object, exclude: Collection[str] = ()) -> str:
    """Return a digest of the version, `settings` and `options`. A file or model counts by its content, not its path.

    The fields of `RunSettings` and those in `exclude` do not count.
    """
    values = {}
    for name, value in settings:
        if name in _SHIPPED_MODELS and value is None:
            value = Path(str(files("histobridge") / "models" / "shipped" / _SHIPPED_MODELS[name]))
        elif name == "stardist_model" and value and Path(value).is_dir():
            value = Path(value)
        if name not in RunSettings.model_fields and name not in exclude:
            values[name] = _canonicalize(value)
    return compute_digest(__version__, values, list(map(_canonicalize, options)))


def compute_image_stamp(image: Path) -> list[object]:
    """Return a value that changes when any file of the slide `image` does.

    A large slide is known by its size and modification time, since reading it takes long.
    """
    from histobridge.slides.files import list_slide_files  # `--help` imports this module.

    stats = [file.stat() for file in list_slide_files(image)]
    if len(stats) == 1 and stats[0].st_size <= _READ_WHOLE_BYTES:
        return [compute_file_sha256(image)]
    return [(stat.st_size, int(stat.st_mtime)) for stat in stats]


def _canonicalize(value: object) -> object:
    if not isinstance(value, Path):
        return float(value) if isinstance(value, int) else value  # A default of 250 is a typed 250.0.
    if not value.exists():
        raise HistoBridgeError(f"{value} does not exist; check the path.")
    if value.is_dir():
        return [_compute_checksum(file) for file in sorted(value.iterdir()) if file.suffix in _MODEL_SUFFIXES]
    return _compute_checksum(value)


def _compute_checksum(file: Path) -> str:
    stat = file.stat()
    is_large = stat.st_size > 1e6
    return _compute_cached_checksum(file, stat.st_size, stat.st_ctime_ns) if is_large else compute_file_sha256(file)


@lru_cache(maxsize=16)
def _compute_cached_checksum(file: Path, _size_bytes: int, _change_time_ns: int) -> str:
    """The checksum of a model's weights is needed for each slide."""
    return compute_file_sha256(file)
