"""Fine-tuning on corrected labels, and the alignment that transfers labels from immunostains."""

import time
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import shapely
import typer
from shapely.geometry.base import BaseGeometry
from tests.restained import compute_max_error_um, draw_membranes, simulate_immunostain, warp_slide

import histobridge as hb
from benchmarks.inputs import EPITHELIUM_INDEX, STROMA_INDEX, read_training_fields
from histobridge.core.arrays import Array
from histobridge.ihc.alignment import Alignment, align_sections
from histobridge.ihc.sections import Section
from histobridge.objects import RASTER_PIXEL_UM, Region
from histobridge.objects.classes import CELL_CLASSES, NECROSIS, NON_INVASIVE, STROMA, TIL, TUMOR
from histobridge.objects.matching import MatchCounts, match_points
from histobridge.slides import ArraySource
from histobridge.stains.deconvolution import deconvolve_stains
from histobridge.training.datasets.fields import DatasetField
from histobridge.training.finetuning.labels import AnnotatedRegion, Labels

SQUARE_UM = 200
# Faint hematoxylin and heavy eosin, outside the range of the training augmentation.
SHIFTED_STAINS = np.array([[0.16, 0.26, 0.14], [0.45, 1.30, 0.80], [0, 0, 0]])

app = typer.Typer(help=__doc__)


def select_one_per_patient(fields: list[DatasetField]) -> list[DatasetField]:
    return list({field.patient: field for field in fields}.values())


def open_field(field: DatasetField, is_shifted: bool) -> hb.Slide:
    pixels = field.read_pixels(field.um_per_px)
    if is_shifted:
        pixels = np.rint(255 * 10 ** -(deconvolve_stains(pixels) @ SHIFTED_STAINS)).clip(0, 255).astype(np.uint8)
    return hb.Slide(field.path.name, ArraySource(pixels), field.um_per_px)


def read_padded_mask(field: DatasetField, shape: tuple[int, int]) -> Array:
    mask = field.read_mask(RASTER_PIXEL_UM, shape)
    return np.pad(mask, [(0, shape[0] - mask.shape[0]), (0, shape[1] - mask.shape[1])])


