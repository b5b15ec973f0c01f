"""The provenance of an sTIL run as object metadata, which QuPath imports and exports, unlike a file's header."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from histobridge.core.errors import HistoBridgeError
from histobridge.objects import Origin
from histobridge.objects.classes import INVASIVE_MARGIN, SCORED_STROMA, TUMOR_BED
from histobridge.slides import PixelSize

# QuPath's tables skip metadata keys that begin with "_".
RUN_RECORD_KEY = "_HistoBridge run 1"
SCOPE_KEY = "_HistoBridge scope"
SCORE_RECORD_KEY = "_HistoBridge sTIL score"
IMAGE_SCOPE_ID = "image"
_BED_CLASSES = (TUMOR_BED, INVASIVE_MARGIN)
_VOLATILE_KEYS = ("rescored", "rescored_with")  # A rescore that changes nothing writes the same objects.


class RunRecord(NamedTuple):
    """The `text` under `RUN_RECORD_KEY` of a region of class `class_name`."""

    class_name: str
    origin: Origin
    text: str


def encode_run_record(provenance: Mapping[str, object]) -> str | None:
    """Return the metadata value for the regions of an sTIL result, or None if `provenance` is of another job."""
    if "score_settings" not in provenance:
        return None
    return json.dumps({key: value for key, value in provenance.items() if key not in _VOLATILE_KEYS})


def select_provenance(records: Iterable[RunRecord], source_name: str) -> tuple[dict[str, Any], int]:
    """Return the provenance of the last run among `records`, and the number of different runs that compete for that.

    Each rescore replaces the unedited derived regions. Other regions keep the record of the run that made them.
    """
    records = list(records)
    current = [record for record in records if record.origin == "model" and record.class_name in _BED_CLASSES]
    fallback = sorted(records, key=lambda record: (record.origin != "model", record.class_name != SCORED_STROMA))
    texts = dict.fromkeys(record.text for record in current or fallback[:1])
    provenances = [decode_record(text, source_name) for text in texts]
    distinct_runs = {json.dumps(provenance | {"created": None}, sort_keys=True) for provenance in provenances}
    return (provenances[0] if provenances else {}), len(distinct_runs)


def get_recorded_pixel_size(provenance: Mapping[str, object]) -> PixelSize | None:
    match provenance.get("pixel_size_um"):
        case [float() | int() as x_um, float() | int() as y_um]:
            return PixelSize(x_um, y_um)
    return None


def decode_record(text: str, source_name: str, *keys: str) -> dict[str, Any]:
    """Return the JSON object in `text`, or the one nested in it under `keys`."""
    try:
        record = json.loads(text)
        for key in keys:
            record = record[key]
        return dict(record)
    except (ValueError, TypeError, KeyError) as error:
        raise HistoBridgeError(
            f"{source_name}: an object's '_HistoBridge' metadata is damaged ({error}); score the image again."
        ) from error
