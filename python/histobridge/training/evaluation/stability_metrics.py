"""How far the score moves between serial sections and scanners, and under changes of stain, focus and compression."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np

from histobridge.core.arrays import Array, Rgb
from histobridge.core.progress import Progress
from histobridge.objects.classes import NON_INVASIVE, STROMA, TUMOR
from histobridge.slides import open_slide
from histobridge.tables import read_table
from histobridge.til import TilSummary, score_section
from histobridge.til.settings import TilSettings
from histobridge.tissue import TissueMap
from histobridge.training.datasets.fields import read_available_fields
from histobridge.training.evaluation.images import read_image, score_pixels
from histobridge.training.evaluation.perturbations import STAIN_PERTURBATIONS, blur_pixels, compress_pixels
from histobridge.training.evaluation.tissue_metrics import compute_mean

_SPOT_RADIUS_UM = 50
_SPOT_PATIENT = "H"  # No network has been trained on this patient, the only one with in-situ carcinoma and fat.
# Squares of carcinoma in sections that no network has been trained on: file, then left, top and side in pixels.
_FROZEN_CROPS = (("images/C2.jpg", 3800, 4000, 1750), ("images/H2.jpg", 1000, 6600, 1750))


def measure_serial_sections(directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return the metrics of the `her2st` set in `directory`."""
    table = read_table(directory / "manifest.csv", ["file", "um_per_px", "patient"])
    spots = read_table(directory / "spots.csv", ["file", "x", "y", "label"])
    spots_px = np.column_stack([spots.parse_numbers("x"), spots.parse_numbers("y")])
    summaries = defaultdict(list)
    metrics: dict[str, float] = {}
    progress.start_stage("Scoring serial sections", len(table.get_text("file")))
    for name, um_per_px, patient in zip(
        table.get_text("file"), table.parse_numbers("um_per_px"), table.get_text("patient"), strict=True
    ):
        with open_slide(directory / name, um_per_px) as slide:
            result = score_section(slide, settings)
        summaries[patient].append(result.summary)
        labels = np.where(spots.get_text("file") == name, spots.get_text("label"), "")
        if patient == _SPOT_PATIENT and (labels != "").any():
            metrics |= _measure_spots(result.tissue, {label: spots_px[labels == label] for label in set(labels) - {""}})
        progress.advance()
    for patient, sections in summaries.items():
        densities = [summary.stil_density_per_mm2 or 0 for summary in sections]
        metrics[f"largest ratio between sections of {patient}"] = max(densities) / max(min(densities), 1)
    return metrics | {"share of sections within another's interval": _measure_coverage(summaries.values())}


def _measure_spots(tissue: TissueMap, spots_px: dict[str, Array]) -> dict[str, float]:
    offsets_um = np.argwhere(np.ones((25, 25))) * 4 - 48
    offsets_px = offsets_um[np.hypot(*offsets_um.T) <= _SPOT_RADIUS_UM] / tissue.grid.pixel_size.xy_um

    def measure_fraction(label: str, class_name: str) -> float:
        points_px = (spots_px[label][:, None] + offsets_px).reshape(-1, 2)
        return float(tissue.grid.contains_points(tissue.mask(class_name), points_px).mean())

    metrics = {"share of fat spots called Stroma": measure_fraction("adipose tissue", STROMA)}
    for label in ("cancer in situ", "breast glands", "invasive cancer"):
        non_invasive, tumor = (measure_fraction(label, name) for name in (NON_INVASIVE, TUMOR))
        metrics[f"share of epithelium in {label} spots called Non-invasive"] = non_invasive / max(
            non_invasive + tumor, 1e-9
        )
    return metrics | {"share of immune infiltrate spots called Stroma": measure_fraction("immune infiltrate", STROMA)}


def _measure_coverage(groups: Iterable[Sequence[TilSummary]]) -> float:
    """Return the fraction of ordered pairs in a group whose second density lies in the first's interval."""
    return compute_mean(
        [
            interval[0] <= second.stil_density_per_mm2 <= interval[1]
            for group in groups
            for first, second in permutations(group, 2)
            if (interval := first.stil_density_ci95_per_mm2) and second.stil_density_per_mm2 is not None
        ]
    )


def measure_scanner_pairs(directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return the metrics of the `scanner_pairs` set in `directory`."""
    table = read_table(directory / "manifest.csv", ["file", "um_per_px", "pair"])
    pairs = defaultdict(list)
    for name, um_per_px, pair in sorted(
        zip(table.get_text("file"), table.parse_numbers("um_per_px"), table.get_text("pair"), strict=True)
    ):
        progress.raise_if_cancelled()
        pairs[pair].append(score_pixels(read_image(directory / name), um_per_px, settings).summary)
    scored = [pair for pair in pairs.values() if all(summary.status == "scored" for summary in pair)]
    first, second = (_pool_densities([pair[index] for pair in scored]) for index in (0, 1))
    return {
        "pairs scored": len(scored),
        "change in pooled density": second / first - 1 if scored else np.nan,
        "share of scans within the other's interval": _measure_coverage(scored),
    }


def measure_frozen_perturbations(directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return the changes of the score on crops of the `her2st` set in `directory`."""
    crops = [read_image(directory / name)[y : y + side, x : x + side].copy() for name, x, y, side in _FROZEN_CROPS]
    return _measure_perturbations(crops, 0.69, settings, progress)


def measure_ffpe_perturbations(directory: Path, settings: TilSettings, progress: Progress) -> dict[str, float]:
    """Return the changes of the score on every other test field of the `nki_vgh` set in `directory`."""
    fields = [field for field in read_available_fields(directory.parent, [directory.name]) if field.is_test][::2]
    return _measure_perturbations([field.read_pixels(0.5) for field in fields], 0.5, settings, progress)


def _measure_perturbations(
    images: Sequence[Rgb], um_per_px: float, settings: TilSettings, progress: Progress
) -> dict[str, float]:
    """Return each perturbation's change in the pooled density, and the fraction of tissue that is excluded."""
    perturbations: dict[str, Callable[[Rgb], Rgb]] = {
        **STAIN_PERTURBATIONS,
        **{f"JPEG quality {quality}": partial(compress_pixels, quality=quality) for quality in (50, 20, 5)},
        **{f"blur of {um:g} µm": partial(blur_pixels, sigma_px=um / um_per_px) for um in (0.7, 1.2, 2)},
    }

    def score_images(perturb: Callable[[Rgb], Rgb]) -> list[TilSummary]:
        return [score_pixels(perturb(pixels), um_per_px, settings).summary for pixels in images]

    baseline = score_images(lambda pixels: pixels)
    perturbed = list(progress.map_in_threads("Perturbing images", score_images, list(perturbations.values()), 1))
    metrics = {}
    for name, summaries in zip(perturbations, perturbed, strict=True):
        pairs = [pair for pair in zip(baseline, summaries, strict=True) if pair[0].status == pair[1].status == "scored"]
        if pairs:
            before, after = map(_pool_densities, zip(*pairs, strict=True))
            metrics[f"change in density with {name}"] = after / before - 1
        metrics[f"share left out with {name}"] = compute_mean([summary.artefact_share for summary in summaries])
    return metrics


def _pool_densities(summaries: Sequence[TilSummary]) -> float:
    return sum(summary.stil_count for summary in summaries) / max(
        sum(summary.stroma_area_mm2 for summary in summaries), 1e-9
    )