def find_densest_square(field: DatasetField, xy_um: Array) -> BaseGeometry:
    """Return the square of side `SQUARE_UM` that contains the most of `xy_um`, in pixel coordinates."""
    corners_um = np.clip(xy_um - SQUARE_UM / 2, 0, None)[:: len(xy_um) // 200 + 1]
    corner_um = max(corners_um, key=lambda corner: ((xy_um >= corner) & (xy_um < corner + SQUARE_UM)).all(1).sum())
    left, top, right, bottom = np.append(corner_um, corner_um + SQUARE_UM) / field.um_per_px
    with field.open_slide() as slide:
        return shapely.box(left, top, right, bottom).intersection(shapely.box(0, 0, slide.width, slide.height))


def create_tumor_labels(field: DatasetField) -> Labels:
    tissue = hb.classify_tissue(open_field(field, is_shifted=True), hb.TilSettings(check_stain=False))
    is_tumor = read_padded_mask(field, tissue.grid.shape) == EPITHELIUM_INDEX
    is_missed = is_tumor & ~tissue.mask(TUMOR)
    xy_um = np.argwhere(is_missed if is_missed.any() else is_tumor)[:, ::-1] * RASTER_PIXEL_UM
    outline = tissue.grid.trace_geometry(is_tumor & tissue.grid.rasterize_mask([find_densest_square(field, xy_um)]))
    return Labels([AnnotatedRegion(Region(TUMOR, outline))] if outline.area else [])


def create_til_labels(field: DatasetField) -> Labels:
    xy_um = field.get_class_points_um(TIL)
    square, xy_px = find_densest_square(field, xy_um if len(xy_um) else field.get_points_um()), xy_um / field.um_per_px
    return Labels([], {TIL: xy_px[shapely.contains_xy(square, xy_px)]})


def evaluate_tissue(
    data_directory: Path, fields: list[DatasetField], is_shifted: bool, settings: hb.TilSettings
) -> dict[str, float]:
    """Return Dice on `fields`, and recall on at most twice as many fields of bach."""
    counts: dict[str, MatchCounts] = defaultdict(MatchCounts)
    for field in fields:
        tissue = hb.classify_tissue(open_field(field, is_shifted), settings)
        mask = read_padded_mask(field, tissue.grid.shape)
        for name, index in ((TUMOR, EPITHELIUM_INDEX), (STROMA, STROMA_INDEX)):
            actual, expected = tissue.mask(name) & np.isin(mask, (EPITHELIUM_INDEX, STROMA_INDEX)), mask == index
            counts[f"{name} Dice"] += MatchCounts(int((actual & expected).sum()), int(actual.sum()), expected.sum())
    bach_fields, hits = read_training_fields(data_directory, "bach"), defaultdict(list)
    for field in bach_fields[::8][: 2 * len(fields)]:
        tissue, is_invasive = hb.classify_tissue(open_field(field, is_shifted), settings), field.label == "invasive"
        is_correct = (tissue.mask(TUMOR).sum() > tissue.mask(NON_INVASIVE).sum()) == is_invasive
        hits[f"recall of {'invasive' if is_invasive else 'non-invasive'} images"].append(is_correct)
    for field in [field for field in bach_fields if field.model_labels["label"].eq("necrosis").any()][
        : 2 * len(fields)
    ]:
        tissue = hb.classify_tissue(slide := open_field(field, is_shifted), settings)
        xy_px = field.model_labels.query("label == 'necrosis'")[["x", "y"]].to_numpy() * (slide.width, slide.height)
        hits["recall of necrotic areas"].extend(tissue.grid.contains_points(tissue.mask(NECROSIS), xy_px))
    return {name: count.f1 for name, count in counts.items()} | {name: np.mean(row) for name, row in hits.items()}


def evaluate_cells(fields: list[DatasetField], is_shifted: bool, settings: hb.TilSettings) -> dict[str, float]:
    counts: dict[str, MatchCounts] = defaultdict(MatchCounts)
    for field in fields:
        cells = hb.detect_cells(open_field(field, is_shifted), settings)
        for name in CELL_CLASSES:
            counts[name] += match_points(cells.select_class(name).xy * field.um_per_px, field.get_class_points_um(name))
    return {f"{name} F1": count.f1 for name, count in counts.items()} | {"TIL count ratio": counts[TIL].count_ratio}


@app.command("fine-tuning")
def evaluate_fine_tuning(
    data_directory: Path, task: Literal["tissue", "cells"], patients: int = 10, steps: int = hb.FineTuneSettings().steps
) -> None:
    """Fine-tune on one corrected square of one class for each patient, in a shifted stain.

    Twice as many other patients score the model before and after. Only training splits are read.
    """
    dataset_name, create_labels = (
        ("nki_vgh", create_tumor_labels) if task == "tissue" else ("brca_m2c", create_til_labels)
    )
    evaluate = partial(evaluate_tissue, data_directory) if task == "tissue" else evaluate_cells
    # A field with model labels may contain non-invasive epithelium.
    fields = [field for field in read_training_fields(data_directory, dataset_name) if field.model_labels.empty]
    fields = select_one_per_patient(fields)
    fields = [fields[index] for index in np.random.default_rng(0).permutation(len(fields))[: 3 * patients]]
    images = [
        hb.LabelledImage(field.path.name, partial(open_field, field, True), create_labels(field), field.patient)
        for field in fields[:patients]
    ]
    with TemporaryDirectory() as scratch:
        model_directory, start_time = Path(scratch, "model"), time.monotonic()
        result = hb.fine_tune(task, images, model_directory, hb.FineTuneSettings(steps=steps))
        print(f"{result.format_text()}\n\n{time.monotonic() - start_time:.0f} s")
        runs = [
            hb.TilSettings(tissue_model=path, cell_model=path, check_stain=False) for path in (None, model_directory)
        ]
        for stain in ("shifted", "original"):
            before, after = (evaluate(fields[patients:], stain == "shifted", settings) for settings in runs)
            for name in before:
                print(f"{stain} stain, {name}: {before[name]:.3f} -> {after[name]:.3f}")


def try_alignment(he_slide: hb.Slide, ihc_slide: hb.Slide) -> Alignment | None:
    try:
        he_section, ihc_section = (Section.from_slide(slide, hb.Progress(), 1) for slide in (he_slide, ihc_slide))
        return align_sections(he_section, ihc_section, hb.Progress())
    except hb.HistoBridgeError:
        return None


def compute_alignment_error_um(he_slide: hb.Slide, ihc_slide: hb.Slide, expected_matrix: Array) -> float:
    """Return the error at the worst corner, or NaN if the alignment is refused."""
    alignment = try_alignment(he_slide, ihc_slide)
    return compute_max_error_um(alignment.matrix, expected_matrix, he_slide) if alignment else np.nan


@app.command("alignment")
def evaluate_alignment(data_directory: Path, fields_per_dataset: int = 10, sections: bool = True) -> None:
    """Align synthetic immunostains under known warps, unrelated pairs, and the serial sections of her2st."""
    rng, pairs, errors_um = np.random.default_rng(0), [], []
    for name in ("brca_m2c", "nki_vgh"):
        fields = select_one_per_patient(read_training_fields(data_directory, name))
        for field in fields[:: len(fields) // fields_per_dataset][:fields_per_dataset]:
            pixels, ihc_um_per_px = field.read_pixels(0.5), rng.choice([0.25, 0.46, 0.7])
            if len(field.points):
                dab = draw_membranes(pixels.shape, 0.5, field.get_points_um()[field.points["label"] == "lymphocyte"])
            else:
                dab = field.read_mask(0.5, pixels.shape) == EPITHELIUM_INDEX
            pose = rng.uniform(0, 360), rng.random() < 0.5, rng.uniform(0.96, 1.04, 2)
            ihc_slide, matrix = warp_slide(simulate_immunostain(pixels, dab), 0.5, *pose, ihc_um_per_px)
            pairs.append((hb.Slide("", ArraySource(pixels), 0.5), ihc_slide))
            errors_um.append(compute_alignment_error_um(*pairs[-1], matrix))
    print(
        f"Known warps: {np.isfinite(errors_um).sum()} of {len(errors_um)} aligned; error at the worst corner: "
        f"median {np.nanmedian(errors_um):.2f} µm, maximum {np.nanmax(errors_um):.2f} µm"
    )
    alignments = [try_alignment(first[0], second[1]) for first, second in pairwise(pairs + pairs[::2] + pairs[1::2])]
    print(f"Unrelated pairs: {sum(alignment is None for alignment in alignments)} of {len(alignments)} refused")
    if not sections:
        return
    directory = data_directory / "her2st" / "images"
    with hb.open_slide(directory / "C2.jpg", 0.69) as he_slide, hb.open_slide(directory / "C3.jpg", 0.69) as ihc_slide:
        alignment = try_alignment(he_slide, ihc_slide)
        assert alignment, "The alignment of C2.jpg and C3.jpg was refused."
        print(
            f"Serial pair: rotation {alignment.rotation_degrees:.1f}°, median error {alignment.error_um:.1f} µm, 90th "
            f"percentile {alignment.error_p90_um:.1f} µm, interior matched: {bool(alignment.um_per_px)}"
        )
        pixels = he_slide.read_level_region(0, 0, 0, he_slide.width, he_slide.height)[2000:8000, 1000:8000]
    stained = np.vstack([simulate_immunostain(band, np.zeros(band.shape[:2])) for band in np.array_split(pixels, 20)])
    ihc_slide, matrix = warp_slide(stained, 0.69, 131, True, (1.03, 0.98))
    error_um = compute_alignment_error_um(hb.Slide("", ArraySource(pixels), 0.69), ihc_slide, matrix)
    print(f"A whole section under a known warp: {error_um:.2f} µm")


if __name__ == "__main__":
    app()
