"""Matching of ids between two tables, and lists of ids in messages."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from histobridge.tables.values import normalize_text


def match_ids(ids: Iterable[str], reference_ids: Iterable[str]) -> dict[str, str]:
    """Map each of `ids` to its spelling in `reference_ids`, ignoring case and spacing. Unmatched ids are omitted.

    Spreadsheets turn 007 into 7 or 7.0. These match too, unless two ids on either side are the same number.
    """
    references_by_key = {normalize_text(name): name for name in reference_ids if name}
    keys_by_id = {name: normalize_text(name) for name in ids if name}
    references_by_number = {_normalize_number(key): name for key, name in references_by_key.items()}
    ambiguous_numbers = {
        number
        for keys in (set(references_by_key), set(keys_by_id.values()))
        for number, count in Counter(map(_normalize_number, keys)).items()
        if count > 1
    }
    matches = {}
    for name, key in keys_by_id.items():
        if key in references_by_key:
            matches[name] = references_by_key[key]
        elif (number := _normalize_number(key)) in references_by_number and number not in ambiguous_numbers:
            matches[name] = references_by_number[number]
    return matches


def format_list(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first `max_count` of `names`, and state the number of the others."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def _normalize_number(key: str) -> str:
    return re.sub(r"^0*(\d+)([.,]0)?$", r"\1", key)
