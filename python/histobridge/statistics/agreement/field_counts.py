"""Counts and one-to-one matches of readers' points and the model's TILs, by field of view."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import pandas as pd
import shapely
from shapely.geometry.base import BaseGeometry

from histobridge.core.arrays import Array
from histobridge.core.errors import HistoBridgeError, Parameter
from histobridge.core.warnings import WarningCode
from histobridge.objects.matching import match_points
from histobridge.slides import PixelSize
from histobridge.statistics.agreement.point_annotations import (
    FieldOutline,
    PointAnnotations,
    find_image_files,
    read_model_points,
    read_reader_points,
)
from histobridge.statistics.errors import create_settings_error
from histobridge.statistics.exclusions import ExclusionLog
from histobridge.tables import normalize_text

MODEL_NAME = "Model"
_MIN_COVERED_FRACTION = 0.9  # Two hand-drawn outlines of one field never coincide.
_UNBOUNDED_AREA = shapely.box(-1e9, -1e9, 1e9, 1e9)

type AnnotationsByReader = dict[str, PointAnnotations]  # of one image; the model is the reader `MODEL_NAME`


@dataclass(frozen=True)
class FieldCounts:
    counts: pd.DataFrame  # case (the field), reader (or `MODEL_NAME`), score (the count)
    matches: pd.DataFrame  # field, a, b, count_a, count_b, matched, f1
    log: ExclusionLog

    def pool_matches(self) -> pd.DataFrame:
        """Sum each pair's matches over its fields. Precision and recall take `b` as the reference."""
        pairs = self.matches.groupby(["a", "b"], sort=False)
        totals = pairs[["count_a", "count_b", "matched"]].sum().assign(fields=pairs.size()).reset_index()
        return totals.assign(
            precision=totals["matched"] / totals["count_a"],
            recall=totals["matched"] / totals["count_b"],
            f1=2 * totals["matched"] / (totals["count_a"] + totals["count_b"]),
        )


def count_field_points(reader_paths: Sequence[Path], model_path: Path | None, pixel_size: float | None) -> FieldCounts:
    if len(reader_paths) + bool(model_path) < 2:
        raise create_settings_error("One reader's points cannot be compared; add {model} or more {readers}.")
    log, reader_names = ExclusionLog(), _infer_reader_names(reader_paths)
    sources = {
        name: _read_reader_images(name, path, log) for name, path in zip(reader_names, reader_paths, strict=True)
    }
    if model_path:
        model_images = {image: read_model_points(file) for image, file in find_image_files(model_path).items()}
        sources = {MODEL_NAME: model_images} | sources
    is_one_image = all(map(Path.is_file, reader_paths)) and all(len(images) == 1 for images in sources.values())
    images_by_key: dict[str, tuple[str, AnnotationsByReader]] = {}
    for reader, images in sources.items():
        for image, annotations in images.items():
            images_by_key.setdefault("" if is_one_image else normalize_text(image), (image, {}))[1][reader] = (
                annotations
            )

    counts, matches = [], []
    for image, by_reader in images_by_key.values():
        if len(by_reader) < 2:
            log.exclude_ids([image], f"image only from {next(iter(by_reader))}")
            continue
        pixel_xy_um = _choose_pixel_size(image, by_reader, pixel_size).xy_um
        for field, points_by_reader in _split_points_by_field(image, by_reader, log):
            counts += [(field, reader, len(points_px)) for reader, points_px in points_by_reader.items()]
            for (a, points_a_px), (b, points_b_px) in combinations(points_by_reader.items(), 2):
                match = match_points(points_a_px * pixel_xy_um, points_b_px * pixel_xy_um)
                f1 = match.f1 if match.detected_count + match.reference_count else None
                matches.append((field, a, b, match.detected_count, match.reference_count, match.matched_count, f1))
    if not matches:
        raise HistoBridgeError(
            f"No field is covered by two of {', '.join(sources)}{log.format_clause()}; name each file after "
            "its image, and detect cells in the whole field."
        )
    return FieldCounts(
        pd.DataFrame(counts, columns=["case", "reader", "score"]),
        pd.DataFrame(matches, columns=["field", "a", "b", "count_a", "count_b", "matched", "f1"]),
        log,
    )


