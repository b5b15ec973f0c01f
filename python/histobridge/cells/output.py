"""The files of a cell result."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from histobridge.cells.result import CellResult
from histobridge.cells.summary import TABLE_FILE
from histobridge.core.progress import Progress
from histobridge.io.annotations import write_objects
from histobridge.io.results import OBJECTS_FILE, stage_result

_ROW_GROUP_SIZE = 100_000
_SCHEMA_METADATA_KEYS = ("format_version", "pixel_size_um", "measurement_settings")


def write_cells(result: CellResult, directory: str | Path, progress: Progress | None = None) -> None:
    """Write objects.geojson, cells.parquet and summary.json atomically.

    Args:
        result: The result of `analyze_cells`.
        directory: The result's directory, which is created if necessary.
        progress: Reports progress, and cancels.

    Raises:
        HistoBridgeError: `directory` is not writable, or holds files of these names from another source.
    """
    progress, summary = progress or Progress(), result.summary.model_dump()
    metadata = {"histobridge": json.dumps({key: summary[key] for key in _SCHEMA_METADATA_KEYS})}
    schema = result.to_arrow(slice(0)).schema.with_metadata(metadata)
    with stage_result(Path(directory), summary) as staging_directory:
        write_objects(staging_directory / OBJECTS_FILE, result.to_objects(progress))
        table_file = staging_directory / TABLE_FILE
        with pq.ParquetWriter(table_file, schema, use_dictionary=["class"], write_statistics=["x", "y"]) as writer:
            for start in range(0, len(result.cells), _ROW_GROUP_SIZE):
                writer.write_table(result.to_arrow(slice(start, start + _ROW_GROUP_SIZE)))
                progress.raise_if_cancelled()