def _infer_reader_names(paths: Sequence[Path]) -> list[str]:
    """Return the names of `paths`, or those of their parent directories if only these are unique."""
    paths = [path.resolve() for path in paths]
    for names in ([path.stem if path.is_file() else path.name for path in paths], [path.parent.name for path in paths]):
        if len({*names, MODEL_NAME}) == len(paths) + 1:
            return names
    raise HistoBridgeError(
        "Each path in ",
        Parameter("readers"),
        f" needs a unique name other than {MODEL_NAME}; name it after its reader.",
    )


def _read_reader_images(reader: str, path: Path, log: ExclusionLog) -> dict[str, PointAnnotations]:
    """Unclassified points are TILs only if the reader has no point of a TIL class in any image."""
    images = {image: read_reader_points(file) for image, file in find_image_files(path).items()}
    other_counts = sum((points.other_class_counts for points in images.values()), Counter[str]())
    if any(len(points.tils_px) for points in images.values()):
        other_counts += Counter({"no class": sum(len(points.unclassified_px) for points in images.values())})
    else:
        images = {image: replace(points, tils_px=points.unclassified_px) for image, points in images.items()}
    class_counts = ", ".join(f"{class_name} ({count:,})" for class_name, count in other_counts.items())
    if not any(len(points.tils_px) for points in images.values()):
        raise HistoBridgeError(
            f"{path} holds no point annotations of TILs{f', only {class_counts}' if class_counts else ''}; "
            "give them the class TIL in QuPath."
        )
    if class_counts:
        log.add_warning(WarningCode.UNCOUNTED_POINTS, reader=reader, class_counts=class_counts)
    return images


def _choose_pixel_size(image: str, by_reader: AnnotationsByReader, override_um: float | None) -> PixelSize:
    stored_size = by_reader[MODEL_NAME].pixel_size if MODEL_NAME in by_reader else None
    size = stored_size if override_um is None else PixelSize.from_value(override_um)
    if size is None:
        raise HistoBridgeError(
            f"The pixel size of {image} is unknown, and matching needs it; give ", Parameter("pixel_size"), "."
        )
    size.check_plausible(image)
    return size


def _split_points_by_field(
    image: str, by_reader: AnnotationsByReader, log: ExclusionLog
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Yield each field's name, and the points in it of each reader who covered it."""
    outlines = _select_innermost([outline for points in by_reader.values() for outline in points.fields])
    if not outlines:
        log.add_warning(WarningCode.NO_FIELD_OUTLINES)
        model_area = by_reader[MODEL_NAME].covered_area if MODEL_NAME in by_reader else None
        if model_area is not None:
            log.add_warning(WarningCode.MODEL_AREA_ONLY, image=image)
        outlines = [FieldOutline("", _UNBOUNDED_AREA if model_area is None else model_area)]
    names = [outline.name for outline in outlines]
    ignored_area = shapely.union_all([points.ignored_area for points in by_reader.values()])
    for number, (name, area) in enumerate(outlines, 1):
        label = name if name and names.count(name) == 1 else f"{name or 'field'} {number}" if outlines[1:] else ""
        field = f"{image}: {label}" if label else image
        covering = {
            reader: points
            for reader, points in by_reader.items()
            if points.covered_area is None or _covers(points.covered_area, area)
        }
        if len(covering) < 2:
            log.exclude_ids([field], "field covered by fewer than two")
            continue
        if absent_readers := [reader for reader in by_reader if reader not in covering]:
            log.add_warning(WarningCode.FIELD_NOT_COVERED, field=field, readers=absent_readers)
        covered_areas = [points.covered_area for points in covering.values() if points.covered_area is not None]
        common_area = shapely.intersection_all([area, *covered_areas]).difference(ignored_area)
        shapely.prepare(common_area)
        tils_px = {reader: points.tils_px for reader, points in covering.items()}
        yield field, {reader: xy[shapely.intersects_xy(common_area, xy)] for reader, xy in tils_px.items()}


def _select_innermost(outlines: list[FieldOutline]) -> list[FieldOutline]:
    """Drop duplicates of a field and outlines that enclose one, and sort the others from top to bottom."""
    selected: list[FieldOutline] = []
    for outline in sorted(outlines, key=lambda outline: outline.geometry.area):
        if not any(_covers(outline.geometry, smaller.geometry) for smaller in selected):
            selected.append(outline)
    return sorted(selected, key=lambda outline: outline.geometry.bounds[1::-1])


def _covers(outer: BaseGeometry, inner: BaseGeometry) -> bool:
    return outer.intersection(inner).area >= _MIN_COVERED_FRACTION * inner.area > 0
